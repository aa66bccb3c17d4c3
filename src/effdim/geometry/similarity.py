"""Whether two sets of states lie alike: linear CKA, and the overlap of subspaces."""

from collections.abc import Sequence
from itertools import combinations_with_replacement
from math import isqrt

import numpy as np

MIN_CKA_ROWS = 4
TILE_VALUES = 25_000_000  # of all a run's Gram matrices at a time: 200 MB


def cka(first: Sequence[np.ndarray], second: Sequence[np.ndarray]) -> np.ndarray:
    """For every pair of layers, with the unbiased HSIC estimator. NaN for a constant layer."""
    rows = len(first[0])
    if rows < MIN_CKA_ROWS:
        return np.full((len(first), len(second)), np.nan)
    a = _GramMatrices(first)
    b = _GramMatrices(second)
    size = max(1, isqrt(TILE_VALUES // max(len(first), len(second))))
    spans = [slice(start, min(start + size, rows)) for start in range(0, rows, size)]
    products = np.zeros((len(first), len(second)))
    for lines, columns in combinations_with_replacement(spans, 2):
        products += 2 * a.tile(lines, columns) @ b.tile(lines, columns).T
    return (products + _corrections(a.diagonals, b.diagonals)) / np.outer(a.norms(), b.norms())


class _GramMatrices:
    """Of each layer's centred rows. They are too large to hold, so they come a tile at a time."""

    def __init__(self, layers: Sequence[np.ndarray]) -> None:
        self.layers = layers
        self.means = [rows.mean(0, dtype=np.float64) for rows in layers]
        self.diagonals = np.empty((len(layers), len(layers[0])))
        self.squares = np.zeros(len(layers))  # summed, off the diagonal

    def tile(self, lines: slice, columns: slice) -> np.ndarray:
        """What lies above the diagonal, as (layers, values). Ask for each tile once."""
        tile = np.empty((len(self.layers), lines.stop - lines.start, columns.stop - columns.start))
        for number, (rows, mean) in enumerate(zip(self.layers, self.means, strict=True)):
            centred = rows[lines] - mean
            if lines == columns:
                gram = centred @ centred.T
                self.diagonals[number, lines] = gram.diagonal()
                tile[number] = np.triu(gram, 1)
            else:
                tile[number] = centred @ (rows[columns] - mean).T
        flat = tile.reshape(len(self.layers), -1)
        self.squares += 2 * np.einsum("ij,ij->i", flat, flat)
        return flat

    def norms(self) -> np.ndarray:
        squares = self.squares + _corrections(self.diagonals, self.diagonals).diagonal()
        return np.where(squares > 0, squares, np.nan) ** 0.5


def _corrections(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The rows are centred, so each line of a Gram matrix sums to minus its diagonal entry."""
    rows = a.shape[1]
    return np.outer(a.sum(1), b.sum(1)) / ((rows - 1) * (rows - 2)) - 2 * a @ b.T / (rows - 2)


def overlaps(cosines: np.ndarray) -> np.ndarray:
    """‖UᵀV‖² / k for the first k columns of both bases, for every k, from UᵀV."""
    k = min(cosines.shape[-2:])
    sums = (cosines[..., :k, :k] ** 2).cumsum(-1).cumsum(-2)
    return sums.diagonal(0, -2, -1) / np.arange(1, k + 1)
