"""MLflow stores absolute paths to artifacts. Ours lie beside the database, wherever that goes."""

import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname


def artifact_folder(database: Path) -> Path:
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
