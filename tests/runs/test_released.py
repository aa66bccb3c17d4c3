"""What each release wrote, in a folder called /lab, and what its commands gave.

Figures, pages and Hydra's copies of the config are left out, for size.
"""

import lzma
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
from mlflow import MlflowClient

import effdim
from effdim.runs.labels import flat_settings

STORED = Path(__file__).parents[1] / "stored"
KEEPING = " metrics.halves=true keep.states=16 keep.components=true"
LATER_OPTIONS = {1: "", 2: KEEPING, 3: KEEPING}
SWEEP = (
    "-m model.id=model dataset.source=bundled:prose,absent.txt threshold=0.8,0.9 sample.count=6 "
    "sample.draw=consecutive sample.length=32 views=[no_sinks] tracking.enabled=false "
    "hydra.sweep.dir=sweep"
)
RUN = (
    "model.id=model sample.count=2 sample.length=32 sample.pool=2 control=block4 "
    "views=[raw,standardized] ablation=project ablation.layers=[1] tracking.enabled=false "
    "sample.draw=consecutive hydra.run.dir=run"
)
pytestmark = pytest.mark.usefixtures("no_figures")


@pytest.fixture(autouse=True, params=LATER_OPTIONS)
def version(request, tmp_path):
    release = STORED / f"release_0.{request.param}"
    shutil.copytree(STORED / "release_0.1/model", tmp_path / "model")
    shutil.copytree(release / "outputs", tmp_path / "outputs")
    with closing(sqlite3.connect(tmp_path / "outputs/mlflow.db")) as database:
        database.executescript(lzma.decompress((release / "mlflow.sql.xz").read_bytes()).decode())
    return request.param


def needs_its_store(version):
    if version > 1 and mlflow.__version__.startswith("3.18."):
        pytest.skip("MLflow 3.19 wrote that store, and 3.18 cannot open it")


def assert_same_table(new, old, clipped=False):
    old = pd.read_csv(Path("outputs", old))
    if clipped and "metric" in old:  # its intervals on a count could pass 0 and the width
        counts, least = old["metric"] == "effdim", np.where(old["condition"] == "gap", -8, 0)
        for end in ("low", "high"):
            old.loc[counts, end] = old[end].clip(least, 8)
    # From a pool as small as that run's, there is no extrapolation any more.
    if "metric" in old:
        old.loc[old["metric"] == "effdim_extrapolated", ["mean", "low", "high"]] = np.nan
    if "effdim_extrapolated" in old:
        old["effdim_extrapolated"] = np.nan
    pd.testing.assert_frame_equal(pd.read_csv(new)[list(old)], old, rtol=1e-4, atol=1e-5)


@pytest.mark.slow
def test_its_commands_give_the_same_tables_and_compare_with_the_old(command, version):
    assert command(*SWEEP.split())[0] == 1
    assert command(*(RUN + LATER_OPTIONS[version]).split())[0] == 0
    tables = [path.relative_to("outputs") for path in Path().glob("outputs/[sr]*/**/*.csv")]
    assert len(tables) == 12
    for table in tables:
        assert_same_table(table, table, clipped=version == 1)

    comparison = effdim.compare("sweep/0", "outputs/sweep/0")
    assert comparison.paired
    assert not comparison.difference.query("metric == 'effdim'")["mean"].any()
    with pytest.warns(UserWarning) as said:
        mixed = effdim.compare("run", "outputs/run")
        old = effdim.compare("outputs/run", "outputs/run")
    assert "too few samples" in str(said[0].message)
    if version > 1:
        np.testing.assert_allclose(mixed.overlap["overlap"], 1, 1e-5)
        np.testing.assert_allclose(old.similarity.query("layer_a == layer_b")["cka"], 1, 1e-5)
    if version == 2:
        # Its 16 rows came from 4 positions, and today's come from more.
        assert any("with one release" in text for text in mixed.warnings)
    code, output = command("sweep", "outputs/sweep", module="effdim.report.__main__")
    assert code == 0 and "Compared 4 runs" in output


def test_its_runs_open_whole(tmp_path, version):
    result = effdim.load(tmp_path / "outputs/run")
    assert (len(result.samples), len(result.spectra), len(result.functional)) == (32, 8, 1)
    assert result.info["format_version"] == version and result.plot().axes
    assert "To keep its predictions" in result.summary()
    assert f"effdim 0.{version}.0" in result.methods()
    result.save(tmp_path / "copy")
    copy = effdim.load(tmp_path / "copy")
    assert copy.profile.equals(result.profile)
    if version > 1:
        assert len(copy.arrays["halves"]) == 24
        assert copy.states(1).shape == (16, 8)
        assert len(copy.rows()) == 16
        assert len(copy.top_tokens(1, 0, count=2)) == 4


@pytest.mark.parametrize("source", [["outputs/sweep"], ["--experiment", "effdim"]])
def test_its_sweep_and_its_store_report(command, source, version):
    if "--experiment" in source:
        needs_its_store(version)
    code, output = command(*source, "--output", "r", module="effdim.report.__main__")
    assert code == 0 and output.count("Left out") == 2
    assert_same_table("r/results.csv", "sweep/results.csv")
    assert "absent.txt does not exist" in Path("r/report.html").read_text()


def test_upload_adds_to_its_store_only_what_that_lacks(command, tmp_path, version):
    needs_its_store(version)
    assert command("outputs", module="effdim.upload")[0] == 0
    client = MlflowClient(f"sqlite:///{tmp_path}/outputs/mlflow.db")
    runs = client.search_runs(["1"], "tags.`effdim.kind` = 'run' AND status = 'FINISHED'")
    assert sorted(run.data.params["threshold"] for run in runs) == ["0.8", "0.9", "0.95"]
    for run in runs:
        assert "run.json" in {each.path for each in client.list_artifacts(run.info.run_id)}


@pytest.mark.parametrize("version", [3], indirect=True)
@pytest.mark.parametrize("name", ["skip", "task", "embedder_task"])
def test_its_runs_export(command, tmp_path, name):
    """An export is checked against the losses or the vectors that the release stored."""
    shutil.copytree(STORED / "release_0.3/embedder", tmp_path / "embedder")
    options = [] if name == "skip" else ["--basis", "pca", "--k", "4"]
    code, output = command("export", STORED / "release_0.3/exportable" / name, "out", *options)
    assert code == 0 and "Loaded back" in output


def test_its_run_is_repeated_and_differs_from_todays_in_no_setting(command):
    code, output = command(
        "rerun", "outputs/sweep/0", "tracking.enabled=false", "hydra.run.dir=new"
    )
    assert code == 0, output
    old, new = map(effdim.load, ("outputs/sweep/0", "new"))
    assert new.samples["effdim"].equals(old.samples["effdim"])
    assert flat_settings(new.settings) == flat_settings(old.settings)
