"""Logging finished runs, failed jobs and reports to MLflow."""

import getpass
import os
import posixpath
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psutil

from effdim.figures.colours import distinct_colour
from effdim.messages.wording import as_text
from effdim.runs.labels import flat_settings, run_name
from effdim.runs.ledger import Outcome, Sweep
from effdim.settings import Settings
from effdim.storage.ownership import OwnedFiles
from effdim.storage.signals import uninterrupted
from effdim.storage.version import FORMAT_VERSION, __version__
from effdim.tracking.health import check_reachable, patiently
from effdim.tracking.store import FORMAT_TAG, Store

if TYPE_CHECKING:
    from effdim.runs.data import RunData

KIND_TAG = "effdim.kind"
CAUSE_TAG = "effdim.cause"
IDENTITY_TAG = "effdim.identity"
RUNS = f"tags.`{KIND_TAG}` = 'run'"
_PROCESS_TAG = "effdim.process"
_LONGEST_UPLOAD_HOURS = 6
_LARGE_BYTES = 10**7
# MLflow's Compare page shows no folders, so these are beside the tables too.
_ON_TOP = ("figures/profile.png", "figures/gap.png", "figures/convergence.png")
_MAX_VALUE = 5000  # characters; MLflow refuses a little more


def log_result(store: Store, result: "RunData", folder: Path, outcome: Outcome, reuse: bool) -> str:
    """Returns whether the run was "logged", "found" in the store, or "restored" to it."""
    from effdim.runs.files import files_of_run
    from effdim.tracking.metric_keys import metric_points

    record, colour = result.record, {"mlflow.runColor": distinct_colour(outcome.number)}
    files = _places(folder, files_of_run(folder).names)
    with store.writing():
        for run in list(store.search(f"tags.`{IDENTITY_TAG}` = '{result.identity}'")):
            if run.info.status == "RUNNING":
                # Its process was killed. If it is alive after all, it will set its own status.
                store.client.set_terminated(run.info.run_id, "KILLED")
            elif run.info.status == "FINISHED" and reuse:
                for key, value in (_membership(outcome.sweep, "run") | colour).items():
                    store.client.set_tag(run.info.run_id, key, value)
                return "restored" if _restore(store, run.info.run_id, files) else "found"
        tags = colour | {
            IDENTITY_TAG: result.identity,
            "mlflow.note.content": "\n\n".join(map(_as_code, record.warnings + record.notes)),
        }
        name = outcome.name or run_name(record.settings)
        with _new_run(store, name, "run", outcome.sweep, tags) as run_id:
            extra = {"model.commit": record.model.commit, "samples": record.text.samples}
            _log_values(
                store, run_id, flat_settings(record.settings) | extra, metric_points(result)
            )
            _upload(store, run_id, files)
    return "logged"


def log_failure(store: Store, settings: Settings, outcome: Outcome) -> None:
    tags = {CAUSE_TAG: outcome.cause, "mlflow.note.content": _as_code(outcome.cause)}
    with store.writing(), _new_run(store, outcome.name, "run", outcome.sweep, tags, "FAILED") as id:
        _log_values(store, id, flat_settings(settings), [])


def log_report(store: Store, sweep: Sweep) -> str:
    """Returns the id of the report's own run."""
    names = OwnedFiles(sweep.folder, "report", ["report.html", "results.csv"]).names
    files = _places(sweep.folder, names)
    with store.writing():
        for run in store.search(f"tags.`sweep.{sweep.id}` = 'report' AND status = 'FINISHED'"):
            _restore(store, run.info.run_id, files)
            return str(run.info.run_id)
        tags = {"mlflow.runColor": "#FFFFFF"}  # it has no line in any chart
        with _new_run(store, f"report {sweep.id}", "report", sweep.id, tags) as run_id:
            page = f"/#/experiments/{store.experiment_id}/runs/{run_id}/artifacts/report.html"
            store.client.set_tag(run_id, "mlflow.note.content", f"[Open the report]({page})")
            _upload(store, run_id, files)
    return run_id


def close_abandoned(store: Store, sweep_id: str | None) -> None:
    """Ends the runs and reports of processes that were killed while they were logging."""
    with store.writing():
        for run in list(store.search(f"tags.`{KIND_TAG}` LIKE '%' AND status = 'RUNNING'")):
            tags, hours = run.data.tags, (time.time() - run.info.start_time / 1000) / 3600
            is_here = tags.get("effdim.host") == socket.gethostname() and _PROCESS_TAG in tags
            process = int(tags[_PROCESS_TAG]) if is_here else None
            is_dead = process and (process == os.getpid() or not psutil.pid_exists(process))
            if f"sweep.{sweep_id}" in tags or is_dead or hours > _LONGEST_UPLOAD_HOURS:
                store.client.set_terminated(run.info.run_id, "KILLED")


def _places(folder: Path, names: set[str]) -> list[tuple[Path, str | None]]:
    """Each file, and the folder that it goes to among the artifacts."""
    # run.json goes last, as in a run's folder.
    present = sorted(
        (x for x in names if (folder / x).is_file()), key=lambda x: (x == "run.json", x)
    )
    on_top = [(folder / name, None) for name in present if name in _ON_TOP]
    return [*on_top, *((folder / name, posixpath.dirname(name) or None) for name in present)]


def _upload(store: Store, run_id: str, files: list[tuple[Path, str | None]]) -> None:
    for path, place in files:
        with patiently() if path.stat().st_size > _LARGE_BYTES else nullcontext():
            store.client.log_artifact(run_id, str(path), place)


def _restore(store: Store, run_id: str, files: list[tuple[Path, str | None]]) -> bool:
    """Uploads the files again if any of the data is gone, and says whether it did."""
    stored = {each.path for each in store.client.list_artifacts(run_id)}
    if all((place or path.name) in stored for path, place in files if path.suffix != ".png"):
        return False
    _upload(store, run_id, files)
    return True


@contextmanager
def _new_run(
    store: Store, name: str, kind: str, sweep_id: str, tags: dict[str, str], end: str = "FINISHED"
) -> Iterator[str]:
    tags = tags | _membership(sweep_id, kind)
    tags |= {
        KIND_TAG: kind,
        FORMAT_TAG: str(FORMAT_VERSION),
        "effdim.version": __version__,
        "effdim.host": socket.gethostname(),
        _PROCESS_TAG: str(os.getpid()),
        "mlflow.user": _user(),
    }
    tags = {key: value[:_MAX_VALUE] for key, value in tags.items() if value}
    # A run exists only while it is being written, and signals wait, so none is left RUNNING.
    with uninterrupted():
        run_id = store.client.create_run(
            store.experiment_id, tags=tags, run_name=name[:250]
        ).info.run_id
        try:
            yield run_id
        except Exception as error:
            if "timed out" not in str(error):  # or it would be waited for a second time
                with suppress(Exception):
                    check_reachable(store.uri)
                    store.client.set_terminated(run_id, "FAILED")
            raise
        store.client.set_terminated(run_id, end)


def _log_values(
    store: Store, run_id: str, params: dict[str, Any], points: list[tuple[str, float, int]]
) -> None:
    from mlflow.entities import Metric, Param

    now = int(time.time() * 1000)
    store.client.log_batch(
        run_id,
        metrics=[Metric(key, value, now, step) for key, value, step in points],
        params=[Param(key, as_text(value)[:_MAX_VALUE]) for key, value in params.items()],
    )


def _membership(sweep_id: str, kind: str) -> dict[str, str]:
    return {f"sweep.{sweep_id}": kind} if sweep_id else {}


def _as_code(text: str) -> str:
    """MLflow shows descriptions as Markdown, and these quote the user's text."""
    return "\n".join(f"    {line}" for line in text.splitlines())


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return "unknown"
