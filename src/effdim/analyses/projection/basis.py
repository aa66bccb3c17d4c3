"""The accumulator of the ablation's basis: some layers' moments, without sinks."""

import numpy as np

from effdim.errors import EffdimError
from effdim.geometry.arrays import as_float64, as_numpy, precision
from effdim.geometry.moments import Moments, scatter_of
from effdim.geometry.spectrum import scatter_spectrum
from effdim.geometry.views import VIEWS
from effdim.measuring.quantity import Rows


class Basis:
    def __init__(self, layers: list[int]) -> None:
        self.moments = {layer: Moments() for layer in layers}
        self.eps = 0.0

    def update(self, rows: Rows) -> None:
        self.eps, ordinary = precision(rows.states), rows.in_view(VIEWS["no_sinks"])
        for layer, moments in self.moments.items():
            moments.update(as_float64(ordinary[layer : layer + 1]))

    def finish(self) -> dict[str, np.ndarray]:
        found = {}
        for layer in list(self.moments):
            moments = self.moments.pop(layer)
            if moments.count < 2:
                raise EffdimError("Too few tokens to fit a basis. Raise ablation.fit_windows.")
            scatter = scatter_of([moments])
            found[f"{layer}/mean"] = as_numpy(scatter.mean)[0]
            found[f"{layer}/scatter"] = as_numpy(scatter.matrix)[0]
            found[f"{layer}/spectrum"] = scatter_spectrum(scatter, self.eps)[0]
        return found
