import json
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import tiny
from oracle import svd_count
from scipy.linalg import subspace_angles
from sklearn.decomposition import PCA

import effdim
from effdim import EffdimError
from effdim.runs import kept

KEEP = {"count": 6, "keep_states": 999, "keep_components": True}


@pytest.fixture(scope="module")
def deeper(tmp_path_factory):
    return tiny.save(tmp_path_factory.mktemp("deeper"), tiny.gpt2(1, n_layer=6))


def oracle_cka(x, y):
    """Song et al.'s unbiased HSIC, as their paper writes it."""

    def hsic(x, y):
        k, m, n = x @ x.T, y @ y.T, len(x)
        np.fill_diagonal(k, 0)
        np.fill_diagonal(m, 0)
        return (
            np.trace(k @ m) + k.sum() * m.sum() / ((n - 1) * (n - 2)) - 2 * (k @ m).sum() / (n - 2)
        )

    x, y = x.astype(float), y.astype(float)
    return hsic(x, y) / (hsic(x, x) * hsic(y, y)) ** 0.5


def real(result, layer, metric="top1_share"):
    rows = result.samples.query(f"condition == 'real' and view == 'raw' and layer == {layer}")
    return rows[metric].to_numpy()


def test_the_same_tokens_are_paired_and_layers_match_by_depth(measure, deeper):
    a, b = measure(count=6), measure(model=deeper, count=6)
    both = effdim.compare(a, b)
    assert both.paired and both.similarity is None and both.overlap is None
    assert (
        ",".join(both.difference) == "view,layer,layer_name,metric,mean,low,high,p_adjusted,layer_b"
    )
    rows = both.difference.query("view == 'raw' and metric == 'top1_share'")
    assert rows["layer_b"].tolist() == [0, 2, 4, 6, 7]
    gaps = real(a, 2) - real(b, 4)
    assert rows["high"].iloc[2] == pytest.approx(
        gaps.mean() + 2.5706 * gaps.std(ddof=1) / 6**0.5, rel=1e-3
    )


def test_other_texts_are_unpaired_and_can_be_adjusted(measure):
    a, b = measure(count=12), measure(source="bundled:code", count=12)
    with pytest.warns(UserWarning, match="differ in distinct tokens"):
        assert not effdim.compare(a, b).paired
    with pytest.warns(UserWarning, match="hardly overlap"):
        rows = effdim.compare(a, b, adjust="distinct_tokens").difference
    covariate = np.hstack([real(each, 1, "distinct_tokens") for each in (a, b)])
    design = np.column_stack([np.arange(24) < 12, np.ones(24), covariate])
    expected = np.linalg.lstsq(design, np.hstack([real(a, 1), real(b, 1)]))[0][0]
    assert rows.query("view == 'raw' and metric == 'top1_share'")["mean"].iloc[1] == pytest.approx(
        expected
    )
    assert not effdim.compare(a, measure(count=12, offset=5000), adjust="distinct_tokens").warnings


def test_runs_that_are_hard_to_compare(measure):
    a = measure(count=6)
    for settings, message in [
        ({"length": 63}, "window length"),
        ({"views": ["raw"]}, "no_sinks, which is left out"),
    ]:
        with pytest.warns(UserWarning, match=message):
            effdim.compare(a, measure(count=6, **settings))
    with pytest.warns(UserWarning, match="sample.pool|distinct tokens") as said:
        effdim.compare(a, measure(count=6, pool=2))
    assert "sample.pool (1 and 2)" in " ".join(str(each.message) for each in said)
    with pytest.warns(UserWarning, match="both are counted at a's"):
        assert not effdim.compare(a, measure(count=6, threshold=0.5)).difference["mean"].any()
    with pytest.raises(EffdimError, match="no view in common"):
        effdim.compare(a, measure(views=["unit_rows"]))
    with pytest.raises(EffdimError, match="adjust must be"):
        effdim.compare(a, a, adjust="length")


@pytest.mark.parametrize("limit", [10**9, 20_000])
def test_cka_and_its_floor_equal_the_oracle(measure, deeper, monkeypatch, limit):
    monkeypatch.setattr("effdim.geometry.similarity.TILE_VALUES", limit)
    a, b = measure(**KEEP), measure(model=deeper, **KEEP)
    table = effdim.compare(a, b).similarity.set_index(["view", "layer_a", "layer_b"])
    assert list(table) == ["cka", "cka_floor"] and len(table) == 2 * 5 * 8
    for view, length in [("raw", 64), ("no_sinks", 63)]:
        x, y = a.states(2, view), b.states(5, view)
        expected = [oracle_cka(x, y), oracle_cka(x, np.roll(y, length, 0))]
        assert table.loc[view, 2, 5].tolist() == pytest.approx(expected)
    assert effdim.compare(a, a).similarity.query("layer_a == layer_b")[
        "cka"
    ].tolist() == pytest.approx([1] * 10)


def states_run(seed, samples, rows, keep, layers=1):
    rng = np.random.default_rng(seed)
    states = {f"h{n}": rng.standard_normal((samples, rows, 8)) for n in range(layers)}
    return effdim.from_states(states, inputs="x", keep_states=keep)


def test_a_layer_is_read_once_for_cka_and_once_for_its_floor(monkeypatch):
    a, b = (states_run(seed, 6, 20, 120, layers=5) for seed in (0, 1))
    reads = Mock(wraps=kept.states)
    monkeypatch.setattr(kept, "states", reads)
    monkeypatch.setattr("effdim.geometry.similarity.TILE_VALUES", 2000)
    assert effdim.compare(a, b).similarity["cka_floor"].notna().all()
    assert reads.call_count == 2 * (5 + 5)


@pytest.mark.filterwarnings("ignore:There are too few samples")
@pytest.mark.parametrize(
    ("samples", "keep", "cause"), [(6, 12, "Raise keep.states"), (1, 50, "needs 2 windows")]
)
def test_the_floor_is_empty_where_too_few_rows_support_it(samples, keep, cause):
    both = effdim.compare(*(states_run(seed, samples, 50, keep) for seed in (0, 1)))
    assert both.similarity["cka"].notna().all() and both.similarity["cka_floor"].isna().all()
    assert cause in both.notes[0]


def test_shared_sinks_and_positions_are_not_taken_for_similarity():
    def unrelated(seed):
        rng = np.random.default_rng(seed)
        by_position = np.sin(np.outer(np.arange(50), [0.05, 0.1, 0.2])) @ rng.standard_normal(
            (3, 40)
        )
        states = rng.standard_normal((8, 50, 40)) + by_position
        states[:, 0] = 60 * rng.standard_normal(40)
        return effdim.from_states(
            {"h": states}, inputs="x", views=["raw", "no_sinks"], keep_states=400
        )

    with pytest.warns(UserWarning, match="In raw, sinks decide the CKA of layer 'h'"):
        raw, masked = effdim.compare(unrelated(0), unrelated(1)).similarity.itertuples()
    assert (
        raw.cka > 0.99
        and masked.cka > 0.5
        and masked.cka == pytest.approx(masked.cka_floor, abs=0.01)
    )


def test_overlap_equals_the_principal_angles(measure, deeper):
    a, b = (measure(offset=offset, threshold=0.7, **KEEP) for offset in (0, 5000))
    with pytest.warns(UserWarning, match="There is no CKA"):
        both = effdim.compare(a, b)
    x, y = (each.states(2, "no_sinks").astype(float) for each in (a, b))
    k = min(svd_count(x, 0.7), svd_count(y, 0.7))

    def overlap(*rows):
        return np.mean(
            np.cos(subspace_angles(*(PCA(k).fit(each).components_.T for each in rows))) ** 2
        )

    within = (overlap(*np.split(x, 2)) + overlap(*np.split(y, 2))) / 2
    found = both.overlap.set_index(["view", "layer"]).loc["no_sinks", 2]
    assert found.to_dict() == pytest.approx(
        {"k": k, "overlap": overlap(x, y), "chance": k / 32, "within": within}, rel=1e-5
    )
    assert "shared coordinates" in both.notes[0]
    assert effdim.compare(a, measure(model=deeper, threshold=0.7, **KEEP)).overlap is None


def test_records_match_across_tokenizers(measure):
    from transformers import ByT5Tokenizer

    records = [tiny.PROSE[at : at + 40] for at in range(0, 2400, 40)]
    options = {
        "pack": False,
        "rows": "mean",
        "pool": 10,
        "count": 6,
        "keep_states": 30,
        "draw": "random",
    }
    a, b = measure(records, **options), measure(records, tokenizer=ByT5Tokenizer(), **options)
    with pytest.warns(UserWarning, match="distinct tokens"):
        both = effdim.compare(a, b)
    assert both.paired and a.rows()["record"].equals(b.rows()["record"])
    assert both.similarity["cka"][0] == pytest.approx(oracle_cka(a.states(0), b.states(0)))


def test_stored_runs_are_compared_and_saved_without_torch(measure, tmp_path, no_figures):
    measure(**KEEP).save(tmp_path / "a")
    measure(model=tiny.gpt2(1), tokenizer=tiny.tokenizer(), **KEEP).save(tmp_path / "b")
    script = (
        "import sys, effdim; effdim.compare('a', 'b').save('both'); effdim.collect('.'); "
        "assert not {'torch', 'transformers'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    expected = effdim.compare(tmp_path / "a", tmp_path / "b")
    for name in ("difference", "similarity", "overlap"):
        pd.testing.assert_frame_equal(
            pd.read_csv(tmp_path / f"both/{name}.csv"), getattr(expected, name)
        )
    assert json.loads((tmp_path / "both/comparison.json").read_text())["paired"] is True
    assert (tmp_path / "both/comparison.png").exists()


def test_collect_gives_settings_as_columns_and_one_name_to_one_file(
    measure, tmp_path, monkeypatch, no_figures
):
    monkeypatch.chdir(tmp_path)
    Path("book.txt").write_text(tiny.PROSE)
    Path("link.txt").symlink_to("book.txt")
    sources = {100: "book.txt", 20: tmp_path / "link.txt", 3: "bundled:code"}
    for step, source in sources.items():
        (result := measure(source=source, step=step)).save(f"runs/step-{step}")
    table = effdim.collect("runs", "samples")
    runs = table.drop_duplicates("run")
    assert runs["model.step"].tolist() == [3, 20, 100] and runs["dataset"].tolist() == [
        "code",
        "link.txt",
        "link.txt",
    ]
    assert table.query("run == 1")[list(result.samples)].equals(result.samples)
    Path("runs/step-20/profile.csv").write_text("")
    with pytest.warns(UserWarning, match="step-20 is left out"):
        assert effdim.collect(["runs", "runs/step-3"])["run"].nunique() == 2
    with pytest.raises(EffdimError, match="has the table 'ablation'"):
        effdim.collect("runs/step-3", "ablation")


def test_the_same_tokens_in_other_windows_have_no_cka(measure):
    a, b = measure(length=32, count=6, pool=2, keep_states=99), measure(count=6, keep_states=99)
    assert a.record.text.token_ids_sha256 == b.record.text.token_ids_sha256
    with pytest.warns(UserWarning, match="There is no CKA|differ in"):
        assert effdim.compare(a, b).similarity is None


@pytest.mark.parametrize(
    ("blocks", "pairs"),
    [
        ((4, 2), [(0, 0), (2, 1), (4, 2), (5, 3)]),
        ((3, 5), [(0, 0), (1, 2), (2, 3), (3, 5), (4, 6)]),
    ],
)
def test_unequal_depths_meet_alike_in_either_order(measure, tmp_path, blocks, pairs):
    a, b = (
        measure(model=tiny.save(tmp_path / str(n), tiny.gpt2(n_layer=n)), count=6) for n in blocks
    )
    one = effdim.compare(a, b).difference.query("metric == 'effdim' and view == 'raw'")
    other = effdim.compare(b, a).difference.query("metric == 'effdim' and view == 'raw'")
    assert list(zip(one["layer"], one["layer_b"], strict=True)) == pairs
    assert list(zip(other["layer_b"], other["layer"], strict=True)) == pairs
    assert one["mean"].tolist() == (-other["mean"]).tolist()
