"""Reused folders, lost files, busy stores and other people's jobs."""

import errno
import json
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest
import tiny
from servers import http_server, reply

import effdim
from effdim.console.ending import explain
from effdim.runs.ledger import Sweep, find_jobs
from effdim.sweep import workers
from effdim.sweep.workers import LaunchInfo
from effdim.tracking import connection
from effdim.tracking.views import directions

pytestmark = pytest.mark.usefixtures("no_figures", "store")
OFF = "tracking.enabled=false"


@pytest.fixture
def sweep(command, model_folder):
    def call(*arguments, folder="s"):
        return command(
            "-m",
            f"model.id={model_folder}",
            "sample.count=2",
            f"hydra.sweep.dir={folder}",
            *arguments,
        )

    yield call
    connection._down.clear()


def thresholds(folder):
    return pd.read_csv(f"{folder}/results.csv")["threshold"].unique().tolist()


def test_a_reused_folder_reports_only_the_new_sweep(sweep, command):
    sweep("threshold=0.5,0.6,0.7", OFF)
    assert sweep("threshold=0.8,0.9", OFF)[0] == command("report", "s", "--output", "r")[0] == 0
    assert thresholds("s") == thresholds("r") == [0.8, 0.9]


def test_a_run_from_just_before_a_sweep_is_not_taken_for_its_own(tmp_path):
    for attempt in "ab":  # so that one lies within a second of the clock
        effdim.from_states({"h": [[0, 0, 0], [1, 1, 1], [2, 2, 2]]}).save(tmp_path / attempt / "0")
        later = Sweep(tmp_path / attempt, "id", ["job"])
        with later.started():
            assert later.jobs()[0].outcome.state == "unfinished"
        assert later.is_left_over(later.folder / "0")


def test_a_folder_with_an_interpolation(sweep):
    assert sweep("threshold=0.8,0.9", OFF, folder="t${threshold}")[0] == 0
    assert thresholds("t0.95") == [0.8, 0.9] and effdim.load("t0.9/1").settings.threshold == 0.9


@pytest.mark.parametrize("content", [None, b"{", b"[]", b"\xff", b'{"sweep": 1}'])
@pytest.mark.parametrize("name", [".jobs/0.json", "sweep.json", ".jobs"])
def test_lost_bookkeeping_loses_no_run_and_invents_no_failure(command, tmp_path, name, content):
    folder = shutil.copytree(
        Path(__file__).parents[1] / "stored/release_0.1/outputs/sweep", tmp_path / "s"
    )
    plan = json.loads((folder / "sweep.json").read_text())
    (folder / "sweep.json").write_text(json.dumps(plan | {"names": plan["names"][:2]}))
    if name == ".jobs":
        shutil.rmtree(folder / name)
    else:
        (folder / name).write_bytes(content or b"")
    code, output = command("report", "s", "--output", "r")
    assert code == 0 and "Compared 2 runs:" in output


@pytest.mark.slow
@pytest.mark.parametrize("subdir", ["${hydra.job.num}", "seed_${seed}", "${seed}"])
@pytest.mark.parametrize("lost", [".jobs", ".jobs/0.json"])
def test_lost_outcomes_give_no_run_to_another_job_or_sweep(sweep, subdir, lost):
    sweep("seed=7,8,9", f"hydra.sweep.subdir={subdir}", OFF)
    for record in Path("s").glob("*/run.json"):  # as if that had been a while ago
        record.write_text(json.dumps(json.loads(record.read_text()) | {"created": "2020"}))
    sweep("seed=20,10", f"hydra.sweep.subdir={subdir}", OFF)
    if lost == ".jobs":
        shutil.rmtree("s/.jobs")
    else:
        Path("s", lost).write_text("")
    jobs = find_jobs(Path("s"), lambda message: None)
    assert [job.outcome.state for job in jobs] == ["finished"] * 2
    names = {effdim.load(job.folder).settings.seed: job.outcome.name for job in jobs}
    assert sorted(names) == [10, 20]
    assert all(f"seed={seed}" in name for seed, name in names.items() if name)


def test_a_job_without_an_outcome_has_finished_only_if_its_run_is_new(sweep):
    sweep("seed=0,1", OFF)
    for number in "01":
        Path(f"s/.jobs/{number}.json").unlink()
    record = Path("s/1/run.json")
    record.write_text(json.dumps(json.loads(record.read_text()) | {"created": "2020"}))
    jobs = find_jobs(Path("s"), lambda message: None)
    assert [job.outcome.state for job in jobs] == ["finished", "unfinished"]


@pytest.mark.parametrize("joint", [" ", "\n", ":\n\n  "])
def test_a_long_error_is_shown_whole(sweep, joint):
    cause = f"A long explanation{' and so on' * 60}{joint}ending with the remedy."

    def answer(handler):
        body = json.dumps({"error_code": "INVALID_PARAMETER_VALUE", "message": f"{cause}\nHint"})
        reply(handler, body.encode(), 200 if handler.path == "/health" else 400)

    with http_server(answer) as uri:
        code, output = sweep(f"tracking.uri={uri}")
    assert code == 1 and output.rstrip().endswith(" ".join(cause.split()))


def test_a_damaged_run_stops_no_other_upload(sweep, command, logged, tmp_path):
    sweep("threshold=0.7,0.8,0.9", OFF)
    Path("s/0/spectra.npz").write_text("")
    code, output = command("upload", "s")
    assert (
        code == 1
        and "s/0 is damaged" in output
        and "2 new" in output
        and len(logged(tmp_path)[1]) == 2
    )


def test_lost_artifacts_are_noticed_and_restored(sweep, command, logged, tmp_path):
    sweep("threshold=0.8,0.9", "keep.states=8")
    for restore in (
        lambda: command("upload", "s"),
        lambda: sweep("threshold=0.8,0.9", "keep.states=8"),
    ):
        shutil.rmtree("outputs/mlartifacts")
        code, output = command("report", "--experiment", "effdim")
        assert code == 1 and "effdim upload" in output
        assert restore()[0] == 0 and effdim.collect(experiment="effdim")["run"].nunique() == 2
    client, runs = logged(tmp_path)
    copy = effdim.load(client.download_artifacts(runs[0].info.run_id, ""))
    assert len(runs) == 2 and (copy.states(1) == effdim.load("s/0").states(1)).all()


def test_a_killed_report_is_closed_by_the_next_sweep(sweep, logged, tmp_path):
    sweep()
    client, (report,) = logged(tmp_path, "report")
    client.update_run(report.info.run_id, status="RUNNING")
    sweep()
    assert [run.info.status for run in logged(tmp_path, "report")[1]] == ["KILLED", "FINISHED"]


def test_a_report_changes_nothing_in_a_moved_store(sweep, command, tmp_path):
    sweep()
    database = shutil.move("outputs", tmp_path / "moved") / "mlflow.db"
    before = database.read_bytes()
    code, output = command("report", "--experiment", "effdim", "--uri", f"sqlite:///{database}")
    assert code == 0 and "Compared 1 run:" in output and database.read_bytes() == before


@pytest.mark.slow
@pytest.mark.parametrize("status", [429, 502, 503])
@pytest.mark.parametrize("healthy", [False, True])
def test_a_server_that_is_down_behind_a_proxy_costs_no_result(sweep, status, healthy):
    def answer(handler):
        reply(
            handler,
            b"busy",
            200 if healthy and handler.path == "/health" else status,
            Retry_After=999,
        )

    with http_server(answer) as uri:
        code, output = sweep(f"tracking.uri={uri}")
    assert (
        code == 0
        and "does not answer" in output
        and f"effdim.upload {Path.cwd()}/s" in output
        and thresholds("s")
    )


def test_a_wrong_password_is_called_that(sweep):
    with http_server(lambda handler: reply(handler, b"no", 401)) as uri:
        code, output = sweep(f"tracking.uri={uri}")
    assert code == 1 and "refuses the user, password" in output


@pytest.mark.slow
def test_a_locked_store_is_called_that(sweep, store):
    sweep()
    with closing(sqlite3.connect(store, isolation_level=None)) as writer:
        writer.execute("BEGIN IMMEDIATE")
        code, output = sweep("threshold=0.8")
    assert code == 0 and "has locked its database" in output and thresholds("s") == [0.8]


def test_a_store_of_a_newer_mlflow_is_left_alone_and_its_remedy_named(sweep, store):
    with closing(sqlite3.connect(store)) as database, database:
        database.execute("UPDATE alembic_version SET version_num = 'ffffffffffff'")
    before = store.read_bytes()
    code, output = sweep()
    assert code == 1 and "another release of MLflow. Upgrade MLflow" in output, output
    assert store.read_bytes() == before


def test_plug_ins_are_left_to_mlflow(sweep, store, monkeypatch, logged, tmp_path):
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore
    from mlflow.tracking._tracking_service.utils import _tracking_store_registry

    assert "needs a plug-in" in sweep("tracking.uri=azureml://lab")[1]

    def plug_in(store_uri, artifact_uri):
        return SqlAlchemyStore(f"sqlite:///{store}", str(tmp_path / "files"))

    monkeypatch.setitem(_tracking_store_registry._registry, "azureml", plug_in)
    code, output = sweep("tracking.uri=azureml://lab")
    assert code == 0 and len(logged(tmp_path)[1]) == 1 and "127.0.0.1" not in output
    monkeypatch.setenv("DATABRICKS_HOST", "https://lab.example.org")
    monkeypatch.setenv("DATABRICKS_TOKEN", "secret")
    monkeypatch.setenv("MLFLOW_ENABLE_DB_SDK", "false")
    assert directions("databricks", "7", "/#/experiments/7").endswith(
        "lab.example.org/ml/experiments/7"
    )


def test_a_mistake_about_the_text_is_said_once_before_any_job(sweep):
    Path("a.csv").write_text("q,a\nWhy so?,Because.\n")
    code, output = sweep("dataset.source=a.csv", "threshold=0.8,0.9")
    assert code == 1 and output.count("dataset.field=") == 1 and not Path("s").exists()
    output = sweep("dataset.source=a.csv,bundled:code", "threshold=0.7,0.8,0.9", OFF)[1]
    during, ending = output.split("Report:")
    assert during.count("dataset.field=") == ending.count("dataset.field=") == 1


def test_an_escaped_reference_stays_as_it_is(sweep):
    Path("a.txt").write_text("skipped ${HOME} " + tiny.PROSE)
    assert sweep("dataset.source=a.txt", r'dataset.start_at="\${HOME}"', OFF)[0] == 0
    assert effdim.load("s/0").settings.dataset.start_at == "${HOME}"


@pytest.mark.slow
def test_checkpoints_are_swept_in_numeric_order(command):
    for step in (100, 20):
        tiny.save(f"ft/checkpoint-{step}", tiny.gpt2(step))
    for pattern in ("ft/checkpoint-*", "glob(ft/checkpoint-*)"):
        assert command("-m", f"model.id={pattern}", "hydra.sweep.dir=s")[0] == 0
        assert pd.read_csv("s/results.csv")["model.step"].unique().tolist() == [20, 100]
    assert (
        effdim.collect(experiment="effdim", filter="params.`model.step` = '20'")["run"].nunique()
        == 1
    )
    for arguments in (["model.id=ft"], ["model.id=ft/checkpoint-*"], ["-m", "model.id=other/*"]):
        code, output = command(*arguments, OFF)
        assert code == 1 and "effdim -m 'model.id=" in output and "checkpoint-*'" in output


def test_a_study_file_works_or_gets_its_missing_line(command, model_folder):
    Path("mine").mkdir()
    study = f"model:\n  id: {model_folder}\nthreshold: 0.7\n"
    arguments = ("--config-dir", "mine", "--config-name", "study", "hydra.run.dir=run")
    Path("mine/study.yaml").write_text(study)
    code, output = command(*arguments)
    assert code == 1
    Path("mine/study.yaml").write_text(f"{output.splitlines()[-1]}\n{study}")
    assert command(*arguments)[0] == 0 and effdim.load("run").settings.threshold == 0.7


def test_the_version_is_ours(command):
    assert command("--version") == (0, f"effdim {effdim.__version__}\n")


def test_advice_fits_the_systems_error():
    advice = {
        x: explain(OSError(x, "It failed", "a")) for x in (errno.ENOSPC, errno.EACCES, errno.EIO)
    }
    assert ["Free some space" in each for each in advice.values()] == [True, False, False]


def test_a_url_is_read_although_the_cache_takes_no_file(measure, tmp_path):
    (tmp_path / "file").touch()
    with (
        http_server(lambda handler: reply(handler, tiny.PROSE.encode())) as address,
        pytest.warns(UserWarning, match="Cannot write to the cache"),
    ):
        result = measure(source=f"{address}/a.txt", cache_dir=tmp_path / "file")
    assert result.samples.equals(measure().samples)


@pytest.mark.parametrize("has_flock", [True, False])
def test_no_lock_outlives_its_job(measure, tmp_path, monkeypatch, has_flock):
    from effdim.storage.cache import Cache

    def absent(*_):
        raise OSError(errno.ENOSYS, "no flock")

    if not has_flock:
        monkeypatch.setattr("fcntl.flock", absent)
    stale = tmp_path / "measurements/ke/key.lock"
    stale.parent.mkdir(parents=True)
    stale.write_text("1\nanother-node\n")
    with Cache(tmp_path, print).claim("key", wait=False) as claimed:
        assert claimed
    measure(cache_dir=tmp_path)
    assert not list(tmp_path.rglob("*.lock"))


@pytest.mark.parametrize(("usable", "device"), [(True, "cuda:1"), (False, "auto")])
@pytest.mark.parametrize("visible", [None, "2,3"])
def test_a_local_worker_sees_the_commands_usable_gpus(
    tmp_path, monkeypatch, usable, device, visible
):
    from types import SimpleNamespace

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")  # as submitit leaves it
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setattr("torch.cuda.is_available", lambda: usable)
    launcher = SimpleNamespace(_target_=f"plugin.{workers.LOCAL}", gpus_per_node=None)
    hydra = SimpleNamespace(launcher=launcher, job=SimpleNamespace(num=3))
    info = LaunchInfo("", str(tmp_path), os.getpid(), visible, at_once=2)
    assert workers.share_machine(hydra, info, "auto") == device
    assert os.environ.get("CUDA_VISIBLE_DEVICES") == visible


def test_submitit_local_starts_no_more_jobs_than_there_arecores(sweep, monkeypatch):
    batches = []

    def submit(executor, launch, overrides, folders, numbers, *rest):
        batches.append(numbers)
        return []

    monkeypatch.setattr("submitit.AutoExecutor.map_array", submit)
    monkeypatch.setattr(workers, "cores", lambda: 2)
    sweep("seed=range(5)", "hydra/launcher=submitit_local", OFF)
    sweep("seed=range(5)", "hydra/launcher=submitit_local", "hydra.sweeper.max_batch_size=4", OFF)
    assert batches == [(0, 1), (2, 3), (4,), (0, 1, 2, 3), (4,)]


def test_a_job_that_submitit_times_out_names_the_setting(sweep, monkeypatch):
    from submitit.core.utils import UncompletedJobError

    def signalled(*_, **__):
        raise UncompletedJobError("Job not requeued because: timed-out too many times.")

    monkeypatch.setattr("effdim.sweep.job._measure", signalled)
    code, output = sweep(OFF)
    assert code == 1 and "hydra.launcher.timeout_min" in output and "Traceback" not in output


def test_a_sweep_keeps_its_notes_for_the_logs(sweep):
    assert "With 2 samples" not in sweep("threshold=0.5,0.6", OFF)[1]
    assert "With 2 samples" in Path("s/1/effdim.log").read_text()
