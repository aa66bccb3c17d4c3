"""Logging finished runs, failed jobs and reports to MLflow."""

import getpass
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from effdim.ledger import Outcome, Sweep
from effdim.results.labels import flat_settings, run_name
from effdim.settings import Settings
from effdim.signals import uninterrupted
from effdim.storage.version import FORMAT_VERSION
from effdim.tracking.store import FORMAT_TAG, Store, check_reachable
from effdim.version import __version__
from effdim.wording import as_text

if TYPE_CHECKING:
    from effdim.result import Result

KIND_TAG = "effdim.kind"
CAUSE_TAG = "effdim.cause"
IDENTITY_TAG = "effdim.identity"
RUNS = f"tags.`{KIND_TAG}` = 'run'"
_MAX_VALUE = 5000  # characters; MLflow refuses a little more


def in_sweep(sweep_id: str) -> str:
    return f"tags.`sweep.{sweep_id}` = 'run'"


def log_result(store: Store, result: "Result", folder: Path, outcome: Outcome, reuse: bool) -> None:
    from effdim.figures.colours import PALETTE
    from effdim.results.files import DATA_FILES
    from effdim.tracking.metric_keys import metric_points

    record, colour = result.record, {"mlflow.runColor": PALETTE[outcome.number % len(PALETTE)]}
    with store.writing():
        for run in store.search(f"tags.`{IDENTITY_TAG}` = '{result.identity}'"):
            if run.info.status == "RUNNING":
                # Its process was killed. If it is alive after all, it will set its own status.
                store.client.set_terminated(run.info.run_id, "KILLED")
            elif run.info.status == "FINISHED" and reuse:
                for key, value in (_membership(outcome.sweep, "run") | colour).items():
                    store.client.set_tag(run.info.run_id, key, value)
                return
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
            for path in (folder / name for name in DATA_FILES):
                if path.exists():
                    store.client.log_artifact(run_id, str(path))
            if (folder / "figures").is_dir():
                store.client.log_artifacts(run_id, str(folder / "figures"), "figures")


def log_failure(store: Store, settings: Settings, outcome: Outcome) -> None:
    tags = {CAUSE_TAG: outcome.cause, "mlflow.note.content": _as_code(outcome.cause)}
    with store.writing(), _new_run(store, outcome.name, "run", outcome.sweep, tags, "FAILED") as id:
        _log_values(store, id, flat_settings(settings), [])


def log_report(store: Store, sweep: Sweep) -> None:
    with store.writing():
        if store.search(f"tags.`sweep.{sweep.id}` = 'report' AND attributes.status = 'FINISHED'"):
            return
        with _new_run(store, f"report {sweep.id}", "report", sweep.id, {}) as run_id:
            for name in ("report.html", "results.csv"):
                store.client.log_artifact(run_id, str(sweep.folder / name))
            if (sweep.folder / "figures").is_dir():
                store.client.log_artifacts(run_id, str(sweep.folder / "figures"), "figures")


def close_abandoned(store: Store, sweep_id: str) -> None:
    """Ends the runs of workers that were killed while they were logging."""
    with store.writing():
        for run in store.search(f"{in_sweep(sweep_id)} AND attributes.status = 'RUNNING'"):
            store.client.set_terminated(run.info.run_id, "KILLED")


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
