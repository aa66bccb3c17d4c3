"""Headlines: the single numbers by which runs are sorted and compared."""

import math
from typing import Any, NamedTuple

import numpy as np

from effdim.geometry.statistics import interval, paired_gaps
from effdim.runs.data import RunData
from effdim.runs.layers import Layers
from effdim.runs.selection import lead_view

COUNT_HEADLINES = ("peak", "peak_depth", "mean", "gap_mean", "gap_max", "gap_min")


class Estimate(NamedTuple):
    value: float
    low: float | None = None  # None if it is no mean, and NaN if its samples are too few
    high: float | None = None

    @property
    def half(self) -> float:
        if self.low is None or self.high is None:
            return math.nan
        return max(self.high - self.value, self.value - self.low)  # one end may be clipped

    @property
    def sign(self) -> int:
        """It is 0 unless the whole interval has one."""
        return int(np.sign(self.value)) if abs(self.value) > self.half else 0

    @property
    def decimals(self) -> int:
        """As many as the interval supports."""
        if self.half > 0:
            return max(0, -math.floor(math.log10(self.half / 2)))
        if not math.isfinite(self.value) or float(self.value).is_integer():
            return 0
        return max(0, 2 - math.floor(math.log10(abs(self.value))))

    def text(self, signed: bool = False) -> str:
        if math.isnan(self.value):
            return ""
        # Rounded to a whole number, a gap of -0.5 would lose its sign.
        decimals = max(self.decimals, int(signed and 0 < abs(self.value) < 0.95))
        value = f"{self.value:{'+' if signed else 'z'}.{decimals}f}"
        return f"{value} ±{self.half:.{self.decimals}f}" if self.half > 0 else value


def estimate_in(row: Any, name: str = "mean") -> Estimate:
    """Return a table's cell, with the interval that stands beside it."""
    opening = "" if name in ("mean", "score") else f"{name}_"
    return Estimate(*(float(row[each]) for each in (name, f"{opening}low", f"{opening}high")))


def profile_headlines(by_condition: dict[str, np.ndarray], layers: Layers) -> dict[str, Estimate]:
    """Return those of one metric in one view, from its values by sample and layer."""
    real = by_condition["real"]
    counted = (layers.depths <= 1) & ~np.isnan(real).any(0)
    if not counted.any():
        return {}
    real = real[:, counted]
    peak = real.mean(0).argmax()
    columns = {"peak": real[:, peak], "mean": real.mean(1)}
    if "control" in by_condition:
        gaps = paired_gaps(real, by_condition["control"][:, counted])
        columns["gap_mean"] = gaps.mean(1)
        columns["gap_max"] = gaps[:, gaps.mean(0).argmax()]
        columns["gap_min"] = gaps[:, gaps.mean(0).argmin()]
    ends = np.transpose(interval(np.column_stack(list(columns.values())))).tolist()
    found = {name: Estimate(*each) for name, each in zip(columns, ends, strict=True)}
    found["peak_depth"] = Estimate(float(layers.depths[counted][peak]))
    return {name: found[name] for name in COUNT_HEADLINES if name in found}


def metric_headlines(run: RunData, metric: str) -> dict[str, Estimate]:
    """Return those of a metric in the run's leading view."""
    return profile_headlines(run.values[lead_view(run.settings.views), metric], run.layers)


def as_columns(headlines: dict[str, Estimate]) -> dict[str, float]:
    columns = {}
    for name, (value, low, high) in headlines.items():
        columns[name] = value
        if low is not None and high is not None:
            columns |= {f"{name}_low": low, f"{name}_high": high}
    return columns
