"""metrics.shares, against a plain group-by in float64, and on planted shares."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import tiny
from oracle import scaled
from pages import page_data

import effdim
from effdim.corpus.window import Window
from effdim.geometry.arrays import Stacks
from effdim.geometry.views import VIEWS
from effdim.measuring import grouping
from effdim.measuring.quantities import shares
from effdim.measuring.quantity import Rows, Setup

FACTORS = ["token", "position", "window", "label"]
COLUMNS = [f"share_{factor}" for factor in FACTORS]
RECORDS = [tiny.PROSE[at * 90 :][: 30 + 7 * (at % 9)] for at in range(12)]
LABELS = list("abcabcaabbcc")
LABELLED = {"label": LABELS, "pack": False, "min_tokens": 1, "count": 1, "control": "none"}


def plain_share(rows, groups):
    table = pd.DataFrame(np.asarray(rows, np.float64))
    grouped = table.groupby(np.asarray(groups), dropna=False)
    if not 1 < grouped.ngroups < len(table):
        return np.nan
    within = ((table - grouped.transform("mean")) ** 2).to_numpy().sum()
    total = ((table - table.mean()) ** 2).to_numpy().sum()
    return 1 - (within / (len(table) - grouped.ngroups)) / (total / (len(table) - 1))


def label_share(rows, labels, windows):
    """Henderson's method I, from the traces of its projections."""

    def projection(groups):
        members = pd.get_dummies(np.asarray(groups)).to_numpy(float)
        return members @ np.linalg.pinv(members), members @ members.T

    if labels.isna().any() or not 1 < labels.nunique() < windows.nunique():
        return np.nan
    rows = np.asarray(rows, np.float64)
    by_label, _ = projection(labels)
    by_window, same_window = projection(windows)
    forms = [by_label - 1 / len(rows), by_window - by_label, np.eye(len(rows)) - by_window]
    squares = np.array([np.trace(rows.T @ form @ rows) for form in forms])
    expected = np.array([[np.trace(form @ same_window), np.trace(form)] for form in forms])
    variances = np.linalg.lstsq(expected[1:], squares[1:], rcond=1e-9)[0]
    return (squares[0] - expected[0] @ variances) / squares.sum()


def check_against_kept_rows(result):
    for (view, layer), found in result.samples.groupby(["view", "layer"]):
        rows = scaled(result.states(layer, view).astype(np.float64), view)
        origins = result.rows(view).rename(columns={"token": "text", "token_id": "token"})
        expected = [plain_share(rows, origins[factor]) for factor in FACTORS[:3]]
        expected.append(label_share(rows, origins["label"], origins["window"]))
        # Kept means are rounded to float32.
        tolerance = 1e-6 if result.settings.sample.rows == "mean" else 1e-10
        np.testing.assert_allclose(found[COLUMNS].iloc[0], expected, rtol=0, atol=tolerance)


def notes_of(result):
    return "\n".join(note.text for note in result.remarks if note.kind == "shares")


@pytest.mark.parametrize("held_bytes", [3000, 2**28])
def test_every_view_equals_a_group_by_in_memory_and_on_disk(measure, monkeypatch, held_bytes):
    monkeypatch.setattr(grouping, "HELD_BYTES", held_bytes)
    result = measure(RECORDS, shares=True, pool=12, views=list(VIEWS), keep_states=999, **LABELLED)
    assert result.samples[COLUMNS].notna().all(axis=None)
    assert result.samples.groupby("view")["rows"].first().nunique() == 2  # there are sinks
    assert list(result.samples)[-6:-2] == COLUMNS
    check_against_kept_rows(result)


@pytest.mark.parametrize(
    ("options", "empty", "remedy"),
    [
        ({"rows": "mean"}, ["token", "position", "window"], "sample.rows=all"),
        ({"rows": "last"}, ["window"], "sample.rows=all"),
        ({"positions": [4, 5]}, ["position", "window"], "2 positions"),
        ({"positions": [3, 9]}, [], ""),
        ({"only": "a", "pool": 4}, ["label"], "two labels"),
    ],
)
def test_other_rows_equal_a_group_by_or_are_empty_with_a_remedy(measure, options, empty, remedy):
    result = measure(RECORDS, shares=True, keep_states=999, **LABELLED | {"pool": 12} | options)
    check_against_kept_rows(result)
    assert [x for x in FACTORS if result.samples[f"share_{x}"].isna().all()] == empty
    assert remedy in notes_of(result)
    assert ("empty" in notes_of(result)) == bool(empty)


def test_each_sample_and_its_control_equal_transformers_own_states(measure):
    result = measure(shares=True, pool=3, control="reversed", views=["raw"])
    ids = np.reshape(tiny.prose_ids()[: 6 * 64], (2, 3, 64))
    windows, positions = np.indices((3, 64))
    for (condition, sample), found in result.samples.groupby(["condition", "sample"]):
        tokens = ids[sample] if condition == "real" else ids[sample, :, ::-1]
        states = np.hstack([tiny.states(tiny.gpt2(), each) for each in tokens])
        expected = [
            [plain_share(layer, groups.ravel()) for groups in (tokens, positions, windows)]
            for layer in states
        ]
        np.testing.assert_allclose(found[COLUMNS[:3]], expected, rtol=0, atol=1e-5)


def test_some_layers_have_the_whole_runs_shares(measure, tmp_path, no_weights):
    options = LABELLED | {"shares": True, "pool": 12, "views": ["raw", "no_sinks.standardized"]}
    fresh = measure(RECORDS, at_layers=[0, 2], **options)
    every = measure(RECORDS, cache_dir=tmp_path, **options)
    no_weights()
    cached = measure(RECORDS, at_layers=[0, 2], cache_dir=tmp_path, **options)
    expected = every.samples.query("layer in (0, 2)")[COLUMNS]
    np.testing.assert_allclose(fresh.samples[COLUMNS], expected, rtol=0, atol=1e-12)
    np.testing.assert_array_equal(cached.samples[COLUMNS], expected)


def test_other_labels_are_not_served_from_the_cache(measure, tmp_path):
    options = LABELLED | {"shares": True, "pool": 12, "keep_states": 999, "cache_dir": tmp_path}
    measure(RECORDS, **options)
    check_against_kept_rows(measure(RECORDS, **options | {"label": sorted(LABELS)}))


def accumulated(ids, labels, states_of, view="raw"):
    """The one layer's shares, where `states_of` gives a window's rows by its number."""
    everywhere = np.ones(ids.shape[1], bool)
    windows = [
        Window(x, ~everywhere, everywhere, label=y) for x, y in zip(ids, labels, strict=True)
    ]
    accumulator = shares.Shares(Setup(windows, [VIEWS[view]], "all", (0,), Stacks(1), {}))
    positions = np.arange(ids.shape[1])
    for number in np.random.default_rng(0).permutation(len(ids)):
        states = states_of(number)[None]
        accumulator.update(Rows(states, ids[number], ~everywhere, number, positions, *[None] * 3))
    entry = accumulator.finish()[view]
    return [entry[name][0] for name in COLUMNS]


def test_planted_shares_are_recovered_though_most_tokens_are_rare():
    rng = np.random.default_rng(0)

    def effects(count, variance):
        values = rng.normal(size=(count, 32))
        return (values - values.mean(0)) / values.std(0) * variance**0.5

    ids = rng.integers(6000, size=(200, 50))
    labels = np.arange(200) % 4
    by_window = effects(200, 0.1) + effects(4, 0.2)[labels]
    states = effects(6000, 0.3)[ids] + effects(50, 0.15) + by_window[:, None]
    states += effects(ids.size, 0.25).reshape(states.shape) + 1e6  # far from the origin
    found = accumulated(ids, labels.astype(str), states.__getitem__)
    assert found == pytest.approx([0.3, 0.15, 0.1 + 0.2, 0.2], abs=0.02)
    at_random = accumulated(ids, rng.permutation(labels).astype(str), states.__getitem__)
    assert at_random[3] == pytest.approx(0, abs=0.01)


@pytest.mark.slow
def test_labels_drawn_by_lot_have_no_share(measure):
    rng = np.random.default_rng(0)
    options = LABELLED | {"pool": 12, "count": 100, "views": ["no_sinks"], "at_layers": [3]}
    labels = np.concatenate([rng.permutation(LABELS) for _ in range(100)])
    found = measure(RECORDS * 100, shares=True, **options | {"label": labels}).samples
    assert found["share_window"].mean() > 0.05  # of which the labels once got two elevenths
    assert found["share_label"].mean() == pytest.approx(0, abs=0.003)


def test_memory_does_not_grow_with_the_vocabulary(monkeypatch):
    monkeypatch.setattr(grouping, "HELD_BYTES", 2**18)
    ids = np.tile(np.arange(2048), 2).reshape(-1, 32)  # each token comes again much later
    rng = np.random.default_rng(0)
    tracemalloc.start()
    try:
        accumulated(ids, [None] * len(ids), lambda number: rng.normal(size=(32, 2048)))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 2048 * 2048 * 8 / 4


def test_a_full_disk_is_named(measure, monkeypatch):
    def full(**_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(grouping, "HELD_BYTES", 1)
    monkeypatch.setattr("tempfile.TemporaryFile", full)
    with pytest.raises(effdim.EffdimError, match=r"No space left on device\.\nSet TMPDIR"):
        measure(shares=True, pool=2)


def test_a_layer_that_does_not_vary_has_no_shares():
    ids = np.arange(40).reshape(4, 10) % 7
    assert np.isnan(accumulated(ids, "aabb", lambda number: np.full((10, 8), 0.1))).all()


def test_the_command_shows_them_and_says_why_some_are_empty(
    command, model_folder, tmp_path, store, logged, monkeypatch
):
    arguments = [f"model.id={model_folder}", "dataset=prose", "sample.count=2", "control=none"]
    code, output = command(*arguments, "metrics.shares=true", "hydra.run.dir=run")
    assert code == 0
    result = effdim.load(tmp_path / "run")
    means = result.profile.query("view == 'no_sinks' and metric == 'share_token'")["mean"]
    assert f"{means.iloc[0]:.2f} (embedding)" in " ".join(output.split())
    assert "share_position is empty. It needs a sample.pool of 2" in notes_of(result)
    assert "dataset.label" in notes_of(result)
    assert "SS_within" in result.methods()
    assert (tmp_path / "run/figures/shares.png").stat().st_size > 10_000
    monkeypatch.setattr("effdim.report.build.paper_figures", lambda *_: {})
    command("report", "run", "--output", "report")
    assert "What the variance is made of" in str(page_data("report"))
    client, (run,) = logged(tmp_path)
    history = client.get_metric_history(run.info.run_id, "share_token/no_sinks/real")
    assert [point.value for point in history] == pytest.approx(means.iloc[:-1].tolist())
