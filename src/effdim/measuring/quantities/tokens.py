"""A sample's tokens: how many differ, and which are sinks. These are the same in every view."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from effdim.measuring.quantity import Measurement, Measurements, Quantity, Rows, Task
from effdim.runs.kept import NO_VALUE
from effdim.runs.tables import SINK_COLUMNS
from effdim.settings import Settings

_SINK = np.dtype(
    [
        ("window", "<i8"),
        ("position", "<i8"),
        ("token", "<i8"),
        ("norm_ratio", "<f8"),
        ("layer", "<i8"),
        ("by_norm", "?"),  # neither first nor special
    ]
)


class Tokens:
    def __init__(self, task: Task) -> None:
        self.task = task
        self.distinct: set[int] = set()
        self.sinks: list[tuple[Any, ...]] = []

    def update(self, rows: Rows) -> None:
        self.distinct.update(rows.ids[rows.ids != NO_VALUE].tolist())
        special = self.task.windows[rows.window].special
        for at in np.flatnonzero(rows.sinks):
            position, peak = rows.positions[at], (rows.peak_ratios[at], rows.peak_layers[at])
            by_norm = position > 0 and not special[position]
            self.sinks.append((rows.window, position, rows.ids[at], *peak, by_norm))

    def finish(self) -> dict[str, np.ndarray]:
        found = {
            "distinct": np.array(len(self.distinct)),
            "count": np.array(sum(window.counted.sum() for window in self.task.windows)),
            "sinks": np.array(sorted(self.sinks), _SINK),
        }
        return {f"{view.name}/{name}": x for view in self.task.views for name, x in found.items()}


def columns(measurement: Measurement, settings: Settings) -> dict[str, Any]:
    distinct = int(measurement["tokens"]["distinct"])
    return {"distinct_tokens": distinct} if distinct else {}  # given states have no tokens


def sinks_table(measurements: Measurements, spell: Callable[[int], str]) -> pd.DataFrame:
    """The columns of sinks.csv, and `by_norm`."""
    rows = [
        (condition, number, window, position, spell(token), *rest)
        for condition, samples in measurements.items()
        for number, views in enumerate(samples)
        for window, position, token, *rest in next(iter(views.values()))["tokens"]["sinks"].tolist()
    ]
    return pd.DataFrame(rows, columns=[*SINK_COLUMNS, "by_norm"])


QUANTITY = Quantity(Tokens, columns=columns)
