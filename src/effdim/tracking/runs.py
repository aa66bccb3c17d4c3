"""Logging finished runs, failed jobs and reports to MLflow."""

import os
import posixpath
import shlex
import socket
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psutil

from effdim.figures.colours import distinct_colour
from effdim.messages.credentials import masked
from effdim.messages.wording import as_text, counted
from effdim.models.settings import quantization_name
from effdim.runs.labels import flat_settings, run_name
from effdim.runs.ledger import Outcome, Sweep
from effdim.storage.folders import OwnedFiles
from effdim.storage.processes import uninterrupted
from effdim.storage.version import FORMAT_VERSION, __version__
from effdim.tracking.connection import check_reachable, patiently, sqlite_file
from effdim.tracking.store import FORMAT_TAG, KIND_TAG, Store
from effdim.tracking.views import NOTE_TAG, as_code, as_note, link, sweep_page

if TYPE_CHECKING:
    from effdim.runs.data import RunData

CAUSE_TAG = "effdim.cause"
IDENTITY_TAG = "effdim.identity"
_LONGEST_UPLOAD_HOURS = 6
_LARGE_BYTES = 10**7
_MAX_VALUE = 5000  # characters; MLflow refuses a little more
_MAX_NOTE = 3500  # which leaves room for links
_SINCE_TAG = "effdim.logged"


def log_result(store: Store, result: "RunData", folder: Path, outcome: Outcome, reuse: bool) -> str:
    """Returns whether the run was "logged", "found" in the store, or "restored" to it."""
    from effdim.runs.files import files_of_run
    from effdim.tracking.metric_keys import metric_points

    record = result.record
    files = _places(folder, files_of_run(folder).names, on_top=result.contents.figure_files)
    with store.writing():
        for run in list(store.search(f"tags.`{IDENTITY_TAG}` = '{result.identity}'")):
            run_id = run.info.run_id
            if run.info.status == "RUNNING":
                # Its process was killed. If it is alive after all, it will set its own status.
                store.client.set_terminated(run_id, "KILLED")
            elif run.info.status == "FINISHED" and reuse:
                _log_values(store, run_id, [], tags=_membership(outcome.sweep, "run"))
                return "restored" if _restore(store, run_id, files) else "found"
        tags = {"mlflow.runColor": distinct_colour(outcome.number), IDENTITY_TAG: result.identity}
        params = flat_settings(record.settings)
        params |= {"model.commit": record.model.commit, "samples": record.text.samples}
        name = outcome.name or run_name(record.settings)
        quantization = quantization_name(record.model.quantization)
        if quantization:
            params["model.quantization"] = quantization
            name += f" ({quantization})"
        ended = datetime.fromisoformat(record.created).timestamp()
        times = ended - (outcome.seconds or sum(record.timings.values())), ended
        with _new_run(store, name, "run", outcome.sweep, tags, times=times) as run_id:
            rerun = shlex.join(["effdim", "rerun", run_id, f"tracking.uri={masked(store.uri)}"])
            note = {NOTE_TAG: _description(result, rerun)}
            _log_values(store, run_id, metric_points(result), params, note)
            _upload(store, run_id, files)
    return "logged"


def _description(result: "RunData", rerun: str) -> str:
    """What the run found, and then the notes that this has left unsaid."""
    from effdim.findings.summary import summary

    found = summary(result)
    notes = [note.text for note in result.remarks if note.text not in found]
    return f"{as_note([found, *notes], _MAX_NOTE)}\n\nTo repeat it:\n\n{as_code(rerun)}"


def log_failure(store: Store, outcome: Outcome) -> None:
    tags = {CAUSE_TAG: outcome.cause, NOTE_TAG: as_note([outcome.cause], _MAX_NOTE)}
    tags["effdim.job"] = f"{outcome.sweep}/{outcome.number}"
    times = time.time() - outcome.seconds, time.time()
    with store.writing():
        if not any(store.search(f"tags.`effdim.job` = '{tags['effdim.job']}'")):
            with _new_run(
                store, outcome.name, "run", outcome.sweep, tags, "FAILED", times
            ) as run_id:
                _log_values(store, run_id, [], outcome.params)


def log_report(
    store: Store, sweep: Sweep, finished: int, points: Iterable[tuple[str, float, int]] = ()
) -> None:
    """Log the report as a run of its own, which links to its runs as they do to it."""
    names = OwnedFiles(sweep.folder, "report", ["report.html", "results.csv"]).names
    files = _places(sweep.folder, names)
    counts = {"jobs": len(sweep.names), "jobs.finished": finished}
    name = sweep.name or sweep.chosen_name or f"report {sweep.id}"
    with store.writing():
        for run in list(
            store.search(f"tags.`sweep.{sweep.id}` = 'report' AND status = 'FINISHED'")
        ):
            if run.data.params.get("jobs", str(counts["jobs"])) == str(counts["jobs"]):
                _restore(store, run.info.run_id, files)
                return
            store.client.delete_run(run.info.run_id)  # its training has gone on since
        tags = {"mlflow.runColor": "#000000" if points else "#FFFFFF"}  # or it has no line
        runs = sweep_page(store, sweep.id)
        with _new_run(store, name, "report", sweep.id, tags) as run_id:
            page = f"/#/experiments/{store.experiment_id}/runs/{run_id}/artifacts/report.html"
            note = [
                f"{link('Open the report', page)} · {link('Its runs', runs)}",
                f"{finished} of {counted(len(sweep.names), 'job')} finished.",
                as_code(sweep.command) if sweep.command else "",
            ]
            params = counts | ({"command": sweep.command} if sweep.command else {})
            _log_values(
                store, run_id, list(points), params, {NOTE_TAG: "\n\n".join(note)[:_MAX_VALUE]}
            )
            _upload(store, run_id, files)
        back = f"\n\nPart of {link(name[:80], runs)}: {link('its report', page)}"
        for run in store.search(f"tags.`sweep.{sweep.id}` = 'run'"):
            own = run.data.tags.get(NOTE_TAG, "") + back
            if len(own) <= _MAX_VALUE:
                store.client.set_tag(run.info.run_id, NOTE_TAG, own)


def close_abandoned(store: Store, sweep_id: str | None) -> None:
    """Ends the runs and reports of processes that were killed while they were logging."""
    with store.writing():
        for run in list(store.search(f"tags.`{KIND_TAG}` LIKE '%' AND status = 'RUNNING'")):
            since = float(run.data.tags.get(_SINCE_TAG, run.info.start_time / 1000))
            is_old = time.time() - since > 3600 * _LONGEST_UPLOAD_HOURS
            # An SQLite store is written by one process at a time, and that is now this one.
            if sqlite_file(store.uri) or is_old or f"sweep.{sweep_id}" in run.data.tags:
                store.client.set_terminated(run.info.run_id, "KILLED")


def _places(
    folder: Path, names: set[str], on_top: Collection[str] = ()
) -> list[tuple[Path, str | None]]:
    """Each file, and the folder that it goes to among the artifacts."""
    present = [name for name in sorted(names) if (folder / name).is_file()]
    present.sort(key=lambda name: name == "run.json")  # last, as in a run's folder
    # MLflow's Compare page shows no folders.
    copies = [(folder / name, None) for name in present if name in on_top]
    return [*copies, *((folder / name, posixpath.dirname(name) or None) for name in present)]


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
    store: Store,
    name: str,
    kind: str,
    sweep_id: str,
    tags: dict[str, str],
    end: str = "FINISHED",
    times: tuple[float, float] | None = None,
) -> Iterator[str]:
    tags = tags | _membership(sweep_id, kind)
    tags |= {
        KIND_TAG: kind,
        FORMAT_TAG: str(FORMAT_VERSION),
        "effdim.version": __version__,
        "effdim.host": socket.gethostname(),
        "effdim.process": str(os.getpid()),
        _SINCE_TAG: str(int(time.time())),
        "mlflow.user": psutil.Process().username(),
    }
    start_time, end_time = [int(1000 * each) for each in times] if times else [None, None]
    tags = {key: value[:_MAX_VALUE] for key, value in tags.items() if value}
    # A run exists only while it is being written, and signals wait, so none is left RUNNING.
    with uninterrupted():
        run = store.client.create_run(store.experiment_id, start_time, tags, name[:250])
        run_id = run.info.run_id
        try:
            yield run_id
        except Exception as error:
            if "timed out" not in str(error):  # or it would be waited for a second time
                with suppress(Exception):
                    check_reachable(store.uri)
                    store.client.set_terminated(run_id, "FAILED")
            raise
        store.client.set_terminated(run_id, end, end_time)


def _log_values(
    store: Store,
    run_id: str,
    points: list[tuple[str, float, int]],
    params: dict[str, Any] | None = None,
    tags: dict[str, str] | None = None,
) -> None:
    from mlflow.entities import Metric, Param, RunTag

    now = int(time.time() * 1000)
    store.client.log_batch(
        run_id,
        metrics=[Metric(key, value, now, step) for key, value, step in points],
        params=[Param(key, as_text(value)[:_MAX_VALUE]) for key, value in (params or {}).items()],
        tags=[RunTag(key, value) for key, value in (tags or {}).items()],
    )


def _membership(sweep_id: str, kind: str) -> dict[str, str]:
    return {f"sweep.{sweep_id}": kind} if sweep_id else {}
