"""Whether two sets of states lie alike: linear CKA, and the overlap of subspaces."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

MIN_CKA_ROWS = 4
STRIP_VALUES = 25_000_000  # of all a run's Gram matrices at a time: 200 MB

# Gives a layer's rows when asked, so that only one layer is in memory at a time.
Layer: TypeAlias = Callable[[], np.ndarray]


def cka(first: Sequence[Layer], second: Sequence[Layer], rows: int) -> np.ndarray:
    """For every pair of layers, with the unbiased HSIC estimator. NaN for a constant layer."""
    if rows < MIN_CKA_ROWS:
        return np.full((len(first), len(second)), np.nan)
    sides = (first, second)
    pairs = np.zeros((len(first), len(second)))
    own = [np.zeros(len(side)) for side in sides]
    squares = [np.empty((len(side), rows)) for side in sides]
    height = max(1, STRIP_VALUES // (rows * max(map(len, sides))))
    for start in range(0, rows, height):
        strips = [
            _strip(x, y, start, min(start + height, rows))
            for x, y in zip(sides, squares, strict=True)
        ]
        pairs += 2 * strips[0] @ strips[1].T
        for total, strip in zip(own, strips, strict=True):
            total += 2 * np.vecdot(strip, strip)
        del strips, strip

    # The rows are centred, so each line of a Gram matrix sums to minus its diagonal entry.
    def corrections(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.outer(a.sum(1), b.sum(1)) / ((rows - 1) * (rows - 2)) - 2 * a @ b.T / (rows - 2)

    sizes = [total + corrections(x, x).diagonal() for total, x in zip(own, squares, strict=True)]
    sizes = [np.where(size > 0, size, np.nan) ** 0.5 for size in sizes]
    return (pairs + corrections(*squares)) / np.outer(*sizes)


def _strip(layers: Sequence[Layer], squares: np.ndarray, start: int, end: int) -> np.ndarray:
    """Some lines of each Gram matrix, above its diagonal. The diagonal goes into `squares`."""
    strip = np.empty((len(layers), end - start, squares.shape[1] - start))
    for number, read in enumerate(layers):
        rows = read()
        centred = rows[start:] - rows.mean(0, dtype=np.float64)
        gram = np.matmul(centred[: end - start], centred.T, out=strip[number])
        squares[number, start:end] = gram.diagonal()
        gram[:, : end - start] = np.triu(gram[:, : end - start], 1)
    return strip.reshape(len(layers), -1)


def overlaps(cosines: np.ndarray) -> np.ndarray:
    """‖UᵀV‖² / k for the first k columns of both bases, for every k, from UᵀV."""
    k = min(cosines.shape[-2:])
    sums = (cosines[..., :k, :k] ** 2).cumsum(-1).cumsum(-2)
    return sums.diagonal(0, -2, -1) / np.arange(1, k + 1)
