"""The mean cosine between different rows."""

import numpy as np

from effdim.geometry.arrays import as_numpy, like, reciprocal, row_norms
from effdim.geometry.views import View
from effdim.measuring.quantity import Quantity, Rows, Task, each_view


class MeanCosine:
    def __init__(self, view: View, task: Task) -> None:
        self.view, self.reduction = view, task.settings.sample.rows
        self.count = 0
        self.directions = np.zeros((task.stacks.layers, 1))  # the sum of the unit rows
        self.nonzero = np.zeros(task.stacks.layers)

    def update(self, rows: Rows) -> None:
        if self.view.standardizes:
            return
        states = rows.in_view(self.view, self.reduction)
        if self.reduction == "all":
            norms = rows.norms[:, self.view.keeps(rows.sinks)]
        else:
            norms = as_numpy(row_norms(states))
        directions = like(states, reciprocal(norms)[:, None]) @ states
        self.directions = self.directions + as_numpy(directions)[:, 0]
        self.nonzero += (norms > 0).sum(-1)
        self.count += norms.shape[-1]

    def finish(self) -> dict[str, np.ndarray]:
        # The squared sum holds every pair, and each row with itself.
        pairs = row_norms(self.directions) ** 2 - self.nonzero
        return {"mean_cosine": pairs / (self.count * (self.count - 1) or np.nan)}


QUANTITY = Quantity(each_view(MeanCosine))
