"""The intrinsic dimension, which needs all of a sample's rows."""

from collections.abc import Iterator

import numpy as np

from effdim.geometry.arrays import as_float64, as_numpy, joined, precision
from effdim.geometry.spectrum import scaled
from effdim.geometry.twonn import twonn
from effdim.geometry.views import View
from effdim.measuring.quantity import Quantity, Rows, Setup, Size, each_view
from effdim.runs.contents import Column
from effdim.runs.data import RunData
from effdim.runs.display import Display
from effdim.settings import Settings


class TwoNN:
    def __init__(self, view: View, setup: Setup) -> None:
        self.view = view
        self.setup = setup
        self.eps = 0.0
        self.kept: list[np.ndarray] = []

    def update(self, rows: Rows) -> None:
        self.eps = precision(rows.states)
        self.kept.append(as_numpy(rows.in_view(self.view, self.setup.reduction)))

    def finish(self) -> dict[str, np.ndarray]:
        return self.setup.stacks.gather(self._solve)

    def _solve(self, stack: slice) -> dict[str, np.ndarray]:
        rows = as_float64(joined([each[stack] for each in self.kept]))
        return {"twonn": np.array([twonn(layer) for layer in scaled(rows, self.view, self.eps)])}


def memory(size: Size, settings: Settings) -> int:
    return 8 * len(settings.views) * size.layers * size.rows * size.width


def methods(run: RunData) -> Iterator[str]:
    yield "The intrinsic dimension is the TwoNN estimate (Facco et al., 2017) on distinct rows."


COLUMN = Column(
    "twonn",
    "Intrinsic dimension",
    "The intrinsic dimension, from each row's two nearest neighbours.",
)
QUANTITY = Quantity(
    each_view(TwoNN),
    switch="metrics.twonn",
    memory=memory,
    by_layer=(COLUMN.name,),
    columns=(COLUMN,),
    display=Display(methods=methods),
)
