"""How much of a sample's variance its few farthest tokens hold, and how much its sinks.

It serves the notes alone. A pooled sample's distances are from the mean so far, which is close
enough for them and needs no second pass.
"""

import numpy as np

from effdim.geometry.arrays import Array, as_numpy, like, reciprocal, row_norms
from effdim.geometry.views import ROW_SCALINGS, View
from effdim.measuring.quantity import Quantity, Rows, Task, each_view, no_columns

FEW = 5
_RESOLUTION = 1e-4  # of the squared norms; less variance than this is lost in their round-off


class Dominance:
    def __init__(self, view: View, task: Task) -> None:
        layers = task.stacks.layers
        self.view, self.count = view, 0
        self.sums = self.squares = np.zeros((layers, 1))  # by column
        self.total, self.in_sinks, self.uncentred = np.zeros((3, layers))
        self.farthest, self.ids = np.zeros((layers, FEW)), np.zeros((layers, FEW), np.int64)

    def update(self, rows: Rows) -> None:
        keeps = self.view.keeps(rows.sinks)
        if not keeps.any():
            return
        distances = self._squared_distances(rows.in_view(self.view), rows.norms[:, keeps])
        self.total += distances.sum(-1)
        self.in_sinks += distances[:, rows.sinks[keeps]].sum(-1)
        ids = np.hstack([self.ids, np.broadcast_to(rows.ids[keeps], distances.shape)])
        distances = np.hstack([self.farthest, distances])
        top = np.argsort(-distances)[:, :FEW]
        self.farthest, self.ids = (np.take_along_axis(x, top, -1) for x in (distances, ids))

    def finish(self) -> dict[str, np.ndarray]:
        per_total = reciprocal(self.total * (self.total > _RESOLUTION * self.uncentred))
        return {
            "shares": self.farthest * per_total[:, None],  # (layers, FEW), descending
            "ids": self.ids,
            "sinks_share": self.in_sinks * per_total,
            "count": np.array(self.count),
        }

    def _squared_distances(self, states: Array, norms: np.ndarray) -> np.ndarray:
        if self.view.scaling in ROW_SCALINGS:
            states = ROW_SCALINGS[self.view.scaling](states)
            norms = as_numpy(row_norms(states))
        ones = like(states, np.ones(norms.shape[-1]))
        self.count += norms.shape[-1]
        self.sums = self.sums + as_numpy(ones @ states)
        mean = self.sums / self.count
        if self.view.standardizes:
            centred = states - like(states, mean[:, None])
            self.squares = self.squares + as_numpy(ones @ centred**2)
            weights = reciprocal(self.squares / self.count)
            return as_numpy(centred**2 @ like(states, weights[..., None]))[..., 0]
        squares = norms.astype(np.float64) ** 2
        self.uncentred += squares.sum(-1)
        along = as_numpy(states @ like(states, mean[..., None]))[..., 0]
        return np.maximum(squares - 2 * along + row_norms(mean)[:, None] ** 2, 0)


QUANTITY = Quantity(each_view(Dominance), columns=no_columns)
