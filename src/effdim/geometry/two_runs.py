"""The difference between two runs' values, (samples, layers) each, corrected across layers."""

from functools import cache
from itertools import combinations
from math import comb

import numpy as np
from scipy.special import stdtrit

from effdim.geometry.statistics import (
    LEVEL,
    MIN_SAMPLES_FOR_P,
    ROUND_OFF,
    Summary,
    max_t,
    paired_gaps,
    sign_flips,
    summary_of,
)

REARRANGEMENTS = 4096  # all of them where there are no more, and else a seeded draw


def can_be_tested(first: int, second: int) -> bool:
    """Whether any split of so many samples could reach the level. Equal halves come in pairs."""
    return min(first, second) >= 2 and comb(first + second, first) * LEVEL > (
        2 if first == second else 1
    )


def unpaired_difference(first: np.ndarray, second: np.ndarray) -> Summary:
    """Welch's interval, and max-T over his statistic with whole samples permuted."""
    a, b, values = len(first), len(second), np.concatenate([first, second])
    mean = paired_gaps(first.mean(0), second.mean(0))
    half, p = np.full((2, values.shape[1]), np.nan)
    if min(a, b) >= 2:
        errors = first.var(0, ddof=1) / a, second.var(0, ddof=1) / b
        total = np.where(sum(errors) ** 0.5 > _noise(values), sum(errors), np.nan)
        freedom = total**2 / (errors[0] ** 2 / (a - 1) + errors[1] ** 2 / (b - 1))
        half = stdtrit(freedom, 1 - LEVEL / 2) * total**0.5
    testable = values.std(0) > _noise(values)
    if can_be_tested(a, b) and testable.any():
        scaled = (values - values.mean(0))[:, testable] / values.std(0)[testable]
        sums, squares = _splits(a, b) @ scaled, _splits(a, b) @ scaled**2
        # Over both groups, the scaled values sum to 0 and their squares to a + b.
        errors = (
            (squares - sums**2 / a) / (a * (a - 1)),
            (a + b - squares - sums**2 / b) / (b * (b - 1)),
        )
        p[testable] = max_t(sums / np.maximum(sum(errors), 1e-12) ** 0.5)
    return summary_of(mean, mean - half, mean + half, p)


def adjusted_difference(
    first: np.ndarray, second: np.ndarray, covariates: tuple[np.ndarray, np.ndarray], paired: bool
) -> Summary:
    """At equal values of a covariate, by least squares. The test is Freedman and Lane's."""
    a, b = len(first), len(second)
    if paired:
        values, effect = paired_gaps(first, second), np.ones(a)
        nuisance = (covariates[0] - covariates[1])[:, None]
    else:
        values, effect = np.concatenate([first, second]), np.repeat([1.0, 0.0], [a, b])
        nuisance = np.column_stack([np.ones(a + b), np.concatenate(covariates)])
    mean, half, p = np.full((3, values.shape[1]), np.nan)
    design = np.column_stack([nuisance, effect])
    freedom = len(values) - design.shape[1]
    if np.linalg.matrix_rank(design) < design.shape[1]:  # the covariate says which run it is
        return summary_of(mean, mean, mean, p)
    basis, triangle = np.linalg.qr(design)
    residuals = values - basis[:, :-1] @ (basis[:, :-1].T @ values)
    along, squares = basis[:, -1] @ residuals, (residuals**2).sum(0)
    mean = along / triangle[-1, -1]
    if freedom:
        spread = (np.maximum(squares - along**2, 0) / freedom) ** 0.5
        spread = np.where(spread > _noise(values), spread, np.nan)
        half = stdtrit(freedom, 1 - LEVEL / 2) * spread / abs(triangle[-1, -1])
    testable = (squares / len(values)) ** 0.5 > _noise(values)
    if (a >= MIN_SAMPLES_FOR_P if paired else can_be_tested(a, b)) and testable.any():
        # Rearranging the basis is the same as rearranging the residuals, and is done only once.
        moved = sign_flips(a)[..., None] * basis if paired else basis[_permutations(a + b)]
        fitted = moved.mT @ residuals[:, testable]
        left = squares[testable] - (fitted**2).sum(1)
        p[testable] = max_t(fitted[:, -1] / np.maximum(left, 1e-12 * squares[testable]) ** 0.5)
    return summary_of(mean, mean - half, mean + half, p)


def _noise(values: np.ndarray) -> np.ndarray:
    return ROUND_OFF * np.abs(values).max(0)


@cache
def _splits(a: int, b: int) -> np.ndarray:
    """Masks of the samples that count as the first run's, the true one first."""
    if comb(a + b, a) > REARRANGEMENTS:
        return (_permutations(a + b) < a).astype(np.float64)
    masks = np.zeros((comb(a + b, a), a + b))
    np.put_along_axis(masks, np.array(list(combinations(range(a + b), a))), 1, axis=1)
    return masks


@cache
def _permutations(count: int) -> np.ndarray:
    orders = np.tile(np.arange(count), (REARRANGEMENTS, 1))
    orders[1:] = np.random.default_rng(0).permuted(orders[1:], axis=1)
    return orders
