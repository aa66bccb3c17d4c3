"""The metrics that follow from a spectrum. Each gives one number a layer, NaN where undefined."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import entr

from effdim.geometry.dimension import count_components

ALPHA_RANKS = np.arange(11, 101)


@dataclass(frozen=True)
class Spectra:
    values: np.ndarray  # (layers, ceiling)
    rows: int
    threshold: float


def shares(values: np.ndarray) -> np.ndarray:
    total = values.sum(-1, keepdims=True)
    return values / np.where(total > 0, total, np.nan)


def effdim(spectra: Spectra) -> np.ndarray:
    return count_components(spectra.values, spectra.threshold)


def effdim_fraction(spectra: Spectra) -> np.ndarray:
    return effdim(spectra) / spectra.values.shape[-1]


def participation_ratio(spectra: Spectra) -> np.ndarray:
    return 1 / (shares(spectra.values) ** 2).sum(-1)


def erank_variance(spectra: Spectra) -> np.ndarray:
    return np.exp(entr(shares(spectra.values)).sum(-1))


def erank_singular(spectra: Spectra) -> np.ndarray:
    return np.exp(entr(shares(np.sqrt(spectra.values))).sum(-1))


def top1_share(spectra: Spectra) -> np.ndarray:
    return shares(spectra.values)[..., 0]


def alpha(spectra: Spectra) -> np.ndarray:
    """Minus the slope of ln share on ln rank, by least squares with weights 1 / rank."""
    if spectra.values.shape[-1] < ALPHA_RANKS[-1]:
        return np.full(spectra.values.shape[:-1], np.nan)
    values = spectra.values[..., ALPHA_RANKS - 1]
    weights = 1 / ALPHA_RANKS
    x = np.log(ALPHA_RANKS) - np.average(np.log(ALPHA_RANKS), weights=weights)
    y = np.log(np.where(values > 0, values, np.nan))
    return -(weights * x * y).sum(-1) / (weights * x * x).sum()


def total_variance(spectra: Spectra) -> np.ndarray:
    return spectra.values.sum(-1) / (spectra.rows - 1)


# In the order of the tables' columns.
METRICS: dict[str, Callable[[Spectra], np.ndarray]] = {
    metric.__name__: metric
    for metric in (
        effdim,
        effdim_fraction,
        participation_ratio,
        erank_variance,
        erank_singular,
        top1_share,
        alpha,
        total_variance,
    )
}
