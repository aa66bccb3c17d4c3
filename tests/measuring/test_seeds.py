import numpy as np
import pytest

pytestmark = pytest.mark.filterwarnings("ignore::effdim.errors.EffdimWarning")


def test_another_seed_keeps_other_rows_though_the_cache_is_warm(measure, tmp_path):
    options = {"keep_states": 8, "control": "none"}
    first = measure(cache_dir=tmp_path, **options)
    warm = measure(cache_dir=tmp_path, seed=1, **options)
    assert not warm.rows().equals(first.rows())
    np.testing.assert_array_equal(warm.states(1), measure(seed=1, **options).states(1))


def test_another_seed_draws_other_subspaces_though_the_cache_is_warm(measure, tmp_path):
    options = {"ablation": "project", "layers": [1], "length": 16, "control": "none"}
    first = measure(cache_dir=tmp_path, **options)
    warm = measure(cache_dir=tmp_path, seed=1, **options)
    assert not warm.ablation.equals(first.ablation)
    assert warm.ablation.equals(measure(seed=1, **options).ablation)
