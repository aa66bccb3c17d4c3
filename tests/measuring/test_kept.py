import shutil

import numpy as np
import pytest
import tiny
from oracle import scaled
from sklearn.decomposition import PCA

import effdim
from effdim import EffdimError
from effdim.corpus.window import Window
from effdim.measuring.quantities.states import chosen_rows

pytestmark = pytest.mark.usefixtures("no_figures")
KEEP = {"keep_states": 40, "keep_components": True}


@pytest.mark.parametrize(("kept", "positions"), [(40, 20), (160, 40)])
def test_kept_rows_are_the_models_states_at_places_that_no_model_decides(
    measure, tmp_path, kept, positions
):
    result = measure(pool=2, keep_states=kept)
    states = tiny.windows(tiny.gpt2(), 4, 64)
    rows = result.rows()
    assert ",".join(rows) == "sample,window,record,position,token,token_id,label"
    assert (len(rows), rows["position"].nunique()) == (kept, positions)
    assert f"We kept {kept} rows" in result.methods()
    windows = 2 * rows["sample"] + rows["window"]
    assert (
        rows["token_id"].tolist()
        == np.take(tiny.prose_ids(), 64 * windows + rows["position"]).tolist()
    )
    assert rows["token"][3] == tiny.tokenizer().decode([rows["token_id"][3]])
    for layer in range(5):
        assert result.states(layer).dtype == np.float32
        np.testing.assert_allclose(
            result.states(layer), states[windows, layer, rows["position"]], atol=1e-4
        )
    other = measure(model=tiny.save(tmp_path, tiny.gpt2(1, n_layer=1)), pool=2, keep_states=kept)
    assert other.rows().equals(rows)
    assert not measure(pool=2, keep_states=kept, seed=1).rows().equals(rows)


def windows_of(lengths):
    return [Window(np.zeros(n, int), np.zeros(n, bool), np.ones(n, bool)) for n in lengths]


def test_with_enough_positions_each_is_kept_in_every_window_as_released():
    rng = np.random.default_rng(3)
    rng.permutation(8)
    positions = np.flatnonzero(rng.permutation(1024) < 32)
    expected = [[window, position] for window in range(8) for position in positions]
    assert chosen_rows(windows_of([1024] * 8), 256, 3, reduced=False).tolist() == expected


@pytest.mark.parametrize(
    ("windows", "length", "wanted"),
    [(100, 32, 100), (96, 1024, 1024), (2000, 40, 999), (3, 64, 64)],
)
def test_many_windows_give_many_positions_each_in_adjacent_windows(windows, length, wanted):
    chosen = chosen_rows(windows_of([length] * windows), wanted, 0, reduced=False)
    places = set(map(tuple, chosen.tolist()))
    assert len(places) == wanted and len(set(chosen[:, 1])) >= 32
    pairs = sum(((window + 1) % windows, position) in places for window, position in places)
    assert pairs >= 20


def test_kept_rows_of_unequal_records_are_a_fair_sample_of_their_tokens():
    windows = windows_of([10, 10, 10, 70] * 100)
    chosen = np.concatenate([chosen_rows(windows, 200, seed, False) for seed in range(40)])
    assert np.mean(chosen[:, 1] >= 10) == pytest.approx(0.6, abs=0.02)


def test_more_than_there_are_keeps_all_in_order_and_a_view_masks_them(measure):
    result = measure(keep_states=10**19)
    assert result.rows()["position"].tolist() == [*range(64)] * 2
    assert result.rows("no_sinks")["position"].tolist() == [*range(1, 64)] * 2
    assert (result.states(1, "no_sinks") == np.delete(result.states(1), [0, 64], 0)).all()


@pytest.mark.parametrize("reduction", ["last", "mean"])
def test_a_records_row_is_masked_and_then_reduced(measure, reduction):
    records = [tiny.prose_ids()[at : at + 9 + at % 3] for at in range(0, 100, 10)]
    result = measure([[], *records], pack=False, rows=reduction, pool=5, keep_states=7)
    assert len(result.rows()) == 7 and result.rows()["position"].isna().all() == (
        reduction == "mean"
    )
    for view, first in [("raw", 0), ("no_sinks", 1)]:
        states = [
            tiny.states(tiny.gpt2(), records[at - 1])[2, first:]
            for at in result.rows(view)["record"]
        ]
        expected = [each[-1] if reduction == "last" else each.mean(0) for each in states]
        np.testing.assert_allclose(result.states(2, view), expected, atol=1e-4)


@pytest.mark.parametrize("view", ["raw", "no_sinks.standardized", "unit_rows"])
def test_components_are_those_of_all_the_real_windows(measure, view):
    result = measure(count=3, views=[view], keep_states=999, keep_components=True)
    rows = scaled(result.states(2).astype(float), view)
    pca, found = PCA().fit(rows), result.components(2)
    np.testing.assert_allclose(found.mean, pca.mean_, atol=1e-6)
    np.testing.assert_allclose(found.variances, pca.explained_variance_, rtol=1e-5)
    np.testing.assert_allclose(found.vectors.T, pca.components_, atol=1e-5)
    top, scores = result.top_tokens(2, 1, count=3), np.sort(pca.transform(rows)[:, 1])[::-1]
    np.testing.assert_allclose(top["score"], [*scores[:3], *scores[-3:]], rtol=1e-4)
    assert top["token"].tolist() == result.rows()["token"][top.index].tolist()


def test_kept_arrays_are_cached_saved_and_read_only_when_asked_for(measure, tmp_path, no_weights):
    cold, other = measure(cache_dir=tmp_path, **KEEP), measure(seed=1, **KEEP)
    no_weights()
    measure(cache_dir=tmp_path, threshold=0.5, **KEEP).save(tmp_path / "run")
    stored = effdim.load(tmp_path / "run")
    stored.save(tmp_path / "run")
    stored.save(tmp_path / "copy")
    for each in (stored, effdim.load(tmp_path / "copy")):
        assert (each.states(3) == cold.states(3)).all() and each.rows().equals(cold.rows())
        assert (
            each.components(3, "no_sinks").vectors == cold.components(3, "no_sinks").vectors
        ).all()
    other.save(tmp_path / "run")
    with pytest.raises(EffdimError, match="now belongs to another run"):
        stored.states(3)
    (tmp_path / "copy/kept.safetensors").unlink()
    with pytest.raises(EffdimError, match="missing or damaged"):
        effdim.load(tmp_path / "copy").save(tmp_path / "copy")
    assert len(effdim.load(tmp_path / "copy").samples)
    with pytest.raises(EffdimError, match="missing or damaged"):
        effdim.load(tmp_path / "copy").rows()


def test_what_was_not_kept_is_refused_by_name(measure):
    with pytest.raises(EffdimError, match=r"keep\.states="):
        measure().states(1)
    with pytest.raises(EffdimError, match=r"keep\.components=true"):
        measure(keep_states=5).top_tokens(1, 0)
    with pytest.raises(EffdimError, match="has layers 0–4"):
        measure(keep_states=5).states(9)


def test_the_size_is_said_first_and_a_full_disk_is_refused(
    command, model_folder, monkeypatch, no_weights
):
    no_weights()
    usage = shutil.disk_usage(".")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=100_000))
    code, output = command(f"model.id={model_folder}", "keep.states=100", "tracking.enabled=false")
    assert code == 1 and "Keeping 0.064 MB" in output and "needs 0.128 MB" in output


def test_the_size_that_is_said_is_at_a_modules_own_width(command, model_folder, tmp_path):
    kept = ("site=module:mlp.act", "keep.states=100", "views=[raw]", "tracking.enabled=false")
    code, output = command(f"model.id={model_folder}", *kept, "hydra.run.dir=run")
    stored = sum(effdim.load(tmp_path / "run").states(layer).nbytes for layer in (1, 2, 3))
    assert code == 0
    assert f"Keeping {stored / 1e6:.3g} MB" in output
