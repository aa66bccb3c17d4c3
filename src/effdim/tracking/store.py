"""Opening an MLflow store: safely beside other processes, and quickly giving up on a dead one."""

import logging
import os
import shlex
import sqlite3
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from filelock import FileLock

from effdim.credentials import redact
from effdim.errors import EffdimError, first_line, require_extra
from effdim.settings import TrackingSettings
from effdim.storage.version import FORMAT_VERSION

DEFAULT_URI = "sqlite:///outputs/mlflow.db"
PROBE_SECONDS = 5
RETRY_AFTER_SECONDS = 60
FORMAT_TAG = "effdim.format_version"
_SQLITE = "sqlite:///"
_DATABASES = ("postgresql", "mysql", "mssql")
# MLflow's own defaults send telemetry, and wait minutes for a server that is down.
_ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "6",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_LOGGING_LEVEL": "CRITICAL",
    "PGCONNECT_TIMEOUT": str(PROBE_SECONDS),
}
_down_since: dict[str, float] = {}


class StoreError(EffdimError):
    """The store cannot be used as it is."""


class Unreachable(StoreError):
    """The store does not answer."""


@dataclass(frozen=True)
class Store:
    uri: str
    client: Any
    experiment_id: str

    @contextmanager
    def writing(self) -> Iterator[None]:
        with _translated(self.uri), _exclusive(self.uri):
            yield

    def reading(self) -> AbstractContextManager[None]:
        return _translated(self.uri)

    def search(self, condition: str) -> list[Any]:
        runs, token = [], None
        with self.reading():
            while True:
                page = self.client.search_runs([self.experiment_id], condition, page_token=token)
                runs += page
                if not (token := page.token):
                    return runs

    @property
    def ui_command(self) -> str | None:
        """How to start the UI, unless the store is a server that has its own."""
        if self.uri.startswith("http"):
            return None
        beside = Path(sys.executable).with_name("mlflow")
        program = str(beside) if beside.exists() else "mlflow"
        words = [program, "ui", "--backend-store-uri", redact(self.uri)]
        return f"MLFLOW_DISABLE_TELEMETRY=true {shlex.join(words)}"

    def directions(self, condition: str) -> str:
        """How to see the runs that meet a condition."""
        start = f"MLflow:  {self.ui_command}\n" if self.ui_command else ""
        return f"{start}Open:    {self.link(condition)}"

    def link(self, condition: str) -> str:
        host = "http://127.0.0.1:5000" if self.ui_command else redact(self.uri).replace("***@", "")
        return host.rstrip("/") + _runs_path(self.experiment_id, condition)


def resolve_uri(uri: str | None) -> str:
    uri = uri or os.environ.get("MLFLOW_TRACKING_URI") or DEFAULT_URI
    if uri.startswith(_SQLITE):
        return f"{_SQLITE}{Path(uri.removeprefix(_SQLITE)).expanduser().absolute()}"
    if not uri.startswith(("http://", "https://", "databricks", *_DATABASES)):
        raise StoreError(
            f"MLflow cannot track to {redact(uri)}.\n"
            "Use tracking.uri=sqlite:///path/to/mlflow.db, or a server's http:// address."
        )
    return uri


def open_store(tracking: TrackingSettings, create: bool = True) -> Store:
    uri = resolve_uri(tracking.uri)
    for name, value in _ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    check_reachable(uri)
    database = _sqlite_file(uri)
    if database and not create and not database.exists():
        raise StoreError(f"There is no MLflow store at {database}. Name one with --uri.")
    with _translated(uri), _exclusive(uri):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            from mlflow import MlflowClient

            logging.getLogger("alembic").setLevel(logging.CRITICAL)
            client = MlflowClient(uri)
        experiment = client.get_experiment_by_name(tracking.experiment)
        if experiment is None and not create:
            raise StoreError(f"{redact(uri)} has no experiment {tracking.experiment!r}.")
        experiment = experiment or _create_experiment(client, tracking.experiment, database)
        if experiment.lifecycle_stage != "active":
            raise StoreError(
                f"The MLflow experiment {tracking.experiment!r} is deleted. Choose another "
                "tracking.experiment,\nor run: mlflow experiments restore --experiment-id "
                f"{experiment.experiment_id}"
            )
        if database:
            _follow_move(database)
    return Store(uri, client, experiment.experiment_id)


def check_reachable(uri: str) -> None:
    """One short try. After a failure, this process gives up on the store for a while."""
    if time.monotonic() - _down_since.get(uri, -RETRY_AFTER_SECONDS) >= RETRY_AFTER_SECONDS:
        if _answers(uri):
            return
        _down_since[uri] = time.monotonic()
    raise Unreachable(f"MLflow at {redact(uri)} does not answer.")


def _answers(uri: str) -> bool:
    if uri.startswith("http"):
        import requests

        try:
            requests.get(f"{uri.rstrip('/')}/health", timeout=PROBE_SECONDS)
        except requests.exceptions.SSLError:
            pass  # it is there, and MLflow has its own settings for certificates
        except requests.RequestException:
            return False
    elif uri.startswith(_DATABASES):
        from sqlalchemy import NullPool, create_engine
        from sqlalchemy.exc import OperationalError

        if uri.startswith("postgresql"):
            require_extra("psycopg", "postgres", "A PostgreSQL store")
        try:
            with _translated(uri, passing=OperationalError):
                create_engine(uri, poolclass=NullPool).connect().close()
        except OperationalError:
            return False
    return True


def _create_experiment(client: Any, name: str, database: Path | None) -> Any:
    location = _artifact_folder(database).as_uri() if database else None
    try:
        number = client.create_experiment(name, location, {FORMAT_TAG: str(FORMAT_VERSION)})
    except Exception as error:
        if getattr(error, "error_code", None) != "RESOURCE_ALREADY_EXISTS":
            raise
    else:  # a fresh browser opens the UI in a mode that shows no runs
        note = f"[Compare the runs layer by layer]({_runs_path(number, '')})"
        client.set_experiment_tag(number, "mlflow.note.content", note)
    return client.get_experiment_by_name(name)


def _runs_path(experiment_id: str, condition: str) -> str:
    return (
        f"/#/experiments/{experiment_id}/runs?workflowType=machine_learning"
        f"&compareRunsMode=CHART&searchFilter={quote(condition, safe='')}"
    )


def _follow_move(database: Path) -> None:
    """MLflow stores absolute paths to artifacts. Point ours at the folder beside the database."""
    from mlflow.utils.file_utils import local_file_uri_to_path

    here = _artifact_folder(database)
    with closing(sqlite3.connect(database, timeout=60)) as db, db:
        ours = db.execute(
            "SELECT experiment_id, artifact_location FROM experiments WHERE experiment_id IN "
            "(SELECT experiment_id FROM experiment_tags WHERE key = ?)",
            [FORMAT_TAG],
        ).fetchall()
        for number, old in ours:
            if not old.startswith("file:") or not old.endswith(f"/{here.name}"):
                continue  # made through a server, which keeps the artifacts itself
            there = Path(local_file_uri_to_path(old))
            if there == here or (there.exists() and not here.exists()):
                continue  # nothing has moved, or only the database has
            values = {"old": old, "new": here.as_uri(), "number": number}
            db.execute(
                "UPDATE experiments SET artifact_location = :new WHERE experiment_id = :number",
                values,
            )
            db.execute(
                "UPDATE runs SET artifact_uri = :new || substr(artifact_uri, length(:old) + 1) "
                "WHERE experiment_id = :number AND substr(artifact_uri, 1, length(:old)) = :old",
                values,
            )


def _artifact_folder(database: Path) -> Path:
    return database.with_name("mlartifacts")


def _sqlite_file(uri: str) -> Path | None:
    return Path(uri.removeprefix(_SQLITE)) if uri.startswith(_SQLITE) else None


def _exclusive(uri: str) -> AbstractContextManager[Any]:
    """Processes that set up or write one SQLite file together fail, so they take turns."""
    database = _sqlite_file(uri)
    return FileLock(f"{database}.lock") if database else nullcontext()


@contextmanager
def _translated(uri: str, passing: type[Exception] = EffdimError) -> Iterator[None]:
    try:
        yield
    except passing:
        raise
    except Exception as error:  # MLflow passes on the errors of every library below it
        cause = redact(first_line(error, limit=10_000))[:300]
        if any(word in cause for word in ("Max retries exceeded", "timed out", "timeout")):
            _down_since[uri] = time.monotonic()
            raise Unreachable(f"MLflow at {redact(uri)} stopped answering.") from None
        raise StoreError(f"MLflow at {redact(uri)} failed: {cause}") from None
