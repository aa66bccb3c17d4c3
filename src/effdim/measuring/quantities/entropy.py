"""The entropies of the literature, each as its paper defines it."""

from functools import partial

import numpy as np
from scipy.special import entr

from effdim.geometry.metrics import shares
from effdim.geometry.spectrum import uncentred_spectrum
from effdim.geometry.views import View, unit_rows
from effdim.measuring.all_rows import AllRows, memory
from effdim.measuring.quantity import Quantity, each_view
from effdim.runs.contents import Column
from effdim.runs.display import Display

COLUMNS = (
    Column(
        "matrix_entropy",
        "Matrix entropy (nats)",
        "The entropy of the squared singular values, of rows that are centred and then scaled to "
        "unit length.",
    ),
    Column(
        "uncentred_entropy",
        "Uncentred entropy (nats)",
        "The entropy of the squared singular values of the rows as they are.",
    ),
    Column(
        "rankme",
        "RankMe",
        "The exponential of the entropy of the singular values of the rows as they are.",
    ),
)


def solve(rows: np.ndarray, view: View, eps: float) -> dict[str, np.ndarray]:
    if view.standardizes:  # which has centred the rows already
        return {column.name: np.full(len(rows), np.nan) for column in COLUMNS}
    squares = uncentred_spectrum(rows, eps)
    directions = unit_rows(rows - rows.mean(1, keepdims=True))
    return {
        "matrix_entropy": _entropy(uncentred_spectrum(directions, eps)),
        "uncentred_entropy": _entropy(squares),
        "rankme": np.exp(_entropy(np.sqrt(squares))),
    }


def _entropy(values: np.ndarray) -> np.ndarray:
    return entr(shares(values)).sum(-1)


QUANTITY = Quantity(
    each_view(partial(AllRows, solve)),
    switch="metrics.entropy",
    memory=memory,
    by_layer=tuple(column.name for column in COLUMNS),
    columns=COLUMNS,
    display=Display(
        method=(
            "Matrix entropy is that of Wei et al. (2024), and RankMe that of Garrido et al. "
            "(2023), without centring."
        )
    ),
)
