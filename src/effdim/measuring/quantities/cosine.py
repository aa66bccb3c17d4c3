"""The mean cosine between different rows."""

import numpy as np

from effdim.geometry.arrays import as_numpy, like, reciprocal, row_norms
from effdim.geometry.views import View
from effdim.measuring.quantity import Quantity, Rows, Setup, each_view
from effdim.runs.contents import Column


class MeanCosine:
    def __init__(self, view: View, setup: Setup) -> None:
        self.view = view
        self.reduction = setup.reduction
        self.count = 0
        self.directions = np.zeros((setup.stacks.layers, 1))  # the sum of the unit rows
        self.nonzero = np.zeros(setup.stacks.layers)

    def update(self, rows: Rows) -> None:
        if self.view.standardizes:
            return
        states = rows.in_view(self.view, self.reduction)
        if self.reduction == "all":
            norms = rows.norms[:, self.view.keeps(rows.sinks)]
        else:
            norms = as_numpy(row_norms(states))
        # Contiguous, or the product's last digits would depend on how many layers there are.
        weights = np.ascontiguousarray(reciprocal(norms))
        directions = like(states, weights[:, None]) @ states
        self.directions = self.directions + as_numpy(directions)[:, 0]
        self.nonzero += (norms > 0).sum(-1)
        self.count += norms.shape[-1]

    def finish(self) -> dict[str, np.ndarray]:
        # The squared sum holds every pair, and each row with itself.
        pairs = row_norms(self.directions) ** 2 - self.nonzero
        return {"mean_cosine": pairs / (self.count * (self.count - 1) or np.nan)}


COLUMN = Column(
    "mean_cosine", "Mean cosine", "The mean cosine between different rows, not centred."
)
QUANTITY = Quantity(each_view(MeanCosine), by_layer=(COLUMN.name,), columns=(COLUMN,))
