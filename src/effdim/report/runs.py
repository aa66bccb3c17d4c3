"""Reading runs for a report, keeping of each only what the report shows."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from effdim.errors import EffdimError
from effdim.geometry.metrics import METRICS, THRESHOLD_METRICS, Spectra
from effdim.geometry.statistics import summarise
from effdim.ledger import find_outcomes
from effdim.result import Result, load
from effdim.results.labels import flat_settings, run_name
from effdim.results.record import Record

SLIDER = (0.5, 0.6, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95, 0.975, 0.99, 0.995, 0.999)

Failure: TypeAlias = tuple[str, str]  # a name and a cause
# By view, metric, threshold (None if it plays no part) and condition: mean, low, high, p_adjusted.
Series: TypeAlias = dict[tuple[str, str, float | None, str], dict[str, np.ndarray]]


@dataclass(frozen=True, eq=False)
class Run:
    name: str
    values: dict[str, Any]  # its settings
    record: Record
    layers: list[int]
    ceiling: int
    profile: pd.DataFrame
    series: Series
    ablation: pd.DataFrame | None
    functional: pd.DataFrame | None

    @property
    def blocks(self) -> int:
        return int(self.record.model.blocks)

    def effdim(self, view: str, condition: str) -> dict[str, np.ndarray] | None:
        return self.series.get((view, "effdim", self.values["threshold"], condition))


def from_folders(folders: list[Path]) -> tuple[list[Run], list[Failure]]:
    jobs = [(outcome, path) for each in folders for _, outcome, path in find_outcomes(each)]
    failures = [(outcome.name, outcome.cause) for outcome, _ in jobs if outcome.state != "finished"]
    # Two passes, since all the spectra together may not fit in memory, and the slider needs
    # every run's threshold first.
    readable: dict[str, tuple[Path, float]] = {}
    for outcome, path in jobs:
        if outcome.state == "finished":
            try:
                record = load(path).record
            except EffdimError as error:
                failures.append((outcome.name or str(path), str(error)))
                continue
            # Without a fingerprint, equal settings do not make two runs the same.
            identity = record.identity if record.model.fingerprint else str(path.resolve())
            readable.setdefault(identity, (path, record.settings.threshold))
    thresholds = sorted({*SLIDER, *(threshold for _, threshold in readable.values())})
    return [summarised(load(path), thresholds) for path, _ in readable.values()], failures


def summarised(result: Result, thresholds: list[float]) -> Run:
    series: Series = {}
    for (view, metric, condition), rows in result.profile.groupby(
        ["view", "metric", "condition"], sort=False
    ):
        if metric not in THRESHOLD_METRICS:
            columns = ("mean", "low", "high", "p_adjusted")
            series[view, metric, None, condition] = {key: rows[key].to_numpy() for key in columns}
    return Run(
        name=run_name(result.record.settings),
        values=flat_settings(result.record.settings),
        record=result.record,
        layers=result.samples["layer"].unique().tolist(),
        ceiling=int(result.samples["ceiling"].max()),
        profile=result.profile,
        series=_at_thresholds(result, thresholds) | series,
        ablation=result.ablation,
        functional=result.functional,
    )


def _at_thresholds(result: Result, thresholds: list[float]) -> Series:
    values: dict[tuple[str, str, float], dict[str, list[np.ndarray]]]
    values = defaultdict(lambda: defaultdict(list))
    samples = result.samples.drop_duplicates(["condition", "view", "sample"])
    for condition, view, number, rows in samples[["condition", "view", "sample", "rows"]].values:
        spectrum = result.spectra[f"{condition}/{view}/{number}"]
        for metric in THRESHOLD_METRICS:
            for threshold in thresholds:
                found = METRICS[metric](Spectra(spectrum, rows, threshold))
                values[view, metric, threshold][condition].append(found)
    return {
        (*key, condition): summary
        for key, lists in values.items()
        for condition, summary in summarise(
            {k: np.array(v, float) for k, v in lists.items()}
        ).items()
    }
