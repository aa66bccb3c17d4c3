import getpass
import html
import re
import shutil
import socket
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pytest
import tiny
import torch
from pages import page_data
from servers import free_port

import effdim
from effdim.measuring.quantities import QUANTITIES
from effdim.measuring.quantity import Quantity, each_view
from effdim.messages.credentials import redact
from effdim.runs.contents import Column
from effdim.sweep.workers import spread

pytestmark = pytest.mark.usefixtures("no_figures", "store")


@pytest.fixture
def sweep(command, model_folder):
    def call(*arguments):
        return command("-m", f"model.id={model_folder}", "sample.count=2", *arguments)

    return call


def behind_link(client, output):
    condition = unquote(output.partition("searchFilter=")[2].split()[0])
    return [run for run in client.search_runs(["1"], condition) if run.data.metrics]


def test_a_sweep_is_logged_as_promised(sweep, logged, tmp_path):
    code, output = sweep("threshold=0.8,0.9", "ablation=project", "hydra.sweep.dir=s")
    client, runs = logged(tmp_path)
    assert code == 0 and [run.info.run_name for run in runs] == [
        f"{threshold} tiny project count=2" for threshold in (0.8, 0.9)
    ]
    run, result = runs[1], effdim.load(tmp_path / "s/1")
    headline = {"model": "tiny", "dataset": "prose", "control": "shuffled", "threshold": "0.9"}
    assert run.data.params.items() >= headline.items() and run.info.status == "FINISHED"
    who = {"mlflow.user": getpass.getuser(), "effdim.host": socket.gethostname()}
    assert run.data.tags.items() >= (who | {"effdim.version": effdim.__version__}).items()

    def history(key):
        return {m.step: m.value for m in client.get_metric_history(run.info.run_id, key)}

    real = result.samples.query("condition == 'real' and view == 'raw'")
    means = real.groupby("layer")["effdim"].mean().tolist()
    assert history("effdim/raw/real") == dict(enumerate(means[:4]))
    assert history("by_depth/raw/real") == dict(zip([0, 33, 67, 100], means, strict=False))
    summary = [run.data.metrics[f"summary/raw/real_{x}"] for x in ("mean", "peak", "final_norm")]
    assert summary == [sum(means[:4]) / 4, max(means[:4]), means[4]]
    assert history("ablation/functional_dim") == dict(
        result.functional[["layer", "functional_dim"]].values
    )
    assert set(history("ablation/kl/random")) == {1, 2, 3}
    assert "alpha/raw/real" not in run.data.metrics  # undefined at this width

    copy = client.download_artifacts(run.info.run_id, "", str(tmp_path))
    assert effdim.load(copy).samples.equals(result.samples)
    (report,) = logged(tmp_path, "report")[1]
    assert {a.path for a in client.list_artifacts(report.info.run_id)} >= {
        "effects.csv",
        "report.html",
        "results.csv",
    }
    assert (
        len(behind_link(client, output)) == 2
        and f"sqlite:///{tmp_path}/outputs/mlflow.db" in output
    )


@pytest.mark.slow
def test_repeating_a_sweep_duplicates_nothing_and_leaves_no_gap(sweep, logged, tmp_path):
    sweep("threshold=0.8,0.9")
    _, output = sweep("threshold=0.7,0.8,0.9", "hydra.sweep.dir=again", "device=cpu")
    client, runs = logged(tmp_path)
    assert len(runs) == len(behind_link(client, output)) == 3
    assert pd.read_csv(tmp_path / "again/results.csv")["threshold"].nunique() == 3
    sweep("threshold=0.8", "tracking.reuse=false")
    sweep("threshold=0.8", "seed=1")
    assert len(logged(tmp_path)[1]) == 5


def test_the_description_is_the_summary_and_then_the_other_notes(sweep, logged, tmp_path):
    sweep("hydra.sweep.dir=s")
    result = effdim.load("s/0")
    note = logged(tmp_path)[1][0].data.tags["mlflow.note.content"]
    text = html.unescape(re.sub("</?div>", "", note).replace("<br>", "\n"))
    assert text.startswith(result.summary())
    assert [text.count(each.text) for each in result.remarks] == [1] * len(result.remarks) != []


def test_a_renamed_repeat_comes_from_the_cache_and_is_a_run_of_its_own(
    sweep, command, logged, tmp_path, no_weights
):
    sweep("name=first")
    no_weights()
    assert sweep("name=first,second", "hydra.sweep.dir=s")[0] == 0
    assert effdim.load("s/1").info["samples"]["measured"] == 0
    assert "0 new, 2 as before" in command("upload", "s")[1]
    first, second = logged(tmp_path)[1]
    assert (first.info.run_name, second.info.run_name) == ("first", "second")
    assert (first.data.params, first.data.metrics) == (second.data.params, second.data.metrics)
    assert set(effdim.collect(experiment="effdim")["run"]) == {1, 2}


@pytest.mark.parametrize(
    ("layers", "steps", "depths", "spectra"),
    [
        ("[1,100%]", [1, 3], [33, 100], {25, 100}),
        ("[2,4]", [2], [67], {50, 75}),
        ("[4]", [], [], set()),
    ],
)
def test_some_layers_are_logged_under_their_own_numbers(
    sweep, logged, tmp_path, layers, steps, depths, spectra
):
    sweep(f"layers=null,{layers}")
    client, (whole, part) = logged(tmp_path)

    def history(run, key):
        return {x.step: x.value for x in client.get_metric_history(run.info.run_id, key)}

    for key, wanted in [
        ("effdim/raw/real", steps),
        ("Gap by layer - no_sinks/gap", steps),
        ("by_depth/raw/real", depths),
    ]:
        assert history(part, key) == {step: history(whole, key)[step] for step in wanted}
    keys = {key for key in part.data.metrics if key.startswith("spectrum/raw")}
    assert keys == {f"spectrum/raw/depth_{depth}" for depth in spectra}
    for key in keys:
        assert history(part, key) == pytest.approx(history(whole, key))


def test_a_quantised_run_says_so(command, measure, logged, tmp_path):
    result = measure()
    result.info["model"]["quantization"] = {"method": "gptq", "bits": 4}
    result.save("run")
    command("upload", "run")
    (run,) = logged(tmp_path)[1]
    assert "gptq" in run.data.params["model.quantization"] and "gptq" in run.info.run_name


def test_a_changed_text_under_the_same_name_is_a_new_run(sweep, logged, tmp_path):
    for word in ("first", "second"):
        Path("a.txt").write_text(f"{word} " * 200)
        sweep("dataset.source=a.txt")
    assert len(logged(tmp_path)[1]) == 2


def test_a_failed_job_is_marked_listed_and_stops_no_other(sweep, logged, tmp_path):
    code, output = sweep("dataset.source=absent.txt,bundled:code", "hydra.sweep.dir=s")
    assert code == 1 and output.index("does not exist") < output.index("[2/2]")
    assert "1 of 2 runs finished" in output and "Traceback" not in output
    assert [run.info.status for run in logged(tmp_path)[1]] == ["FAILED", "FINISHED"]
    assert "absent.txt does not exist" in (tmp_path / "s/report.html").read_text()
    assert sweep("dataset.source=absent.txt", "hydra.sweep.dir=none")[0] == 1
    assert "absent.txt does not exist" in (tmp_path / "none/report.html").read_text()


def test_a_run_left_running_by_a_kill_is_closed_and_replaced(sweep, logged, tmp_path):
    sweep()
    client, (run,) = logged(tmp_path)
    client.update_run(run.info.run_id, status="RUNNING")
    sweep()
    assert [run.info.status for run in logged(tmp_path)[1]] == ["KILLED", "FINISHED"]


def test_results_survive_a_dead_server_and_upload_later(sweep, command, logged, tmp_path):
    uri = f"tracking.uri=http://ada:hunter2@127.0.0.1:{free_port()}"
    code, output = sweep("threshold=0.8,0.9", uri, "hydra.sweep.dir=s")
    assert code == 0 and output.index("does not answer") < output.index("[1/2]")
    assert f" -m effdim.upload {tmp_path}/s" in output and "hunter2" not in output
    assert not [p for p in tmp_path.rglob("*") if p.is_file() and b"hunter2" in p.read_bytes()]
    assert "--uri" in command("s", module="effdim.upload")[1]
    for _ in range(2):
        code, output = command("s", "--uri", "sqlite:///outputs/mlflow.db", module="effdim.upload")
    client, runs = logged(tmp_path)
    assert code == 0 and len(runs) == len(behind_link(client, output)) == 2
    assert len(logged(tmp_path, "report")[1]) == 1


def test_credentials_in_a_config_file_stay_out_of_the_outputs(sweep, tmp_path):
    (tmp_path / "mine/preset").mkdir(parents=True)
    uri = f"postgresql://ada:hunter2@127.0.0.1:{free_port()}/db"
    (tmp_path / "mine/preset/lab.yaml").write_text(
        f"# @package _global_\ntracking:\n  uri: {uri}\n"
    )
    code, output = sweep("preset=lab", "--config-dir", "mine")
    assert code == 0 and "does not answer" in output and "hunter2" not in output
    assert not [
        p for p in tmp_path.glob("outputs/**/*") if p.is_file() and b"hunter2" in p.read_bytes()
    ]


@pytest.mark.parametrize(
    "uri",
    [
        "http://a:hunter2@h/x",
        "https://hunter2@h",
        "mysql://a:p@hunter2@h",
        "postgresql://a:hunter2/x@h/db",
        "postgresql://h/db?sslmode=on&password=hunter2",
    ],
)
def test_redaction(uri):
    assert "hunter2" not in redact(f"failed: {uri} (again)") and "(again)" in redact(
        f"{uri} (again)"
    )


@pytest.mark.slow
@pytest.mark.parametrize("relocate", [shutil.move, shutil.copytree])
def test_a_moved_or_copied_store_finds_its_artifacts(
    sweep, logged, tmp_path, monkeypatch, relocate
):
    sweep()
    new = tmp_path / "new place é"
    new.mkdir()
    relocate(tmp_path / "outputs", new / "outputs")
    before = set(tmp_path.glob("outputs/**/*"))
    monkeypatch.chdir(new)
    assert sweep("threshold=0.5")[0] == 0
    client, runs = logged(new)
    assert len(runs) == 2 and set(tmp_path.glob("outputs/**/*")) == before
    for run in runs:
        assert "new%20place" in run.info.artifact_uri
        assert "run.json" in {each.path for each in client.list_artifacts(run.info.run_id)}


def test_a_deleted_experiment_is_reported_before_any_job(sweep, logged, tmp_path):
    sweep()
    logged(tmp_path)[0].delete_experiment("1")
    code, output = sweep()
    assert code == 1 and "is deleted" in output and "[1/1]" not in output


@pytest.mark.slow
def test_a_report_from_mlflow_equals_one_from_folders(sweep, command, tmp_path):
    sweep("threshold=0.7,0.8", "hydra.sweep.dir=a")
    sweep("threshold=0.9", "dataset.source=bundled:prose,absent", "hydra.sweep.dir=b")

    def report(*arguments):
        code, output = command(*arguments, "--output", "r", module="effdim.report.__main__")
        return pd.read_csv("r/results.csv") if code == 0 else output

    assert report("--experiment", "effdim").equals(report("a", "b", "a/0"))
    chosen = report("--experiment", "effdim", "--filter", "params.threshold != '0.8'")
    assert chosen["threshold"].unique().tolist() == [0.7, 0.9]
    assert "absent does not exist" in Path("r/report.html").read_text()
    assert "No run matches" in report("--experiment", "effdim", "--filter", "params.model = 'x'")
    assert "no experiment 'other'" in report("--experiment", "other")
    assert "holds no run" in report("outputs/cache")


def test_workers_are_spread_over_gpus_unless_one_is_named():
    assert [spread("auto", place, 2) for place in range(3)] == ["cuda:0", "cuda:1", "cuda:0"]
    assert (spread("cuda:1", 0, 2), spread("cpu", 1, 2), spread("auto", 1, 0)) == (
        "cuda:1",
        "cpu",
        "auto",
    )


def test_a_quantity_from_outside_is_one_class_and_one_entry(sweep, logged, tmp_path, monkeypatch):
    class MeanNorm:
        def __init__(self, view, task):
            self.view, self.norms = view, []

        def update(self, rows):
            self.norms.append(np.linalg.norm(rows.in_view(self.view), axis=-1))

        def finish(self):
            return {"mean_norm": np.hstack(self.norms).mean(-1)}

    sweep()
    column = Column("mean_norm", "Mean norm", "The rows' mean length.")
    monkeypatch.setitem(QUANTITIES, "mean_norm", Quantity(each_view(MeanNorm), columns=(column,)))
    assert sweep("hydra.sweep.dir=s", "sample.draw=consecutive")[0] == 0

    ids = torch.tensor(tiny.tokenizer()(tiny.PROSE)["input_ids"][:128]).view(2, 64)
    states = tiny.gpt2()(ids, output_hidden_states=True).hidden_states[2][:, 1:]
    expected = pytest.approx(states.norm(dim=-1).mean().item())
    chosen = "condition == 'real' and view == 'no_sinks' and layer == 2"
    samples = effdim.load("s/0").samples
    assert samples.query(chosen)["mean_norm"].mean() == expected
    report = pd.read_csv("s/results.csv").query(f"{chosen} and metric == 'mean_norm'")
    assert report["mean"].item() == expected and "mean_norm" in page_data("s")["metrics"]
    client, (_, new) = logged(tmp_path)  # not mistaken for the run without it
    assert (
        client.get_metric_history(new.info.run_id, "mean_norm/no_sinks/real")[2].value == expected
    )
