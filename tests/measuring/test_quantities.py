import numpy as np
import pytest
import torch
from oracle import assert_spectra_close, scaled, svd_spectrum
from sklearn.metrics.pairwise import cosine_similarity

from effdim.corpus.settings import SampleSettings
from effdim.geometry.moments import Moments
from effdim.geometry.sinks import find_sinks
from effdim.geometry.stacks import Stacks
from effdim.geometry.twonn import twonn
from effdim.geometry.views import VIEWS
from effdim.measuring.quantities import cosine, spectrum
from effdim.measuring.quantity import Rows, Task
from effdim.settings import Settings

cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
BACKENDS = [
    pytest.param(np.asarray, id="numpy"),
    pytest.param(torch.tensor, id="torch"),
    pytest.param(lambda x: torch.tensor(x).cuda(), id="cuda", marks=cuda),
]


def windows_of(lengths, width=24, mean=0.0):
    rng = np.random.default_rng(0)
    offset = mean * rng.uniform(0.5, 1, width)
    # Each window has a mean of its own, which a careless merge would lose.
    states = [
        rng.standard_normal((2, n, width)) + rng.standard_normal(width) + offset for n in lengths
    ]
    return [(each, np.isin(np.arange(each.shape[1]), [0, 3])) for each in states]


def fitted(windows, convert=np.asarray, views=VIEWS, rows="all", quantities=(spectrum, cosine)):
    """The quantities' arrays, by view."""
    stacks = Stacks(len(windows[0][0]), size=1 if convert is np.asarray else 9, threads=2)
    settings = Settings(sample=SampleSettings(rows=rows))
    task = Task([None] * len(windows), [VIEWS[name] for name in views], settings, stacks)
    found = {name: {} for name in views}
    for quantity in quantities:
        accumulator = quantity.QUANTITY.accumulator(task)
        for number, (states, sinks) in enumerate(windows):
            norms = np.linalg.norm(states, axis=-1)
            accumulator.update(Rows(convert(states), None, sinks, number, None, norms, None, None))
        for path, array in accumulator.finish().items():
            view, name = path.split("/")
            found[view][name] = array
    return found


@pytest.mark.parametrize("convert", BACKENDS)
@pytest.mark.parametrize("mean", [0, 10_000])
@pytest.mark.parametrize("lengths", [[10], [25], [60], [9, 8], [40, 9, 31, 12, 10] * 4])
def test_pooling_equals_the_svd_of_the_concatenated_rows_in_every_view(lengths, mean, convert):
    windows = windows_of(lengths, mean=mean)
    for name, found in fitted(windows, convert).items():
        masked = name.startswith("no_sinks")
        stack = np.concatenate([x[:, ~sinks] if masked else x for x, sinks in windows], axis=1)
        assert found["rows"] == stack.shape[1]
        expected = np.array([svd_spectrum(scaled(rows, name)) for rows in stack])
        assert_spectra_close(found["values"], expected)
        off_diagonal = ~np.eye(stack.shape[1], dtype=bool)
        cosines = [cosine_similarity(rows)[off_diagonal].mean() for rows in stack]
        np.testing.assert_allclose(found["mean_cosine"], np.nan if "standard" in name else cosines)


@pytest.mark.parametrize("convert", BACKENDS)
@pytest.mark.parametrize("rows", ["last", "mean"])
@pytest.mark.parametrize("pool", [7, 60])
def test_the_order_is_mask_reduce_scale_centre(rows, pool, convert):
    windows = [(x, np.isin(np.arange(9), [0, 8])) for x, _ in windows_of([9] * pool)]
    for name, found in fitted(windows, convert, rows=rows).items():
        kept = [x[0, 1:8] if name.startswith("no_sinks") else x[0] for x, _ in windows]
        reduced = np.array([x[-1] if rows == "last" else x.mean(0) for x in kept])
        assert_spectra_close(found["values"][0], svd_spectrum(scaled(reduced, name)))


@pytest.mark.parametrize("length", [12, 90])
def test_constant_columns_are_harmless_when_standardized(length):
    ((states, sinks),) = windows_of([length])
    padded = np.concatenate([states, np.zeros((2, length, 3)) + np.array([0, 0.1, 1e7])], axis=-1)
    found = fitted([(padded, sinks)])["standardized"]["values"][0]
    expected = svd_spectrum(scaled(states[0], "standardized"))
    assert_spectra_close(found[found > 0], expected)


def test_a_view_is_the_same_to_the_last_digit_alone_or_with_others():
    windows = windows_of([40, 9, 31])
    for name, together in fitted(windows).items():
        alone = fitted(windows, views=[name])[name]
        np.testing.assert_array_equal(alone["values"], together["values"])


def test_rows_are_not_kept_beyond_the_width():
    moments = Moments()
    for _ in range(200):
        moments.update(np.ones((1, 7, 24)))
        assert sum(rows.shape[1] for rows in moments.waiting) <= 24
    assert moments.count == 1400


def test_sinks_are_the_first_the_special_and_the_large_in_any_layer():
    norms = np.ones((3, 10))
    norms[1, 4], norms[2, 6], norms[0, 7] = 3.5, 2.9, 40
    sinks = find_sinks(norms, special=np.arange(10) == 9)
    assert np.flatnonzero(sinks.mask).tolist() == [0, 4, 7, 9]
    assert (sinks.ratio[4], sinks.layer[4]) == (3.5, 1)


@pytest.mark.parametrize("dimension", [2, 5])
def test_twonn_finds_the_dimension_of_a_curved_manifold_despite_repeats(dimension):
    rng = np.random.default_rng(0)
    points = np.sin(rng.uniform(size=(1200, dimension)) @ rng.standard_normal((dimension, 40))) + 50
    repeats = points[:600] * (1 + 1e-8 * rng.standard_normal((600, 40)))
    estimate = twonn(np.concatenate([points, points[:300], repeats]))
    assert estimate == pytest.approx(dimension, rel=0.15)
    assert estimate == twonn(points)
    assert np.isnan(twonn(np.ones((100, 4))))
