"""Writing a report's files."""

from pathlib import Path

import pandas as pd

from effdim.report.dimensions import comparability_warnings, dimensions, varying
from effdim.report.page import page
from effdim.report.paper import save_paper_figures
from effdim.report.runs import Failure, Run
from effdim.storage.atomic import write_text
from effdim.storage.spreadsheet import write_csv

_ALWAYS = ("model", "dataset", "control", "threshold")
_PROFILE = (
    "condition",
    "view",
    "layer",
    "layer_name",
    "metric",
    "mean",
    "low",
    "high",
    "p_adjusted",
)


def build_report(runs: list[Run], failures: list[Failure], folder: Path) -> list[str]:
    """Writes report.html, results.csv and figures/, and returns the warnings on the page."""
    dims, warnings = dimensions(runs), comparability_warnings(runs)
    write_csv(folder / "results.csv", results_table(runs))
    write_text(folder / "report.html", page(runs, dims, failures, warnings))
    save_paper_figures(runs, dims, folder / "figures")
    return warnings


def results_table(runs: list[Run]) -> pd.DataFrame:
    if not runs:
        return pd.DataFrame(columns=["run", *_ALWAYS, *_PROFILE])
    swept, parts = varying(runs), []
    for number, run in enumerate(runs):
        keys = {"run": number + 1} | {key: run.values[key] for key in _ALWAYS}
        for key, labels in swept.items():
            is_number = type(run.values.get(key)) in (int, float)
            keys[key] = run.values[key] if is_number else labels[number]
        parts.append(run.profile.assign(**keys)[[*keys, *_PROFILE]])
    return pd.concat(parts, ignore_index=True)
