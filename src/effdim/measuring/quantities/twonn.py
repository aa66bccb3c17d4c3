"""The intrinsic dimension, which needs all of a sample's rows."""

from functools import partial

import numpy as np

from effdim.geometry.twonn import twonn
from effdim.geometry.views import View
from effdim.measuring.all_rows import AllRows, memory
from effdim.measuring.quantity import Quantity, each_view
from effdim.runs.contents import Column
from effdim.runs.display import Display


def solve(rows: np.ndarray, view: View, eps: float) -> dict[str, np.ndarray]:
    return {"twonn": np.array([twonn(layer) for layer in rows])}


COLUMN = Column(
    "twonn",
    "Intrinsic dimension",
    "The intrinsic dimension, from each row's two nearest neighbours.",
)
QUANTITY = Quantity(
    each_view(partial(AllRows, solve)),
    switch="metrics.twonn",
    memory=memory,
    by_layer=(COLUMN.name,),
    columns=(COLUMN,),
    display=Display(
        method="The intrinsic dimension is TwoNN (Facco et al., 2017) on distinct rows."
    ),
)
