"""A run on some layers equals those layers of a whole run."""

import re

import numpy as np
import pandas as pd
import pytest
import tiny

import effdim
from effdim import EffdimError
from effdim.geometry.views import VIEWS

pytestmark = pytest.mark.filterwarnings("ignore::effdim.errors.EffdimWarning")

KEPT = {"keep_states": 100, "keep_components": True}
SETTINGS = {
    "single windows": {"twonn": True, "loss": True, "shares": True, **KEPT},
    "pooled": {"pool": 2, "halves": True, "shares": True, **KEPT},
    "means": {"pool": 8, "rows": "mean", "halves": True, "twonn": True, **KEPT},
    "normed": {"site": "normed", **KEPT},
    "mlp": {"site": "module:mlp.act", **KEPT},
}


@pytest.fixture(scope="module")
def sunk(tmp_path_factory):
    """Its first position is a sink in the embedding, which the subsets leave out."""
    model = tiny.gpt2(n_layer=4)
    model.transformer.wpe.weight.data[0] *= 100
    return tiny.save(tmp_path_factory.mktemp("sunk"), model)


def assert_same_layers(some, whole, layers):
    expected = whole.samples[whole.samples["layer"].isin(layers)].reset_index(drop=True)
    pd.testing.assert_frame_equal(some.samples, expected, rtol=1e-9)
    pd.testing.assert_frame_equal(some.sinks, whole.sinks)
    places = [whole.layers.numbers.index(layer) for layer in layers]
    for name in ("spectra", "halves"):
        assert some.arrays.get(name, {}).keys() == whole.arrays.get(name, {}).keys()
        for path, values in some.arrays.get(name, {}).items():
            np.testing.assert_allclose(values, whole.arrays.get(name, {})[path][places], rtol=1e-9)
    for view in whole.settings.views:
        for layer in layers:
            np.testing.assert_array_equal(some.states(layer, view), whole.states(layer, view))
            ours = some.components(layer, view)
            np.testing.assert_allclose(ours.vectors, whole.components(layer, view).vectors, 1e-5)


@pytest.mark.usefixtures("no_figures")
@pytest.mark.parametrize("settings", SETTINGS.values(), ids=SETTINGS)
def test_each_layer_has_the_whole_runs_values_in_every_view(measure, sunk, settings, tmp_path):
    whole = measure(model=sunk, views=list(VIEWS), **settings)
    some = measure(model=sunk, views=list(VIEWS), at_layers=["100%", 2], **settings)
    assert len(whole.sinks)
    assert_same_layers(some, whole, [2, 4])
    some.save(tmp_path)
    assert_same_layers(effdim.load(tmp_path), some, [2, 4])
    with pytest.raises(EffdimError, match="layer"):
        some.states(1)


@pytest.mark.parametrize("settings", SETTINGS.values(), ids=SETTINGS)
def test_a_whole_runs_cache_serves_a_subset(measure, sunk, settings, tmp_path, no_weights):
    whole = measure(model=sunk, cache_dir=tmp_path, **settings)
    no_weights()
    some = measure(model=sunk, cache_dir=tmp_path, at_layers=[1, 3], **settings)
    assert_same_layers(some, whole, [1, 3])


@pytest.mark.usefixtures("on_the_cpu")
def test_a_subsets_cache_never_answers_for_other_layers(measure, tmp_path):
    whole = measure(**KEPT)
    for layers in ([1], [2], [1, 2], [0, 4], [0, 1, 2, 3, 4]):
        assert_same_layers(measure(at_layers=layers, cache_dir=tmp_path, **KEPT), whole, layers)


def test_layers_keep_their_numbers_and_depths_in_tables_and_figures(measure, sunk):
    some = measure(model=sunk, at_layers=[0, "50%", 5])
    assert some.profile["layer"].unique().tolist() == [0, 2, 5]
    assert some.profile["layer_name"].unique().tolist() == ["embedding", "block 2", "final norm"]
    assert some.layers.depths[:2].tolist() == [0, 0.5]
    drawn = {x for line in some.plot(view="raw").axes[0].lines for x in line.get_xdata()}
    assert {0, 2} <= drawn
    assert 1 not in drawn


def test_the_projection_has_its_own_layers(measure):
    settings = {"ablation": "project", "layers": [2], "fit_windows": 2, "eval_windows": 2}
    some = measure(at_layers=[1], **settings)
    pd.testing.assert_frame_equal(some.ablation, measure(**settings).ablation)


@pytest.mark.parametrize("layers", [[], [9], [-9], ["150%"], ["half"], [1.5], [True]])
def test_layers_that_do_not_exist_are_refused_before_weights_load(measure, no_weights, layers):
    no_weights()
    with pytest.raises(EffdimError, match="layer"):
        measure(at_layers=layers)


def test_the_layers_that_a_refusal_proposes_fit(measure, sunk, monkeypatch):
    monkeypatch.setattr("effdim.measuring.memory.host_memory", lambda: 50_000)
    with pytest.raises(EffdimError, match="would fit") as refusal:
        measure(model=sunk, pool=4, device="cpu")
    proposed = re.search(r"layers=\[(.*?)\]", str(refusal.value))[1].split(",")
    assert len(measure(model=sunk, pool=4, at_layers=proposed).layers) == len(proposed)


@pytest.mark.usefixtures("on_the_cpu")
def test_fewer_layers_are_solved_at_once_when_memory_is_short(measure, monkeypatch):
    from effdim.geometry import arrays

    workers = []
    pool = arrays.ThreadPoolExecutor
    monkeypatch.setattr(arrays, "ThreadPoolExecutor", lambda n: workers.append(n) or pool(n))
    monkeypatch.setattr("torch.get_num_threads", lambda: 4)
    whole = measure()
    assert set(workers) == {4}
    workers.clear()
    monkeypatch.setattr("effdim.measuring.memory.host_memory", lambda: 150_000)
    pd.testing.assert_frame_equal(measure().samples, whole.samples)
    assert set(workers) == {2}


def test_a_narrow_module_is_not_refused_for_the_models_width(measure, tmp_path, monkeypatch):
    model = tiny.save(tmp_path, tiny.gpt2(n_inner=4))
    monkeypatch.setattr("effdim.measuring.memory.host_memory", lambda: 5_000)
    assert measure(model=model, pool=4, site="module:mlp.act").record.model.width == 4
