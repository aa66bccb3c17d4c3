"""The difference between two runs' values, (samples, layers) each, corrected across layers.

Unpaired samples must pass two tests. Welch's allows unequal spreads, but assumes bell-shaped
values. Permuting samples allows any shape, such as counts that hardly vary, but assumes equal
spreads. So the larger of their p-values is given.
"""

from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations
from math import comb
from typing import TypeAlias

import numpy as np
from scipy.special import stdtr, stdtrit

from effdim.geometry.statistics import (
    LEVEL,
    MIN_SAMPLES_FOR_P,
    ROUND_OFF,
    Summary,
    flipped_sums,
    max_t,
    paired_gaps,
    summary_of,
)

# The samples a run from which false alarms across layers stay at or under 7%.
RELIABLE_SAMPLES = 6
RELIABLE_SAMPLES_ADJUSTED = 8
REARRANGEMENTS = 4096  # all of them where there are no more, and else a seeded draw
LARGE_RUN = 128  # the means of more samples are bell-shaped, so Welch's test is enough
MOST_PERMUTED = 512  # of a run's samples; against a small run, more would add next to nothing
# Satterthwaite's degrees of freedom are too many just when a small run's variance comes out too
# low. Far in the tail, where a correction for 33 layers reads, that gives 12% false alarms. So
# the test takes the fewest that a variance this many times as large would give.
VARIANCE_DOUBT = 3

Covariates: TypeAlias = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class _RunFit:
    """One run's part in a difference. Arrays span both runs' samples, and are 0 in the other's."""

    members: np.ndarray  # 1 for its samples
    weights: np.ndarray  # the difference is the weighted sum of the values
    basis: list[np.ndarray]  # orthonormal: its mean, and its own slope if there is a covariate

    @property
    def freedom(self) -> int:
        return int(self.members.sum()) - len(self.basis)

    def squared_error(self, values: np.ndarray, orders: np.ndarray) -> np.ndarray:
        """What its scatter adds to the difference's variance, as (orders, layers)."""
        scatter = self.members[orders] @ values**2
        for direction in self.basis:
            scatter -= (direction[orders] @ values) ** 2
        return np.maximum(scatter, 0) / self.freedom * (self.weights**2).sum()


def can_be_tested(first: int, second: int) -> bool:
    """Whether any split of so many samples could reach the level. Equal halves come in pairs."""
    fewer = min(first, second)
    if fewer >= RELIABLE_SAMPLES:
        return True
    return fewer >= 2 and comb(first + second, fewer) * LEVEL > (2 if first == second else 1)


def unpaired_difference(
    first: np.ndarray, second: np.ndarray, covariates: Covariates | None = None
) -> Summary:
    """Welch's interval, of the means or of the values at equal covariates."""
    values = np.concatenate([first, second])
    mean, half, p = np.full((3, values.shape[1]), np.nan)
    fits = _fits(len(first), len(second), covariates)
    if fits is None:
        return summary_of(mean, mean, mean, p)
    residuals = _without_common_line(values, covariates)
    if covariates is None:
        mean = paired_gaps(first.mean(0), second.mean(0))
    else:
        mean = (fits[0].weights + fits[1].weights) @ residuals
    if min(fit.freedom for fit in fits) < 1:
        return summary_of(mean, half, half, p)

    parts = [fit.squared_error(residuals, np.arange(len(values))) for fit in fits]
    variance = parts[0] + parts[1]
    variance = np.where(variance**0.5 > _noise(values), variance, np.nan)
    half = stdtrit(_freedom(fits, parts[0] / variance), 1 - LEVEL / 2) * variance**0.5
    testable = residuals.std(0) > _noise(values)
    if can_be_tested(len(first), len(second)) and testable.any():
        freedom = _cautious_freedom(fits, parts[0] / variance)
        # Runs that differ and do not vary have no variance. Permuting alone then decides.
        pointwise = np.nan_to_num(2 * stdtr(freedom, -abs(mean) / variance**0.5), nan=0.0)
        p[testable] = holm(pointwise[testable])
        if min(len(first), len(second)) <= LARGE_RUN or np.isnan(variance[testable]).any():
            permuted = _permutation_p(first[:, testable], second[:, testable], covariates)
            p[testable] = np.maximum(p[testable], permuted)
    return summary_of(mean, mean - half, mean + half, p)


def adjusted_difference(
    first: np.ndarray, second: np.ndarray, covariates: Covariates, paired: bool
) -> Summary:
    """At equal values of a covariate, by least squares."""
    if paired:
        return _adjusted_gap(paired_gaps(first, second), covariates[0] - covariates[1])
    return unpaired_difference(first, second, covariates)


def holm(p: np.ndarray) -> np.ndarray:
    """Holm's correction of p-values for their number."""
    order = np.argsort(p)
    corrected = np.empty_like(p)
    corrected[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1))
    return np.minimum(corrected, 1)


def _fits(first: int, second: int, covariates: Covariates | None) -> list[_RunFit] | None:
    """None if the covariate only says which run a sample is from."""
    in_first = np.repeat([1.0, 0.0], [first, second])
    weights = np.repeat([1 / first, -1 / second], [first, second])
    centred = np.zeros(first + second)
    if covariates is not None:
        centred = np.concatenate([_centred(each) for each in covariates])
        if not centred.any():
            return None
        weights -= (covariates[0].mean() - covariates[1].mean()) * centred / (centred @ centred)
    fits = []
    for members in (in_first, 1 - in_first):
        directions = (members, members * centred)
        basis = [each / np.linalg.norm(each) for each in directions if each.any()]
        fits.append(_RunFit(members, members * weights, basis))
    return fits


def _without_common_line(values: np.ndarray, covariates: Covariates | None) -> np.ndarray:
    """What is exchangeable if the runs do not differ (Freedman and Lane)."""
    residuals = values - values.mean(0)
    if covariates is not None:
        centred = _centred(np.concatenate(covariates))
        residuals -= np.outer(centred, centred @ residuals) / (centred @ centred)
    return residuals


def _freedom(fits: list[_RunFit], share: np.ndarray) -> np.ndarray:
    """Satterthwaite's, from the first run's share of the difference's variance."""
    return 1 / (share**2 / fits[0].freedom + (1 - share) ** 2 / fits[1].freedom)


def _cautious_freedom(fits: list[_RunFit], share: np.ndarray) -> np.ndarray:
    shares = [share / (share + (1 - share) * by) for by in (VARIANCE_DOUBT, 1 / VARIANCE_DOUBT)]
    return np.minimum(_freedom(fits, shares[0]), _freedom(fits, shares[1]))


def _permutation_p(
    first: np.ndarray, second: np.ndarray, covariates: Covariates | None
) -> np.ndarray:
    """Max-T over Welch's statistic, with whole samples permuted."""
    first = _thinned(first)
    second = _thinned(second)
    if covariates is not None:
        covariates = _thinned(covariates[0]), _thinned(covariates[1])
    fits = _fits(len(first), len(second), covariates)
    if fits is None:
        return np.zeros(first.shape[1])
    residuals = _without_common_line(np.concatenate([first, second]), covariates)
    spread = residuals.std(0)
    residuals /= np.where(spread > 0, spread, 1)
    # Rearranging the weights is the same as rearranging the samples, and serves all layers.
    orders = _orders(len(first), len(second), splits_suffice=covariates is None)
    differences = (fits[0].weights + fits[1].weights)[orders] @ residuals
    variances = fits[0].squared_error(residuals, orders) + fits[1].squared_error(residuals, orders)
    return max_t(differences / np.maximum(variances, 1e-12) ** 0.5)


@lru_cache(maxsize=8)
def _orders(first: int, second: int, splits_suffice: bool) -> np.ndarray:
    """The place that each sample takes in each rearrangement, the true one first."""
    count = first + second
    if splits_suffice and comb(count, first) <= REARRANGEMENTS:
        splits = [
            [*chosen, *(each for each in range(count) if each not in chosen)]
            for chosen in combinations(range(count), first)
        ]
        return np.argsort(splits, axis=1)
    orders = np.tile(np.arange(count), (REARRANGEMENTS, 1))
    orders[1:] = np.random.default_rng(0).permuted(orders[1:], axis=1)
    return orders


def _adjusted_gap(gaps: np.ndarray, covariate: np.ndarray) -> Summary:
    """The gap where the covariate's is 0, tested by flipping residuals (Freedman and Lane)."""
    count = len(gaps)
    mean, half, p = np.full((3, gaps.shape[1]), np.nan)
    if not _centred(covariate).any():  # it cannot be told from the gap itself
        return summary_of(mean, mean, mean, p)
    basis, triangle = np.linalg.qr(np.column_stack([covariate, np.ones(count)]))
    slope, intercept = basis.T
    residuals = gaps - np.outer(slope, slope @ gaps)
    along = intercept @ residuals
    squares = (residuals**2).sum(0)
    mean = along / triangle[-1, -1]
    if count > 2:
        spread = (np.maximum(squares - along**2, 0) / (count - 2)) ** 0.5
        spread = np.where(spread > _noise(gaps), spread, np.nan)
        half = stdtrit(count - 2, 1 - LEVEL / 2) * spread / abs(triangle[-1, -1])
    testable = (squares / count) ** 0.5 > _noise(gaps)
    if count >= MIN_SAMPLES_FOR_P and testable.any():
        scaled = residuals[:, testable] / squares[testable] ** 0.5
        effects = flipped_sums(intercept[:, None] * scaled)
        unexplained = 1 - effects**2 - flipped_sums(slope[:, None] * scaled) ** 2
        p[testable] = max_t(effects / np.maximum(unexplained, 1e-12) ** 0.5)
    return summary_of(mean, mean - half, mean + half, p)


def _centred(covariate: np.ndarray) -> np.ndarray:
    """All 0 if it varies only by round-off."""
    centred = covariate - covariate.mean()
    return centred if centred.std() > _noise(covariate) else np.zeros(len(covariate))


def _thinned(samples: np.ndarray) -> np.ndarray:
    if len(samples) <= MOST_PERMUTED:
        return samples
    return samples[np.random.default_rng(0).choice(len(samples), MOST_PERMUTED, replace=False)]


def _noise(values: np.ndarray) -> np.ndarray:
    return ROUND_OFF * np.abs(values).max(0)
