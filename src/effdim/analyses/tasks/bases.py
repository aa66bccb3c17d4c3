"""From a layer's vectors to the candidates that are scored: a basis, a width, then unit length."""

from dataclasses import dataclass

import numpy as np

from effdim.geometry.arrays import reciprocal, row_norms
from effdim.geometry.dimension import count_components
from effdim.geometry.moments import with_rows
from effdim.geometry.spectrum import EPS32, column_scales, principal_axes

FITTED_BASES = ("pca", "whitened")
NARROWEST_DEFAULT = 16
ROWS_PER_BLOCK = 8192  # float64 copies stay this small


@dataclass(frozen=True)
class Axes:
    """What the fit records give a layer, in one view."""

    mean: np.ndarray
    components: np.ndarray  # as columns; of a stored run, only as many as were scored
    variances: np.ndarray  # (rank,), all above round-off
    scales: np.ndarray | None = None  # of the columns, in a standardized view

    @property
    def width(self) -> int:
        return len(self.mean)

    @property
    def rank(self) -> int:
        return len(self.variances)

    def arrays(self, widest: int) -> dict[str, np.ndarray]:
        """By the names of its fields, with the components that are needed up to that width."""
        components = self.components[:, :widest].astype(np.float32)
        found = {"mean": self.mean, "components": components, "variances": self.variances}
        return found if self.scales is None else found | {"scales": self.scales}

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
    mean = scatter.mean[0, 0]
    scales = None
    if standardize:
        scales = column_scales(scatter, EPS32)[0, 0]
        scatter = scatter.scaled(scales[None, None])
    spectrum, components = principal_axes(scatter, EPS32)
    rank = np.count_nonzero(spectrum[0])
    return Axes(mean, components[0, :, :rank], spectrum[0, :rank] / (len(rows) - 1), scales)


def effdim_of(axes: Axes, threshold: float) -> int:
    return int(count_components(axes.variances, threshold)) if axes.rank else 0


def default_widths(axes: Axes, threshold: float) -> list[int]:
    powers = [2**power for power in range(axes.width.bit_length())]
    widths = {k for k in powers if NARROWEST_DEFAULT <= k < axes.width}
    return sorted((widths | {effdim_of(axes, threshold)}) - {0})


def possible_cuts(axes: Axes, bases: list[str], widths: list[int]) -> list[tuple[str, int]]:
    """Pairs of a basis and a width. Beyond the layer's rank, a component would be round-off."""
    cuts = [("none", axes.width)]
    for basis in bases:
        most = axes.rank if basis in FITTED_BASES else axes.width
        cuts += [(basis, k) for k in sorted(widths) if k <= most]
    return cuts


def candidate_vectors(rows: np.ndarray, axes: Axes, basis: str, k: int) -> np.ndarray:
    if basis not in FITTED_BASES and axes.scales is None:
        return at_unit_length(rows[:, :k])
    mean, projection = (each.astype(np.float32) for each in axes.mapping(basis, k))
    result = np.empty((len(rows), k), np.float32)
    for start in range(0, len(rows), ROWS_PER_BLOCK):
        block = slice(start, start + ROWS_PER_BLOCK)
        result[block] = at_unit_length((rows[block] - mean) @ projection)
    return result


def at_unit_length(rows: np.ndarray) -> np.ndarray:
    return rows * reciprocal(row_norms(rows)).astype(np.float32)[:, None]
