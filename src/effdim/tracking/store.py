"""Opening an MLflow store, safely beside other processes, and wherever it has been moved."""

import logging
import os
import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from effdim.messages.credentials import masked
from effdim.settings import TrackingSettings
from effdim.storage.processes import locked
from effdim.storage.version import FORMAT_VERSION
from effdim.tracking.connection import (
    StoreError,
    check_reachable,
    mlflow_command,
    resolve_uri,
    sqlite_file,
    translated,
)

FORMAT_TAG = "effdim.format_version"
KIND_TAG = "effdim.kind"
RUNS = f"tags.`{KIND_TAG}` = 'run'"  # the condition that leaves out reports
RUNS_PER_PAGE = 100  # each comes with hundreds of metrics


@dataclass(frozen=True)
class Store:
    uri: str
    client: Any
    experiment: Any

    @property
    def experiment_id(self) -> str:
        return str(self.experiment.experiment_id)

    @contextmanager
    def writing(self) -> Iterator[None]:
        with translated(self.uri), _exclusive(self.uri):
            yield

    def search(self, condition: str) -> Iterator[Any]:
        token = None
        while True:
            with translated(self.uri):
                page = self.client.search_runs(
                    [self.experiment_id], condition, max_results=RUNS_PER_PAGE, page_token=token
                )
            yield from page
            token = page.token
            if not token:
                return

    def artifacts_of(self, run: Any) -> str:
        """Their URI, also where the store has moved and no command has written to it since."""
        database = sqlite_file(self.uri)
        old = self.experiment.artifact_location
        if database and has_moved(old, database):
            return str(run.info.artifact_uri.replace(old, artifact_folder(database).as_uri(), 1))
        return str(run.info.artifact_uri)


def open_store(tracking: TrackingSettings, writes: bool = True) -> Store:
    """Without `writes`, nothing in the store is made or changed."""
    uri = resolve_uri(tracking.uri)
    check = check_reachable if writes else check_exists
    check(uri)
    database = sqlite_file(uri)
    with translated(uri), _exclusive(uri):
        from mlflow import MlflowClient

        if database and not database.exists():
            database.parent.mkdir(parents=True, exist_ok=True)
            database.touch()  # SQLite would keep the user's group from writing, whatever the umask

        logging.getLogger("alembic").setLevel(logging.CRITICAL)
        client = MlflowClient(uri)
        if database and writes:
            for each in client.search_experiments(filter_string=f"tags.`{FORMAT_TAG}` LIKE '%'"):
                if has_moved(each.artifact_location, database):
                    follow_move(database, each.experiment_id, each.artifact_location)
        name = tracking.experiment or os.environ.get("MLFLOW_EXPERIMENT_NAME")
        number = os.environ.get("MLFLOW_EXPERIMENT_ID")
        name = name or (client.get_experiment(number).name if number else "effdim")
        experiment = client.get_experiment_by_name(name)
        if experiment is None and not writes:
            raise StoreError(f"{masked(uri)} has no experiment {name!r}.")
        experiment = experiment or _create_experiment(client, name, database)
    if experiment.lifecycle_stage != "active":
        words = ("experiments", "restore", "--experiment-id", experiment.experiment_id)
        raise StoreError(
            f"The MLflow experiment {name!r} is deleted. Choose another tracking.experiment,\n"
            f"or run: {mlflow_command(*words, MLFLOW_TRACKING_URI=masked(uri))}"
        )
    return Store(uri, client, experiment)


def check_exists(uri: str) -> None:
    check_reachable(uri)
    database = sqlite_file(uri)
    if database and not database.exists():
        raise StoreError(f"There is no MLflow store at {database}. Name one with --uri.")


def _create_experiment(client: Any, name: str, database: Path | None) -> Any:
    location = artifact_folder(database).as_uri() if database else None
    try:
        client.create_experiment(name, location, {FORMAT_TAG: str(FORMAT_VERSION)})
    except Exception as error:
        if getattr(error, "error_code", None) != "RESOURCE_ALREADY_EXISTS":
            raise
    return client.get_experiment_by_name(name)


def _exclusive(uri: str) -> AbstractContextManager[Any]:
    """Processes that set up or write one SQLite file together fail, so they take turns."""
    database = sqlite_file(uri)
    return locked(Path(f"{database}.lock")) if database else nullcontext()


def artifact_folder(database: Path) -> Path:
    """MLflow stores absolute paths. Our artifacts lie beside the database, wherever that goes."""
    return database.with_name("mlartifacts")


def has_moved(location: str, database: Path) -> bool:
    """Whether an experiment's artifacts are now beside the database, and not where it says."""
    here = artifact_folder(database)
    if not location.startswith("file:") or not location.endswith(f"/{here.name}"):
        return False  # made through a server, which keeps the artifacts itself
    there = Path(url2pathname(urlsplit(location).path))
    if not there.is_dir():
        return there.resolve() != here.resolve()
    # Both places may hold artifacts: after a copy the same runs', and else someone else's.
    runs = [each.name for each in there.iterdir()]
    is_copy = here.is_dir() and (not runs or any((here / run).exists() for run in runs))
    return is_copy and not here.samefile(there)


def follow_move(database: Path, experiment_id: str, old: str) -> None:
    """MLflow has no call for this, so it is done in its tables."""
    values = {"old": old, "new": artifact_folder(database).as_uri(), "number": int(experiment_id)}
    with closing(sqlite3.connect(database, timeout=60)) as db, db:
        db.execute(
            "UPDATE experiments SET artifact_location = :new WHERE experiment_id = :number", values
        )
        db.execute(
            "UPDATE runs SET artifact_uri = :new || substr(artifact_uri, length(:old) + 1) "
            "WHERE experiment_id = :number AND substr(artifact_uri, 1, length(:old)) = :old",
            values,
        )
