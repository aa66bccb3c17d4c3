"""Bringing runs back from MLflow, as the folders that they were."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from effdim.errors import EffdimError
from effdim.messages import Progress, no_progress
from effdim.runs.data import contents_of
from effdim.runs.files import RECORD_FILE, read_info
from effdim.runs.ledger import Job, Outcome, Sweep
from effdim.settings import TrackingSettings
from effdim.tracking.connection import Unreachable, patiently, resolve_uri, translated
from effdim.tracking.runs import CAUSE_TAG
from effdim.tracking.store import KIND_TAG, RUNS, Store, check_exists, open_store

THREADS = 6


def fetch_runs(
    tracking: TrackingSettings,
    condition: str | None,
    scratch: Path,
    with_kept: int = 0,
    progress: Progress = no_progress,
) -> list[Job]:
    """Return the oldest first. Only the first `with_kept` runs bring their kept arrays."""
    store = open_store(tracking, writes=False)
    jobs = []
    with translated(store.uri), patiently(), ThreadPoolExecutor(THREADS) as pool:
        runs = list(store.search(f"{RUNS} AND {condition}" if condition else RUNS))[::-1]
        keeping = [run.info.run_id for run in runs if _keeps(run)][:with_kept]
        sweeps = {
            tag: Sweep(scratch, tag.removeprefix("sweep."), [], name=report.info.run_name)
            for report in store.search(f"tags.`{KIND_TAG}` = 'report'")
            for tag in report.data.tags
            if re.fullmatch(r"sweep\.\d{8}_\w+", tag)
        }
        fetched = pool.map(lambda x: _fetched(store, x, scratch, x.info.run_id in keeping), runs)
        for done, (run, job) in enumerate(zip(runs, fetched, strict=True), 1):
            jobs += [job._replace(sweep=sweeps[x]) for x in run.data.tags if x in sweeps] or [job]
            progress("runs fetched", done, len(runs))
    return jobs


def fetch_record(tracking: TrackingSettings, run_id: str, scratch: Path) -> str:
    """Download a run's run.json, and return the name of its experiment."""
    uri = resolve_uri(tracking.uri)
    check_exists(uri)
    with translated(uri):
        from mlflow import MlflowClient

        client = MlflowClient(uri)
        run = client.get_run(run_id)
        if run.data.tags.get(KIND_TAG) == "report":
            raise EffdimError(f"{run_id} is a report. Give the id of one of its runs.")
        store = Store(uri, client, client.get_experiment(run.info.experiment_id))
        _artifacts(store, run).download_artifacts(RECORD_FILE, str(scratch))
    return str(store.experiment.name)


def _artifacts(store: Store, run: Any) -> Any:
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

    return get_artifact_repository(store.artifacts_of(run), tracking_uri=store.uri)


def _keeps(run: Any) -> bool:
    params = run.data.params
    return params.get("keep.states", "0") != "0" or params.get("keep.components") == "true"


def _fetched(store: Store, run: Any, scratch: Path, with_kept: bool) -> Job:
    folder = scratch / run.info.run_id
    outcome = Outcome("", 0, run.info.run_name, "failed", store.artifacts_of(run))
    outcome.cause = run.data.tags.get(CAUSE_TAG, f"It is {run.info.status}.")
    try:
        if run.info.status == "FINISHED":
            _download(store, run, folder, with_kept)
            outcome.state = "finished"
    except Unreachable:
        raise
    except EffdimError as error:
        outcome.cause = (
            f"Its files are missing from {run.info.artifact_uri} or unreadable. "
            f"`effdim upload` restores them from the run's folder. ({error})"
        )
    return Job(None, outcome, folder)


def _download(store: Store, run: Any, folder: Path, with_kept: bool) -> None:
    folder.mkdir()
    with translated(store.uri):
        artifacts = _artifacts(store, run)
        artifacts.download_artifacts(RECORD_FILE, str(folder))
        contents = contents_of(read_info(folder))
        large = [each.file for each in contents.arrays.values() if each.is_large]
        for name in contents.data_files:
            if with_kept or name not in large:
                artifacts.download_artifacts(name, str(folder))
