"""The intrinsic dimension, which needs all of a sample's rows."""

import numpy as np

from effdim.geometry.arrays import as_float64, as_numpy, joined, precision
from effdim.geometry.spectrum import scaled
from effdim.geometry.twonn import twonn
from effdim.geometry.views import View
from effdim.measuring.quantity import Quantity, Rows, Task, each_view


class TwoNN:
    def __init__(self, view: View, task: Task) -> None:
        self.view, self.task, self.eps = view, task, 0.0
        self.kept: list[np.ndarray] = []

    def update(self, rows: Rows) -> None:
        self.eps = precision(rows.states)
        self.kept.append(as_numpy(rows.in_view(self.view, self.task.settings.sample.rows)))

    def finish(self) -> dict[str, np.ndarray]:
        return self.task.stacks.gather(self._solve)

    def _solve(self, stack: slice) -> dict[str, np.ndarray]:
        rows = as_float64(joined([each[stack] for each in self.kept]))
        return {"twonn": np.array([twonn(layer) for layer in scaled(rows, self.view, self.eps)])}


QUANTITY = Quantity(
    each_view(TwoNN),
    is_on=lambda settings: settings.metrics.twonn,
    memory=lambda extent, settings: (
        8 * len(settings.views) * extent.layers * extent.rows * extent.width
    ),
)
