"""Say whether and where two stored runs differ. Differences are A minus B."""

import argparse
from pathlib import Path

from effdim.console.terminal import print_table, say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("a", metavar="A", type=Path, help="a run's folder")
    parser.add_argument("b", metavar="B", type=Path, help="another run's folder")
    parser.add_argument(
        "--adjust", metavar="COLUMN", help="compare at equal distinct_tokens, loss or rows"
    )
    parser.add_argument(
        "--output", metavar="FOLDER", type=Path, help="write the figure and the tables there"
    )


def run(options: argparse.Namespace) -> int:
    from effdim.findings.comparison import compare_runs
    from effdim.findings.differences import comparison_summary, comparison_table
    from effdim.runs.files import read_run

    first = read_run(options.a.expanduser())
    second = read_run(options.b.expanduser())
    comparison = compare_runs(first, second, options.adjust)
    table = comparison_table(comparison)
    print_table({"layer": list(table.index)} | {name: list(table[name]) for name in table})
    say("A minus B, with its 95% interval; p is corrected across layers")
    summary = comparison_summary(comparison)
    for note in comparison.remarks:
        if note.text not in summary:
            say(note.text, "warning" if note.is_warning else "note")
    say(f"\n{summary}")
    if options.output:
        comparison.save(options.output)
        say(f"The figure and the tables are in {options.output.expanduser().absolute()}")
    return 0
