"""Eigenvalues of the centred scatter, from a float64 Gram matrix on the smaller side."""

import numpy as np

from effdim.geometry.arrays import Array, as_numpy, library, reciprocal, row_norms
from effdim.geometry.moments import Moments, Scatter, scatter_of
from effdim.geometry.views import ROW_SCALINGS, View

EPS64 = float(np.finfo(np.float64).eps)
EPS32 = float(np.finfo(np.float32).eps)


def spectrum_of(parts: list[Moments], eps: float, standardize: bool = False) -> np.ndarray:
    """The spectrum of all the parts' rows, (layers, ceiling). `eps` is the input's precision."""
    count = sum(part.count for part in parts)
    waiting = [rows for part in parts for rows in part.waiting]
    if any(part.folded for part in parts) or count > waiting[0].shape[-1]:
        return scatter_spectrum(scatter_of(parts), eps, standardize)
    gram, mean = _centred_gram(waiting, eps, standardize)
    return without_round_off(_eigenvalues(gram), mean, count, eps)


def _centred_gram(parts: list[Array], eps: float, standardize: bool) -> tuple[Array, Array]:
    """And the mean. It makes one copy of the rows, which is gone before the solver's own."""
    rows = library(parts[0]).concatenate(parts, axis=-2)
    mean = rows.mean(-2)[..., None, :]
    rows -= mean
    if standardize:
        scale = _unit_variance(row_norms(rows.mT)[..., None, :] ** 2, mean, rows.shape[-2], eps)
        rows *= scale
        mean = mean * scale
    return rows @ rows.mT, mean


def scatter_spectrum(scatter: Scatter, eps: float, standardize: bool = False) -> np.ndarray:
    if standardize:
        scatter = scatter.scaled(column_scales(scatter, eps))
    return without_round_off(_eigenvalues(scatter.matrix), scatter.mean, scatter.count, eps)


def principal_axes(scatter: Scatter, eps: float) -> tuple[np.ndarray, Array]:
    """The spectrum, and its components as columns, the largest first."""
    values, vectors = library(scatter.matrix).linalg.eigh(scatter.matrix)
    spectrum = without_round_off(values, scatter.mean, scatter.count, eps)
    width = values.shape[-1]
    return spectrum, vectors[..., list(range(width - 1, width - 1 - spectrum.shape[-1], -1))]


def column_scales(scatter: Scatter, eps: float) -> Array:
    squares = scatter.matrix.diagonal(0, -2, -1)[..., None, :]
    return _unit_variance(squares, scatter.mean, scatter.count, eps)


def uncentred_spectrum(rows: Array, eps: float) -> np.ndarray:
    count, width = rows.shape[-2:]
    gram = rows.mT @ rows if count > width else rows @ rows.mT
    return _floored(_eigenvalues(gram), 0 * rows[..., :1, :], count, eps)


def scaled(rows: Array, view: View, eps: float) -> Array:
    """A whole sample's rows in the view's scaling, for what needs the rows themselves."""
    if not view.standardizes:
        return ROW_SCALINGS[view.scaling](rows) if view.scaling else rows
    mean = rows.mean(-2)[..., None, :]
    centred = rows - mean
    squares = row_norms(centred.mT)[..., None, :] ** 2
    return centred * _unit_variance(squares, mean, rows.shape[-2], eps)


def _noise(eps: float, count: int, width: int) -> float:
    return min(max(eps, max(count, width) * EPS64), EPS32)


def _unit_variance(squares: Array, mean: Array, count: int, eps: float) -> Array:
    """Each column's scale. A column that only varies by round-off gets 0, not a huge factor."""
    spread = (squares / (count - 1)) ** 0.5
    varies = spread > 4 * _noise(eps, count, mean.shape[-1]) * abs(mean)
    return reciprocal(spread * varies)


def without_round_off(ascending: Array, mean: Array, count: int, eps: float) -> np.ndarray:
    """Eigenvalues as a spectrum: descending, up to the ceiling, and 0 where they are noise."""
    return _floored(ascending, mean, count, eps)[..., : count - 1]


def _floored(ascending: Array, mean: Array, count: int, eps: float) -> np.ndarray:
    values = as_numpy(ascending)[..., ::-1]
    width = mean.shape[-1]
    # Round-off comes from the solver, in proportion to the top eigenvalue, and from the input,
    # in proportion to its size before centring.
    solver = max(count, width) * EPS64 * values[..., :1]
    uncentred = values.sum(-1, keepdims=True) + count * as_numpy(row_norms(mean)) ** 2
    floor = np.maximum(solver, _noise(eps, count, width) ** 2 * uncentred)
    return np.where(values > floor, values, 0.0)


def _eigenvalues(gram: Array) -> Array:
    # One call for the whole stack: on CUDA, that is what reaches the batched solver.
    return library(gram).linalg.eigvalsh(gram)
