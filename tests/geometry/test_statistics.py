import numpy as np
import pytest
from scipy import stats

from effdim.geometry.statistics import adjusted_p, interval, summarise

LAYERS = 12
TRIALS = 1500


def correlated(rng, samples):
    distance = np.abs(np.subtract.outer(np.arange(LAYERS), np.arange(LAYERS)))
    return rng.standard_normal((samples, LAYERS)) @ np.linalg.cholesky(0.8**distance).T


def null_gap(rng, samples, awkward=False):
    shared = 200 + 20 * correlated(rng, samples)
    real, control = (shared + 4 * correlated(rng, samples) for _ in range(2))
    if awkward:
        control[:, 0] = real[:, 0]
        control[:, 1] = real[:, 1] * (1 - 1e-15)  # round-off that always leans one way
        control[:, 2:5] = real[:, 2:5] + rng.choice([-1, 0, 1], (samples, 3), p=[0.1, 0.8, 0.1])
    return summarise({"real": real, "control": control})["gap"]


@pytest.mark.parametrize("samples", [8, 32])
@pytest.mark.parametrize("awkward", [False, True])
def test_false_positives_and_coverage_without_a_true_gap(samples, awkward):
    rng = np.random.default_rng(0)
    gaps = [null_gap(rng, samples, awkward) for _ in range(TRIALS)]
    false_positives = np.mean([(gap["p_adjusted"] < 0.05).any() for gap in gaps])
    low, high = (np.array([gap[end] for gap in gaps]) for end in ("low", "high"))
    assert 0.02 < false_positives <= 0.07
    assert 0.93 <= ((low <= 0) & (high >= 0))[~np.isnan(low)].mean() <= 0.975


@pytest.mark.parametrize("samples", [8, 32])
def test_a_planted_gap_is_found_where_it_is(samples):
    rng, planted = np.random.default_rng(1), 2.5 * (np.arange(LAYERS) == 7)
    found = np.array([adjusted_p(correlated(rng, samples) + planted) < 0.05 for _ in range(400)])
    assert found[:, 7].mean() > 0.9 and np.delete(found, 7, 1).any(1).mean() <= 0.07


def test_samples_that_are_flipped_in_groups_keep_the_level_and_the_power(monkeypatch):
    monkeypatch.setattr("effdim.geometry.statistics.MAX_FLIPPED_GROUPS", 11)
    rng, planted = np.random.default_rng(4), 0.5 * (np.arange(LAYERS) == 7)
    null = [(adjusted_p(correlated(rng, 150)) < 0.05).any() for _ in range(TRIALS)]
    assert 0.03 < np.mean(null) <= 0.07
    assert np.mean([adjusted_p(correlated(rng, 150) + planted)[7] < 0.05 for _ in range(100)]) > 0.9


def test_p_values_equal_scipys_exact_max_t_test():
    gaps = correlated(np.random.default_rng(2), 7) + 0.5
    observed = np.abs(stats.ttest_1samp(gaps, 0).statistic)
    null = stats.permutation_test(
        (np.ones(7),),
        lambda signs: np.abs(stats.ttest_1samp(gaps * signs[:, None], 0).statistic).max(),
        permutation_type="samples",
        n_resamples=np.inf,
    ).null_distribution
    np.testing.assert_allclose(adjusted_p(gaps), (null[:, None] >= observed - 1e-9).mean(0))


def test_the_interval_is_students():
    values = correlated(np.random.default_rng(3), 5)
    np.testing.assert_allclose(
        interval(values)[1:], stats.ttest_1samp(values, 0).confidence_interval()
    )


def test_what_cannot_be_estimated_is_empty():
    assert np.isnan(interval(np.ones((1, 2)))[1]).all()
    assert np.isnan(interval(np.full((8, 2), 0.1))[1]).all()
    assert np.isnan(adjusted_p(np.ones((5, 2)))).all()
    np.testing.assert_array_equal(
        adjusted_p(np.array([[0, 1, np.nan]] * 6)), [np.nan, 1 / 32, np.nan]
    )
