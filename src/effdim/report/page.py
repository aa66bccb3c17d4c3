"""report.html: one file with its data, its script and its plotting library inside."""

import re
from collections import Counter, defaultdict
from html import escape
from pathlib import Path

from plotly.offline import get_plotlyjs

from effdim.messages.wording import counted
from effdim.report import definitions
from effdim.report.dimensions import Dimension, varying
from effdim.report.page_data import packed_data
from effdim.report.pairs import Pair
from effdim.report.runs import Failure, Run

TITLE = "effdim report"
_WEB = Path(__file__).with_name("web")
_SCRIPTS = (
    "plots.js",
    "profiles.js",
    "differences.js",
    "spectra.js",
    "sections.js",
    "controls.js",
)


def page(
    runs: list[Run],
    dims: list[Dimension],
    pairs: list[Pair],
    failures: list[Failure],
    warnings: list[str],
) -> str:
    parts = {
        "TITLE": TITLE,
        "SUMMARY": escape(_summary(runs, failures)),
        "WARNINGS": "".join(f'<p class="warning">{escape(each)}</p>' for each in warnings),
        "NOTES": _notes(runs, dims),
        "FAILURES": _table("Jobs without results", ["job", "cause"], [list(f) for f in failures]),
        "DEFINITIONS": _table("Definitions", ["term", "meaning"], _definitions(runs)),
        "RUNS": _runs_table(runs),
        "DATA": packed_data(runs, dims, pairs),
        "PLOTLY": get_plotlyjs() if runs else "",
        "SCRIPT": "".join((_WEB / name).read_text("utf-8") for name in _SCRIPTS) if runs else "",
    }
    # In one pass, so that a user's text is never taken for a placeholder.
    template = (_WEB / "page.html").read_text("utf-8")
    return re.sub(r"@([A-Z]+)@", lambda match: parts[match[1]], template)


def _notes(runs: list[Run], dims: list[Dimension]) -> str:
    """One of each kind in the open, and those like it folded beneath."""
    kinds: dict[object, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for number, run in enumerate(runs):
        seen: Counter[object] = Counter()  # so that none of one run's own notes is folded away
        for note in run.remarks:
            kind = note.kind, note.view
            seen[kind] += 1
            kinds[kind, seen[kind]][note.text].append(number)

    def item(message: str, holders: list[int]) -> str:
        who = ", ".join(dim.caption(holders[0]) for dim in dims)
        who += f" and {len(holders) - 1} more" if len(holders) > 1 else ""
        who = "All runs" if len(holders) == len(runs) > 1 else who
        return f"<p><b>{escape(who)}:</b> {escape(message)}</p>"

    html = ""
    for alike in kinds.values():
        first, *rest = (item(*each) for each in alike.items())
        folded = f"<details><summary>{len(rest)} more like it</summary>{''.join(rest)}</details>"
        html += first + (folded if rest else "")
    aside = "These notes are for each run's own threshold, and do not follow the slider."
    return f'<div id="notes">{html}<p class="aside">{aside}</p></div>' if html else ""


def _definitions(runs: list[Run]) -> list[list[str]]:
    terms = {name: column.meaning for run in runs for name, column in run.metrics.items()}
    terms |= {view: definitions.of_view(view) for run in runs for view in run.spectra}
    controls = (run.values["control"] for run in runs)
    terms |= {f"control {name}": definitions.of_control(name) for name in controls}
    files = (each for run in runs for each in run.contents.arrays.values() if each.meaning)
    terms |= {each.file: each.meaning for each in files}
    return [list(each) for each in terms.items()]


def _summary(runs: list[Run], failures: list[Failure]) -> str:
    swept = varying(runs)
    keys = [key for key in ("model", "dataset", "control", "threshold") if key not in swept]
    shared = [f"{key} {runs[0].values[key]}" for key in keys] if runs else []
    failed = [f"{counted(len(failures), 'job')} without results"] if failures else []
    return " · ".join([counted(len(runs), "run"), *failed, *shared])


def _runs_table(runs: list[Run]) -> str:
    swept = varying(runs)
    rows = [
        [
            str(number + 1),
            *(labels[number] for labels in swept.values()),
            str(run.record.text.samples),
            str(run.record.text.longest_window),
            str(run.ceiling),
            "\n".join(run.record.warnings + run.record.notes),
        ]
        for number, run in enumerate(runs)
    ]
    return _table("Runs", ["run", *swept, "samples", "window", "ceiling", "notes"], rows)


def _table(title: str, header: list[str], rows: list[list[str]]) -> str:
    def line(tag: str, cells: list[str]) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"

    body = line("th", header) + "".join(line("td", row) for row in rows)
    return f"<h2>{title}</h2><table>{body}</table>" if rows else ""
