"""A finished run, as the terminal shows it."""

import math
from typing import Any

from effdim.console.terminal import print_table, say
from effdim.findings.displays import displays_of
from effdim.findings.summary import layer_table, sentences, undermining
from effdim.runs.data import RunData
from effdim.runs.labels import heading


def show_result(run: RunData) -> None:
    """Print the tables, the notes, and the finding last."""
    settings = run.settings
    say(f"effdim at {settings.threshold:g}")
    _show_metric(run, "effdim")
    count = run.lead_count
    if count != "effdim":
        say(f"The estimate for the whole corpus ({count})")
        _show_metric(run, count)
    if len(run.record.text.units) > 1:
        starred = "; * p < 0.05, corrected across layers" if settings.control.kind != "none" else ""
        say(f"± 95% interval over samples{starred}")
    for display in displays_of(run):
        if display.table:
            say(run.contents.tables[display.table].title)
            rows = run.tables[display.table]
            rows = rows[list(display.columns or rows)]
            print_table({name: list(map(_number, cells)) for name, cells in rows.items()})
    said = {note.text: note.is_warning for note in [*undermining(run), *run.remarks]}
    for text, is_warning in said.items():
        say(text, "warning" if is_warning else "note")
    say(f"\n{heading(run.record)}.")
    for sentence in sentences(run):
        if sentence not in said:
            say(sentence)


def _show_metric(run: RunData, metric: str) -> None:
    views = run.settings.views
    for start in range(0, len(views), 2):  # two views fit 80 columns
        columns = {"layer": list(run.layers.names)}
        for view in views[start : start + 2]:
            table = layer_table(run, view, metric)
            columns |= {f"{view}\n{name}": list(cells) for name, cells in table.items()}
        print_table(columns)


def _number(value: Any) -> str:
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.4g}"
    return str(value)
