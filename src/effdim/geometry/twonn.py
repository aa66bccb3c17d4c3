"""Intrinsic dimension from the two nearest neighbours (Facco et al., 2017)."""

import numpy as np

from effdim.geometry.spectrum import EPS32

MIN_ROWS = 20
ROWS_AT_ONCE = 1024


def twonn(rows: np.ndarray) -> float:
    """The estimate on the distinct rows of a float64 matrix, or NaN if they are too few."""
    from skdim.id import TwoNN

    distinct = _distinct(rows)
    if len(distinct) < MIN_ROWS:
        return float("nan")
    # Centred, because distances come from dot products, which a large mean would swamp.
    return float(TwoNN().fit(distinct - distinct.mean(0)).dimension_)


def _distinct(rows: np.ndarray) -> np.ndarray:
    """Drops repeats, also those that differ by round-off: their distance would be pure noise."""
    centred = rows - rows.mean(0)
    repeats = []
    squares = (centred**2).sum(-1)
    noise = (8 * EPS32) ** 2 * (rows**2).sum(-1)
    for start in range(0, len(rows), ROWS_AT_ONCE):
        some = slice(start, start + ROWS_AT_ONCE)
        distances = squares[some, None] + squares - 2 * centred[some] @ centred.T
        repeats.append(np.tril(distances <= noise[some, None], start - 1).any(-1))
    return rows[~np.concatenate(repeats)]
