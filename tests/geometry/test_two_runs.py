import numpy as np
import pytest
from scipy import stats

from effdim.geometry.statistics import paired_difference
from effdim.geometry.two_runs import adjusted_difference, unpaired_difference

LAYERS = 10
MIXING = np.linalg.cholesky(0.8 ** np.abs(np.subtract.outer(range(LAYERS), range(LAYERS)))).T


def simulated(rng, kind, planted=0.0):
    def noise(samples):
        return rng.standard_normal((samples, LAYERS)) @ MIXING

    effect = planted * (np.arange(LAYERS) == 4)
    if kind == "paired":
        shared = 200 + 20 * noise(8)
        return paired_difference(shared + noise(8) + effect, shared + noise(8))
    if kind == "unpaired":
        return unpaired_difference(200 + noise(8) + effect, 200 + noise(8))
    if kind == "unequal":
        return unpaired_difference(200 + 1.5 * noise(7) + effect, 200 + noise(12))
    # The covariate differs between the runs, and drives the values.
    a, b = rng.normal(300, 30, 8), rng.normal(330, 30, 8)
    first, second = (x[:, None] * 0.5 + noise(8) for x in (a, b))
    return adjusted_difference(first + effect, second, (a, b), paired=kind == "adjusted and paired")


KINDS = ["paired", "unpaired", "unequal", "adjusted", "adjusted and paired"]


@pytest.mark.parametrize("kind", KINDS)
def test_false_positives_coverage_and_power(kind):
    rng = np.random.default_rng(0)
    null = [simulated(rng, kind) for _ in range(1000)]
    assert 0.015 < np.mean([(each["p_adjusted"] < 0.05).any() for each in null]) <= 0.07
    assert 0.93 < np.mean([(each["low"] < 0) & (each["high"] > 0) for each in null]) < 0.97
    found = np.array([simulated(rng, kind, 7)["p_adjusted"] < 0.05 for _ in range(100)])
    assert found[:, 4].mean() > 0.85


def test_unpaired_equals_scipys_welch_interval_and_exact_permutation_test():
    rng = np.random.default_rng(1)
    a, b = rng.normal(1, 2, (4, 3)), rng.normal(0, 1, (6, 3))
    found, welch = unpaired_difference(a, b), stats.ttest_ind(a, b, equal_var=False)
    np.testing.assert_allclose([found["low"], found["high"]], welch.confidence_interval())
    values = np.vstack([a, b])
    null = stats.permutation_test(
        (np.arange(4), np.arange(4, 10)),
        lambda x, y: np.abs(stats.ttest_ind(values[x], values[y], equal_var=False).statistic).max(),
        n_resamples=np.inf,
    ).null_distribution
    np.testing.assert_allclose(
        found["p_adjusted"], (null[:, None] >= abs(welch.statistic) - 1e-9).mean(0)
    )


def test_the_adjusted_difference_is_that_of_least_squares():
    rng = np.random.default_rng(2)
    covariate, values = rng.normal(size=12), rng.normal(size=(12, 2))
    design = np.column_stack([np.arange(12) < 5, np.ones(12), covariate])
    fitted, squares, *_ = np.linalg.lstsq(design, values)
    half = stats.t.ppf(0.975, 9) * (squares / 9 * np.linalg.inv(design.T @ design)[0, 0]) ** 0.5
    found = adjusted_difference(values[:5], values[5:], (covariate[:5], covariate[5:]), False)
    np.testing.assert_allclose([found["mean"], found["high"]], [fitted[0], fitted[0] + half])


def test_what_cannot_be_known_is_empty():
    rng = np.random.default_rng(3)
    assert np.isnan(unpaired_difference(*rng.normal(size=(2, 3, 2)))["p_adjusted"]).all()
    constant = unpaired_difference(np.array([[1.0, 5]] * 6), np.array([[1.0, 7]] * 6))
    assert np.isnan(constant["low"]).all() and np.isnan(constant["p_adjusted"][0])
    assert constant["p_adjusted"][1] == 2 / 924
    confounded = adjusted_difference(*rng.normal(size=(2, 6, 2)), (np.ones(6), np.zeros(6)), False)
    assert np.isnan(confounded["mean"]).all()
