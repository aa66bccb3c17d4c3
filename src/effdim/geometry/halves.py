"""What two halves of a sample say about the count of the corpus that they came from."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from effdim.geometry.arrays import as_numpy
from effdim.geometry.dimension import count_components
from effdim.geometry.moments import Scatter
from effdim.geometry.spectrum import principal_axes

CURVES = ("first", "second", "held_out")


def compare_halves(first: Scatter, second: Scatter, eps: float) -> dict[str, np.ndarray]:
    """`CURVES`, which are the two spectra and the held-out cumulative shares, and `ratio`."""
    spectra, shares = zip(_held_out(first, second, eps), _held_out(second, first, eps), strict=True)
    # Beyond its rank, a half has no more components to offer.
    ranks = max(each.shape[-1] for each in shares)
    padded = [np.pad(each, [(0, 0), (0, ranks - each.shape[-1])]) for each in shares]
    shared = as_numpy((first.matrix * second.matrix).sum((-2, -1)))
    product = spectra[0].sum(-1) * spectra[1].sum(-1)
    return {
        "first": spectra[0],
        "second": spectra[1],
        "held_out": np.mean(padded, axis=0).cumsum(-1),
        "ratio": product / np.where((shared > 0) & (product > 0), shared, np.nan),
    }


def halves_counts(
    spectrum: np.ndarray, curves: Mapping[str, np.ndarray], threshold: Any, width: int
) -> dict[str, np.ndarray]:
    """`threshold` is a number, or an array of shape (thresholds, 1, 1)."""
    whole, first, second = (
        count_components(each, threshold) for each in (spectrum, curves["first"], curves["second"])
    )
    reached = curves["held_out"] >= threshold * (1 - 1e-11)
    return {
        "effdim_extrapolated": np.clip(2 * whole - (first + second) / 2, 0, width),
        "effdim_held_out": np.where(reached.any(-1), reached.argmax(-1) + 1, np.nan),
    }


def _held_out(fitted: Scatter, tested: Scatter, eps: float) -> tuple[np.ndarray, np.ndarray]:
    """One half's spectrum, and each of its components' share of the other half's distance."""
    spectrum, vectors = principal_axes(fitted, eps)
    step = tested.mean - fitted.mean
    about_fitted = tested.matrix + tested.count * step.mT * step
    held = as_numpy((vectors * (about_fitted @ vectors)).sum(-2)) * (spectrum > 0)
    total = as_numpy(about_fitted.diagonal(0, -2, -1).sum(-1))[:, None]
    return spectrum, held / np.where(total > 0, total, np.inf)
