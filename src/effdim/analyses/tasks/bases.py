"""From a layer's vectors to the candidates that are scored: a basis, a width, then unit length."""

from dataclasses import dataclass

import numpy as np

from effdim.geometry.arrays import reciprocal, row_norms
from effdim.geometry.moments import with_rows
from effdim.geometry.spectrum import EPS32, column_scales, principal_axes

FITTED_BASES = ("pca", "whitened")
ROWS_PER_BLOCK = 8192  # float64 copies stay this small


@dataclass(frozen=True)
class Axes:
    """What the fit records give a layer, in one view."""

    mean: np.ndarray
    components: np.ndarray  # (width, rank), as columns
    variances: np.ndarray  # (rank,), all above round-off
    scales: np.ndarray | None = None  # of the columns, in a standardized view

    @property
    def width(self) -> int:
        return len(self.mean)

    @property
    def rank(self) -> int:
        return len(self.variances)

    def mapping(self, basis: str, k: int) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the projection for which a candidate is (x − mean) @ projection."""
        projection = self.components[:, :k] if basis in FITTED_BASES else np.eye(self.width, k)
        if basis == "whitened":
            projection = projection / np.sqrt(self.variances[:k])
        if self.scales is not None:
            return self.mean, self.scales[:, None] * projection
        return (self.mean if basis in FITTED_BASES else np.zeros(self.width)), projection


def fit_axes(rows: np.ndarray, standardize: bool = False) -> Axes:
    scatter = None
    for start in range(0, len(rows), ROWS_PER_BLOCK):
        scatter = with_rows(scatter, rows[None, start : start + ROWS_PER_BLOCK].astype(np.float64))
    assert scatter is not None
    mean, scales = scatter.mean[0, 0], None
    if standardize:
        scales = column_scales(scatter, EPS32)[0, 0]
        scatter = scatter.scaled(scales[None, None])
    spectrum, components = principal_axes(scatter, EPS32)
    rank = np.count_nonzero(spectrum[0])
    return Axes(mean, components[0, :, :rank], spectrum[0, :rank] / (len(rows) - 1), scales)


def projected(rows: np.ndarray, axes: Axes, basis: str, k: int) -> np.ndarray:
    """Not yet at unit length, so that its first columns serve every narrower width too."""
    if basis not in FITTED_BASES and axes.scales is None:
        return rows[:, :k]
    mean, projection = (each.astype(np.float32) for each in axes.mapping(basis, k))
    result = np.empty((len(rows), k), np.float32)
    for start in range(0, len(rows), ROWS_PER_BLOCK):
        block = slice(start, start + ROWS_PER_BLOCK)
        result[block] = (rows[block] - mean) @ projection
    return result


def at_unit_length(rows: np.ndarray) -> np.ndarray:
    return rows * reciprocal(row_norms(rows)).astype(np.float32)[:, None]
