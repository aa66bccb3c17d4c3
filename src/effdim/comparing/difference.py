"""Is it different? Each metric's difference by layer, with intervals and p-values."""

from collections.abc import Iterator
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd

from effdim.geometry.statistics import MIN_SAMPLES_FOR_P, Summary, clipped, paired_difference
from effdim.geometry.two_runs import adjusted_difference, can_be_tested, unpaired_difference
from effdim.measuring.quantities import counts_at
from effdim.runs.data import RunData
from effdim.runs.layers import Layers
from effdim.runs.record import Record
from effdim.runs.tables import metric_arrays, stacked

COVARIATE = "distinct_tokens"
LEAST_OVERLAP = 0.25  # of the narrower range of the covariate
UNEQUAL_VOCABULARY = 0.05


@dataclass(frozen=True)
class Side:
    """All that a difference needs of one run."""

    record: Record
    layers: Layers
    values: dict[tuple[str, str], np.ndarray]  # by view and metric: (samples, layers)
    counts: tuple[str, ...] = ()  # the metrics that lie between 0 and the width

    @property
    def covariate(self) -> np.ndarray | None:
        found = self.values.get((self.record.settings.views[0], COVARIATE))
        return None if found is None else found[:, 0]


def side_of(run: RunData, threshold: float) -> Side:
    values = {key: each["real"] for key, each in metric_arrays(run.samples).items()}
    for view in run.settings.views if threshold != run.settings.threshold else ():
        counts = counts_at(run, "real", view, [threshold])
        values |= {(view, metric): each[0] for metric, each in counts.items()}
    bounded = tuple(name for name, column in run.metrics.items() if column.is_count)
    return Side(run.record, run.layers, values, bounded)


def same_tokens(a: Record, b: Record) -> bool:
    """And cut into the same windows, which the hash does not show."""
    cuts = [(x.text.samples * x.settings.sample.pool, x.text.longest_window) for x in (a, b)]
    return a.text.token_ids_sha256 == b.text.token_ids_sha256 and cuts[0] == cuts[1]


def same_records(a: Record, b: Record) -> bool:
    return a.text.records_sha256 is not None and a.text.records_sha256 == b.text.records_sha256


def are_paired(a: Record, b: Record) -> bool:
    return a.text.samples == b.text.samples and (same_tokens(a, b) or same_records(a, b))


def matched_layers(a: Layers, b: Layers) -> tuple[list[int], list[int]]:
    """Places in a's layers, and in b's at the nearest depth. Only final norms match final norms."""
    pairs = []
    for at, depth in enumerate(a.depths):
        alike = np.flatnonzero((b.depths > 1) == (depth > 1))
        if len(alike):
            pairs.append((at, int(alike[np.abs(b.depths[alike] - depth).round(9).argmin()])))
    return [first for first, _ in pairs], [second for _, second in pairs]


def differences(a: Side, b: Side, adjusted: bool = False) -> dict[tuple[str, str], Summary]:
    """a minus b, by view and metric, at a's matched layers."""
    (in_a, in_b), paired = matched_layers(a.layers, b.layers), are_paired(a.record, b.record)
    covariates: Any = a.covariate, b.covariate
    if adjusted:  # where it does not vary, there is nothing to remove
        varying = covariates[0] - covariates[1] if paired else np.diff(np.hstack(covariates))
        adjusted = bool(varying.any())
    found = {}
    for (view, metric), values in a.values.items():
        if (view, metric) not in b.values:
            continue
        first, second = values[:, in_a], b.values[view, metric][:, in_b]
        if adjusted and metric != COVARIATE:
            summary = adjusted_difference(first, second, covariates, paired)
        else:
            summary = (paired_difference if paired else unpaired_difference)(first, second)
        if metric in a.counts and not adjusted:
            summary = clipped(summary, -b.record.model.width, a.record.model.width)
        found[view, metric] = summary
    return found


def difference_table(a: Side, b: Side, found: dict[tuple[str, str], Summary]) -> pd.DataFrame:
    in_a, in_b = matched_layers(a.layers, b.layers)
    layers = {"layer": np.take(a.layers.numbers, in_a), "layer_name": np.take(a.layers.names, in_a)}
    matched = {"layer_b": np.take(b.layers.numbers, in_b)}
    parts = [
        {"view": x} | layers | {"metric": y} | each | matched for (x, y), each in found.items()
    ]
    return stacked(parts, len(in_a))


def cautions(a: Side, b: Side, adjusted: bool = False) -> Iterator[str]:
    """Why a difference may not mean what it seems to."""
    for what, (first, second) in _sizes(a.record, b.record).items():
        if first != second:
            yield (
                f"The runs differ in {what} ({first} and {second}), which changes a count by "
                "itself. A difference may reflect only that."
            )
    for name, code in a.record.extra_code.items():
        if b.record.extra_code.get(name, code) != code:
            yield f"The runs' metric {name} came from different code."
    counts = a.record.text.samples, b.record.text.samples
    paired = are_paired(a.record, b.record)
    if not (counts[0] >= MIN_SAMPLES_FOR_P if paired else can_be_tested(*counts)):
        least = MIN_SAMPLES_FOR_P if paired else 4
        yield f"There are too few samples for p-values, which need {least} in each run."
    if a.covariate is not None and b.covariate is not None:
        yield from _about_the_covariate(a.covariate, b.covariate, adjusted)


def _sizes(a: Record, b: Record) -> dict[str, list[object]]:
    runs, lengths = (a, b), [a.text.longest_window, b.text.longest_window]
    # Whole records have no one length. It matters only if one run cuts them.
    is_cut = max(lengths) >= min(each.settings.sample.length or 0 for each in runs)
    is_packed = any(each.settings.dataset.pack for each in runs)
    sizes: dict[str, list[object]] = {"window length": [*lengths]} if is_cut or is_packed else {}
    keys = ("sample.pool", "sample.rows", "site")
    return sizes | {key: [attrgetter(key)(each.settings) for each in runs] for key in keys}


def _about_the_covariate(a: np.ndarray, b: np.ndarray, adjusted: bool) -> Iterator[str]:
    ranges = f"{a.min():.0f}–{a.max():.0f} and {b.min():.0f}–{b.max():.0f}"
    shared = min(a.max(), b.max()) - max(a.min(), b.min())
    if adjusted and shared < LEAST_OVERLAP * min(np.ptp(a), np.ptp(b)):
        yield (
            f"The runs' ranges of distinct_tokens hardly overlap ({ranges}), so the adjusted "
            "difference is an extrapolation."
        )
    if not adjusted and abs(a.mean() - b.mean()) > UNEQUAL_VOCABULARY * max(a.mean(), b.mean()):
        yield (
            f"The texts differ in distinct tokens ({ranges} a sample), which moves a count by "
            'itself. effdim.compare(a, b, adjust="distinct_tokens") removes that.'
        )
