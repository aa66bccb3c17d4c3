import shutil

import numpy as np
import pytest
import tiny
from oracle import scaled
from sklearn.decomposition import PCA

import effdim
from effdim import EffdimError

pytestmark = pytest.mark.usefixtures("no_figures")
KEEP = {"keep_states": 40, "keep_components": True}


def test_kept_rows_are_the_models_states_at_the_same_places_in_every_window(measure, tmp_path):
    result, states = measure(pool=2, keep_states=40), tiny.windows(tiny.gpt2(), 4, 64)
    rows = result.rows()
    assert ",".join(rows) == "sample,window,record,position,token,token_id,label"
    assert len(rows) == 40
    windows = 2 * rows["sample"] + rows["window"]
    assert len({tuple(each) for _, each in rows.groupby(windows)["position"]}) == 1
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
    other = measure(model=tiny.save(tmp_path, tiny.gpt2(1, n_layer=1)), pool=2, keep_states=40)
    assert other.rows().equals(rows) and not measure(pool=2, keep_states=40, seed=1).rows().equals(
        rows
    )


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
