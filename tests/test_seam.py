"""The examples of docs/architecture.md, each as a file outside the package."""

import re
import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tiny
from pages import page_data

import effdim
from effdim.analyses import ANALYSES
from effdim.measuring.quantities import QUANTITIES

MANUAL = (Path(__file__).parents[1] / "docs/architecture.md").read_text("utf-8")
pytestmark = pytest.mark.filterwarnings("ignore::effdim.errors.EffdimWarning")


@pytest.fixture(autouse=True)
def registered(tmp_path, monkeypatch):
    places = [(QUANTITIES, "norm_quantile"), (QUANTITIES, "token_norms"), (ANALYSES, "sizes")]
    examples = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)
    for (registry, name), code in zip(places, examples, strict=True):
        (tmp_path / f"{name}.py").write_text(code)
        found = runpy.run_path(str(tmp_path / f"{name}.py"))
        monkeypatch.setitem(registry, name, found.get("QUANTITY") or found["ANALYSIS"])


def column(result, view):
    rows = result.samples.query("condition == 'real' and sample == 0 and view == @view")
    return rows["norm_quantile"].to_numpy()


def test_the_examples_are_right_in_every_view(measure):
    model = tiny.gpt2()
    result = measure(length=16, views=["raw", "no_sinks", "unit_rows", "standardized"])
    norms = np.linalg.norm(tiny.windows(model, 2, 16), axis=-1)
    np.testing.assert_allclose(column(result, "raw"), np.quantile(norms[0], 0.95, -1), 1e-5)
    without = np.quantile(norms[0, :, 1:], 0.95, -1)
    np.testing.assert_allclose(column(result, "no_sinks"), without, 1e-5)
    np.testing.assert_allclose(column(result, "unit_rows"), 1, 1e-5)
    assert np.isnan(column(result, "standardized")).all()
    drawn = np.hstack(norms)[:, np.random.default_rng(0).permutation(32)[:10]]
    np.testing.assert_allclose(result.arrays["token_norms"]["raw/drawn"], drawn, 1e-5)
    weights = [np.hstack([x.detach().ravel() for x in h.parameters()]) for h in model.transformer.h]
    np.testing.assert_allclose(
        result.tables["sizes"]["size"], np.linalg.norm(weights, axis=1), 1e-5
    )


def test_each_is_cached_and_follows_the_setting_that_it_reads(measure, tmp_path, no_weights):
    options = {"cache_dir": tmp_path / "cache", "control": "none"}
    first = measure(**options)
    other = measure(threshold=0.5, seed=5, **options)
    assert (column(other, "raw") < column(first, "raw")).all()
    drawn = [each.arrays["token_norms"]["raw/drawn"] for each in (first, other)]
    assert not np.array_equal(*drawn)
    assert not first.tables["drawn"].equals(other.tables["drawn"])
    no_weights()
    again = measure(**options)
    assert again.samples.equals(first.samples)
    assert again.tables["sizes"].equals(first.tables["sizes"])
    np.testing.assert_array_equal(again.arrays["token_norms"]["raw/drawn"], drawn[0])


def test_each_is_saved_uploaded_fetched_collected_and_reported(
    command, measure, model_folder, store, logged, tmp_path
):
    fresh = measure(draw="auto")
    options = f"model.id={model_folder} sample.count=2 tracking.enabled=false hydra.run.dir=run"
    code, output = command(*options.split())
    assert code == 0
    assert "The largest block has a weight norm" in output
    assert Path("run/figures/sizes.png").exists()
    loaded = effdim.load("run")
    for name in ("samples", "sizes", "drawn"):
        pd.testing.assert_frame_equal(loaded.tables[name], fresh.tables[name])
    np.testing.assert_equal(dict(loaded.arrays["token_norms"]), fresh.arrays["token_norms"])

    assert command("run", module="effdim.upload")[0] == 0
    client, (run,) = logged(tmp_path)
    assert "norm_quantile/raw/real" in run.data.metrics
    curve = client.get_metric_history(run.info.run_id, "weight_norm")
    assert [x.value for x in sorted(curve, key=lambda x: x.step)] == list(
        fresh.tables["sizes"]["size"]
    )
    files = {each.path for each in client.list_artifacts(run.info.run_id)}
    assert {"token_norms.npz", "sizes.csv", "drawn.csv"} <= files
    for name in ("sizes", "drawn"):
        collected = effdim.collect(table=name, experiment="effdim")
        assert collected["size"].tolist() == fresh.tables[name]["size"].tolist()
    assert "norm_quantile" in effdim.collect("run", "samples")

    report = ["--experiment", "effdim", "--output", "report"]
    assert command(*report, module="effdim.report.__main__")[0] == 0
    page = Path("report/report.html").read_text() + str(page_data("report"))
    for words in ("share of rows stay under", "ten random tokens", "Weight norms"):
        assert words in page


def test_a_setting_that_is_not_declared_cannot_be_read(measure, monkeypatch):
    monkeypatch.setitem(QUANTITIES, "token_norms", replace(QUANTITIES["token_norms"], reads=()))
    with pytest.raises(KeyError, match="seed is not declared"):
        measure()


def test_no_quantitys_result_would_be_lost():
    for name, quantity in QUANTITIES.items():
        assert quantity.columns or quantity.arrays or quantity.outputs, name
        assert not (quantity.whole_run and quantity.columns), name


@pytest.mark.parametrize("name", ["norm_quantile", "token_norms", "sizes"])
def test_a_new_version_misses_the_cache_and_is_a_new_run(measure, tmp_path, monkeypatch, name):
    cache = tmp_path / "cache"
    first = measure(cache_dir=cache)
    before = set(cache.rglob("*.npz"))
    assert measure(cache_dir=cache).identity == first.identity
    registry = ANALYSES if name in ANALYSES else QUANTITIES
    monkeypatch.setitem(registry, name, replace(registry[name], version=2))
    assert measure(cache_dir=cache).identity != first.identity
    assert set(cache.rglob("*.npz")) > before
