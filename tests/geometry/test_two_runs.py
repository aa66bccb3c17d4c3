import tracemalloc
from functools import cache

import numpy as np
import pytest
from scipy import stats

from effdim.geometry import two_runs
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


@pytest.fixture
def few_rearrangements(monkeypatch):
    """A permutation test holds its level with any number of them."""
    monkeypatch.setattr(two_runs, "REARRANGEMENTS", 200)
    monkeypatch.setattr(two_runs, "_orders", cache(two_runs._orders.__wrapped__))


@pytest.mark.usefixtures("few_rearrangements")
@pytest.mark.parametrize("kind", KINDS)
def test_false_positives_coverage_and_power(kind):
    rng = np.random.default_rng(0)
    null = [simulated(rng, kind) for _ in range(1000)]
    assert 0.005 < np.mean([(each["p_adjusted"] < 0.05).any() for each in null]) <= 0.07
    assert 0.93 < np.mean([(each["low"] < 0) & (each["high"] > 0) for each in null]) < 0.97
    found = np.array([simulated(rng, kind, 7)["p_adjusted"] < 0.05 for _ in range(100)])
    assert found[:, 4].mean() > 0.85


def p_values(rng, counts, spreads, layers, adjusted=False, planted=0.0):
    """Of independent layers, which are the hardest for a correction across them."""
    first, second = (rng.normal(200, s, (n, layers)) for n, s in zip(counts, spreads, strict=True))
    first[:, 0] += planted
    if not adjusted:
        return unpaired_difference(first, second)["p_adjusted"]
    a, b = rng.normal(300, 30, counts[0]), rng.normal(330, 30, counts[1])
    found = adjusted_difference(first + a[:, None] / 2, second + b[:, None] / 2, (a, b), False)
    return found["p_adjusted"]


@pytest.mark.slow
@pytest.mark.usefixtures("few_rearrangements")
@pytest.mark.parametrize("spreads", [(1, 1), (4, 1), (1, 4), (2, 1)])
@pytest.mark.parametrize("unequal_counts", [False, True])
@pytest.mark.parametrize("adjusted", [False, True])
def test_the_level_holds_with_unequal_spreads_and_counts(spreads, unequal_counts, adjusted):
    rng = np.random.default_rng(0)
    fewest = two_runs.RELIABLE_SAMPLES_ADJUSTED if adjusted else two_runs.RELIABLE_SAMPLES
    design = ((fewest, 24 if unequal_counts else fewest), spreads, 26, adjusted)
    assert np.mean([(p_values(rng, *design) < 0.05).any() for _ in range(800)]) <= 0.07
    found = [p_values(rng, *design, planted=5 * max(spreads))[0] < 0.05 for _ in range(50)]
    assert np.mean(found) >= 0.8


@pytest.mark.usefixtures("few_rearrangements")
@pytest.mark.parametrize("counts", [(6, 24), (6, 1000)])
def test_the_level_holds_for_counts_that_hardly_vary(counts):
    rng = np.random.default_rng(0)
    runs = ([1.0 + (rng.random((n, 8)) < 0.25) for n in counts] for _ in range(400))
    alarms = [(unpaired_difference(*each)["p_adjusted"] < 0.05).any() for each in runs]
    assert np.mean(alarms) <= 0.07


def test_unpaired_has_scipys_welch_interval_and_the_larger_of_two_p_values():
    rng = np.random.default_rng(1)
    a, b = rng.normal([0, 3, 30], [2, 4, 2], (4, 3)), rng.normal(0, 1, (6, 3))
    found, welch = unpaired_difference(a, b), stats.ttest_ind(a, b, equal_var=False)
    np.testing.assert_allclose([found["low"], found["high"]], welch.confidence_interval())
    values = np.vstack([a, b])
    null = stats.permutation_test(
        (np.arange(4), np.arange(4, 10)),
        lambda x, y: np.abs(stats.ttest_ind(values[x], values[y], equal_var=False).statistic).max(),
        n_resamples=np.inf,
    ).null_distribution
    permuted = (null[:, None] >= abs(welch.statistic) - 1e-9).mean(0)
    freedom = np.min([stats.ttest_ind(a * x**0.5, b, equal_var=False).df for x in (3, 1 / 3)], 0)
    holm = np.minimum(2 * stats.t.sf(abs(welch.statistic), freedom) * [1, 2, 3], 1)
    assert (holm > permuted).any() and (holm < permuted).any()
    np.testing.assert_allclose(found["p_adjusted"], np.maximum(holm, permuted))


def test_holms_correction_never_reverses_an_order():
    corrected = two_runs.holm(np.array([0.04, 0.01, 0.9, 0.011]))
    np.testing.assert_allclose(corrected, [0.08, 0.04, 0.9, 0.04])


def test_the_adjusted_difference_is_that_of_least_squares():
    rng = np.random.default_rng(2)
    covariate, values = rng.normal(size=12), rng.normal(size=(12, 2))
    design = np.column_stack([np.arange(12) < 5, np.ones(12), covariate])
    fitted = np.linalg.lstsq(design, values)[0]
    found = adjusted_difference(values[:5], values[5:], (covariate[:5], covariate[5:]), False)
    weights = np.linalg.pinv(design)[0]
    parts = np.array(
        [
            np.polyfit(covariate[run], values[run], 1, full=True)[1] / free * sum(weights[run] ** 2)
            for run, free in [(slice(5), 3), (slice(5, 12), 5)]
        ]
    )
    freedom = parts.sum(0) ** 2 / (parts[0] ** 2 / 3 + parts[1] ** 2 / 5)
    half = stats.t.ppf(0.975, freedom) * parts.sum(0) ** 0.5
    np.testing.assert_allclose([found["mean"], found["high"]], [fitted[0], fitted[0] + half])


def test_the_adjusted_gap_is_the_intercept_of_scipys_line():
    first, second, a, b = np.random.default_rng(4).normal(size=(4, 9))
    line = stats.linregress(a - b, first - second)
    found = adjusted_difference(first[:, None], second[:, None], (a, b), paired=True)
    half = stats.t.ppf(0.975, 7) * line.intercept_stderr
    np.testing.assert_allclose(
        [*found["mean"], *found["low"]], line.intercept - np.array([0, half])
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("counts", [(2, 2), (2, 100_000), (100_000, 8), (100_000, 100_000)])
def test_any_number_of_samples_takes_little_memory(counts):
    rng = np.random.default_rng(5)
    first, second = (rng.normal(size=(n, 4)) for n in counts)
    first[:, 0] += 50
    covariates = tuple(rng.normal(size=n) for n in counts)
    tracemalloc.start()
    found = [unpaired_difference(first, second)]
    found.append(adjusted_difference(first, second, covariates, paired=False))
    if counts[0] == counts[1]:
        found.append(paired_difference(first, second))
        found.append(adjusted_difference(first, second, covariates, paired=True))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 300e6
    for each in found:
        assert each["mean"][0] == pytest.approx(50, abs=10)
        if min(counts) > 2:
            assert (each["p_adjusted"] < 0.01).tolist() == [True, False, False, False]


def test_what_cannot_be_known_is_empty():
    rng = np.random.default_rng(3)
    assert np.isnan(unpaired_difference(*rng.normal(size=(2, 3, 2)))["p_adjusted"]).all()
    constant = unpaired_difference(np.array([[1.0, 5]] * 6), np.array([[1.0, 7]] * 6))
    assert np.isnan(constant["low"]).all() and np.isnan(constant["p_adjusted"][0])
    assert constant["p_adjusted"][1] == 2 / 924
    confounded = adjusted_difference(*rng.normal(size=(2, 6, 2)), (np.ones(6), np.zeros(6)), False)
    assert np.isnan(confounded["mean"]).all()
