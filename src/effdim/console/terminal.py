"""What the terminal shows. Nothing here is markup, since it quotes the user's text."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import TextIOWrapper
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TaskID, TimeRemainingColumn
from rich.table import Table
from rich.text import Text

from effdim.credentials import redact

if TYPE_CHECKING:
    from effdim.result import Result

_STYLES = {"error": "bold red", "warning": "yellow", "note": "cyan"}
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
LOG_EVERY_SECONDS = 30


def say(message: str, kind: str | None = None) -> None:
    """Errors and warnings go to stderr. Lines are never wrapped, so that links can be copied."""
    text = Text(_CONTROL_CHARACTERS.sub("?", redact(message)))
    if kind:
        text = Text.assemble((f"{kind}: ", _STYLES[kind]), text)
    _console(stderr=kind in ("error", "warning")).print(text, soft_wrap=True)


def _console(stderr: bool = False, width: int | None = None) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    if isinstance(stream, TextIOWrapper) and stream.errors in ("strict", "surrogateescape"):
        stream.reconfigure(errors="backslashreplace")  # a cluster's locale may be plain ASCII
    return Console(stderr=stderr, width=width)


@contextmanager
def progress_bar(live: bool) -> Iterator[Callable[[str, int, int], None]]:
    """A bar with an estimate. Where a bar cannot be drawn, long work gets a line now and then."""
    console = _console(stderr=True)
    columns = (*Progress.get_default_columns()[:2], MofNCompleteColumn(), TimeRemainingColumn())
    draws = live and console.is_terminal
    bar = Progress(
        *columns, console=console, transient=True, disable=not draws, speed_estimate_period=600
    )
    tasks: dict[str, TaskID] = {}
    last_line = bar.get_time()

    def update(stage: str, done: int, total: int) -> None:
        nonlocal last_line
        if draws and not tasks:
            bar.start()  # only now, so that it does not cover a download's own bar
        if stage not in tasks:
            tasks[stage] = bar.add_task(stage, completed=done, total=total)
        bar.update(tasks[stage], completed=done, total=total)
        left = bar.tasks[tasks[stage]].time_remaining
        if not draws and left and bar.get_time() - last_line > LOG_EVERY_SECONDS:
            last_line = bar.get_time()
            console.print(f"{stage}: {done} of {total}, about {left:.0f} s left", highlight=False)

    try:
        yield update
    finally:
        if draws:
            bar.stop()


def show_result(result: "Result") -> None:
    from effdim.figures import content

    say(f"{content.heading(result)}; effdim at {content.threshold_of(result):g}")
    names = content.condition_names(result)
    names |= {"gap": "gap"} if "control" in names else {}
    views = content.views_of(result)
    for start in range(0, len(views), 2):  # two views fit 80 columns
        columns = {"layer": list(content.series(result, "real", views[0])["layer_name"])}
        for view in views[start : start + 2]:
            for condition, name in names.items():
                rows = content.series(result, condition, view).to_dict("records")
                columns[f"{view}\n{name}"] = [_cell(row) for row in rows]
        _print_table(columns)
    if result.info["text"]["samples"] > 1:
        starred = "; * p < 0.05, corrected across layers" if "gap" in names else ""
        say(f"± 95% interval over samples{starred}")
    if result.functional is not None:
        say("Components that the model needs, beside the effdim of the same pooled basis")
        _print_table({name: list(map(str, cells)) for name, cells in result.functional.items()})
    for kind in ("warning", "note"):
        for message in result.info[f"{kind}s"]:
            say(message, kind)


def _cell(row: dict[Any, Any]) -> str:
    from effdim.geometry.statistics import LEVEL

    half = row["high"] - row["mean"]
    text = f"{round(row['mean']):{'+' if row['condition'] == 'gap' else ''}d}"
    if half > 0:
        text += f" ±{half:.0f}" if half >= 0.95 else f" ±{half:.1f}"
    return text + "*" * (row["p_adjusted"] < LEVEL)


def _print_table(columns: dict[Any, list[str]]) -> None:
    table = Table(box=None, pad_edge=False)
    for name in columns:
        table.add_column(Text(name), justify="left" if name == "layer" else "right", no_wrap=True)
    for row in zip(*columns.values(), strict=True):
        table.add_row(*row)
    # Wide enough for any table: a narrow terminal may fold a line, but no digit is cut off.
    _console(width=240).print(table)
