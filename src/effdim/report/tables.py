"""A report's tables, as files."""

import re
from typing import Any

import pandas as pd

from effdim.report.effects import fit_effects
from effdim.report.pairs import keyed
from effdim.report.runs import Choice, Run
from effdim.report.studies import Study
from effdim.runs.headlines import as_columns
from effdim.runs.labels import NAMED_BY, varying_settings
from effdim.runs.tables import PROFILE

_ALWAYS = ("model", "dataset", "control", "threshold")
_EFFECTS = ["headline", "setting", "spread", "noise", "share", "lowest", "highest"]
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': "''"}
_LATEX |= {"[": "{[}", "]": "{]}", "*": "{*}", "\n": " ", "\r": " "}
_LATEX |= {each: f"\\{each}" for each in "&%$#_{}"}


def _keys(runs: list[Run]) -> list[dict[str, Any]]:
    """Return each run's number, and its settings that vary."""
    swept = varying_settings([run.values for run in runs])
    return [
        {"run": at + 1}
        | {
            key: run.values[key] if type(run.values.get(key)) in (int, float) else labels[at]
            for key, labels in swept.items()
        }
        for at, run in enumerate(runs)
    ]


def results_table(runs: list[Run]) -> pd.DataFrame:
    if not runs:
        return pd.DataFrame(columns=["run", *_ALWAYS, *PROFILE.names, "depth"])
    parts = []
    for keys, run in zip(_keys(runs), runs, strict=True):
        rows = run.stored.profile
        rows = rows.assign(depth=(rows["layer"] / run.layers.blocks).clip(upper=1))
        parts.append(({"run": 0} | {key: run.values[key] for key in _ALWAYS} | keys, rows))
    table = keyed(parts)
    if any(run.record.settings.name for run in runs):
        table["name"] = [runs[number - 1].record.settings.name for number in table["run"]]
    return table


def runs_table(runs: list[Run], choice: Choice) -> pd.DataFrame:
    headlines = pd.DataFrame([as_columns(run.headlines(choice)) for run in runs])
    return pd.DataFrame(_keys(runs)).join(headlines)


def runs_as_latex(runs: list[Run], choice: Choice) -> str:
    keys = pd.DataFrame(_keys(runs), dtype=object).astype(str)
    keys = keys.drop(columns=list(NAMED_BY.values()), errors="ignore")  # their names are there
    found = [run.headlines(choice) for run in runs]
    numbers = pd.DataFrame([{name: x.text() for name, x in each.items()} for each in found])
    numbers = numbers.fillna("").map(lambda x: x and f"${x.replace('±', chr(92) + 'pm ')}$")
    table = keys.map(_as_latex).join(numbers)
    rows = [map(_as_latex, table.columns), *table.itertuples(index=False)]
    header, *body = (" & ".join(row) + r" \\" for row in rows)
    opening = r"\begin{tabular}{" + "l" * keys.shape[1] + "r" * numbers.shape[1] + "}"
    return "\n".join(
        [opening, r"\hline", header, r"\hline", *body, r"\hline", r"\end{tabular}", ""]
    )


def _as_latex(text: str) -> str:
    return re.sub("-(?=-)", "-{}", text.translate(str.maketrans(_LATEX)))


def effects_table(study: Study, choice: Choice) -> pd.DataFrame:
    found = [run.headlines(choice) for run in study.runs]
    rows: list[list[Any]] = []
    for name in dict.fromkeys(name for each in found for name in each):
        fit = fit_effects(study.variables, {at: x[name] for at, x in enumerate(found) if name in x})
        for each in fit.effects:
            ends = [each.variable.labels[at] for at in (each.lowest, each.highest)]
            rows.append([name, each.variable.title, each.spread, each.noise, each.share, *ends])
        if fit.effects:
            rows.append([name, "interactions", None, None, fit.left_over, "", ""])
    return pd.DataFrame(rows, columns=_EFFECTS).astype({"spread": float, "noise": float})
