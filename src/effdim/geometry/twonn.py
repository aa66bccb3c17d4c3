"""Intrinsic dimension from the two nearest neighbours (Facco et al., 2017)."""

import numpy as np

from effdim.geometry.spectrum import EPS32

MIN_ROWS = 20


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
    gram = centred @ centred.T
    squares = gram.diagonal()
    distances = squares[:, None] + squares - 2 * gram
    noise = (8 * EPS32) ** 2 * (rows**2).sum(-1)
    return rows[~np.tril(distances <= noise[:, None], -1).any(-1)]
