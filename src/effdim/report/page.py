"""report.html: one file with its data, its script and its plotting library inside."""

import base64
import gzip
import json
import re
from html import escape
from pathlib import Path
from typing import Any

import numpy as np
from plotly.offline import get_plotlyjs

from effdim.geometry.statistics import LEVEL
from effdim.report.dimensions import Dimension, varying
from effdim.report.runs import Failure, Run
from effdim.wording import counted

_HERE = Path(__file__).parent


def page(
    runs: list[Run], dims: list[Dimension], failures: list[Failure], warnings: list[str]
) -> str:
    parts = {
        "SUMMARY": escape(_summary(runs, failures)),
        "WARNINGS": "".join(f'<p class="warning">{escape(each)}</p>' for each in warnings),
        "FAILURES": _table("Jobs without results", ["job", "cause"], [list(f) for f in failures]),
        "RUNS": _runs_table(runs),
        "DATA": _packed(_data(runs, dims)),
        "PLOTLY": get_plotlyjs() if runs else "",
        "SCRIPT": (_HERE / "page.js").read_text("utf-8") if runs else "",
    }
    # In one pass, so that a user's text is never taken for a placeholder.
    template = (_HERE / "page.html").read_text("utf-8")
    return re.sub(r"@([A-Z]+)@", lambda match: parts[match[1]], template)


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


def _data(runs: list[Run], dims: list[Dimension]) -> dict[str, Any]:
    keys = [key for run in runs for key in run.series]
    thresholds = sorted({threshold for _, _, threshold, _ in keys if threshold is not None})
    # Runs that differ only in threshold or control share series, which are stored once.
    pool: dict[str, int] = {}

    def stored(summary: dict[str, np.ndarray]) -> int:
        half = summary["high"] - summary["mean"]
        figures = [
            _rounded(summary["mean"], 4),
            _rounded(half, 2),
            _p_values(summary["p_adjusted"]),
        ]
        return pool.setdefault(f"[{','.join(figures)}]", len(pool))

    described = [
        {
            "layers": run.layers,
            "blocks": run.blocks,
            "threshold": thresholds.index(run.values["threshold"]),
            "series": {
                f"{view}|{metric}|{'' if at is None else thresholds.index(at)}|{condition}": stored(
                    each
                )
                for (view, metric, at, condition), each in run.series.items()
            },
            "functional": _columns(run.functional, "layer", "effdim", "functional_dim"),
            "ablation": _columns(run.ablation, "layer", "subspace", "k", "kl"),
        }
        for run in runs
    ]
    return {
        "runs": described,
        "series": list(pool),
        "thresholds": thresholds,
        "views": list(dict.fromkeys(view for view, *_ in keys)),
        "metrics": list(dict.fromkeys(metric for _, metric, *_ in keys)),
        "level": LEVEL,
        "dims": [
            vars(dim)
            | {
                "colours": list(dim.colours.values()),
                "captions": [dim.caption(at) for at in range(len(runs))],
            }
            for dim in dims
        ],
    }


def _columns(table: Any, *names: str) -> dict[str, list[Any]] | None:
    return None if table is None else {name: table[name].tolist() for name in names}


def _rounded(values: np.ndarray, digits: int) -> str:
    """A JSON list at the precision that the page shows; results.csv has every digit."""
    if np.isnan(values).all():
        return "[]"
    return f"[{','.join('null' if x != x else f'{x:.{digits}g}' for x in values.tolist())}]"


def _p_values(p: np.ndarray) -> str:
    # Rounded down where they are significant, so that none crosses the level.
    return _rounded(np.where((p < LEVEL) & (p > LEVEL - 0.001), LEVEL - 0.001, p), 2)


def _packed(data: dict[str, Any]) -> str:
    """Compressed for size. As base64, no text of a user's can end the script element either."""
    text = json.dumps(data, separators=(",", ":"))
    return base64.b64encode(gzip.compress(text.encode(), 6, mtime=0)).decode()
