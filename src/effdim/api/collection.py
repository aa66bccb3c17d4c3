"""`effdim.collect`: many runs as one table."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit
from urllib.request import url2pathname

import pandas as pd

from effdim.errors import EffdimError, warn_caller
from effdim.findings.displays import headlines_of
from effdim.messages.credentials import redact
from effdim.messages.wording import as_text
from effdim.report.runs import readable
from effdim.runs.labels import flat_settings_of, varying_settings
from effdim.runs.ledger import Job, find_jobs
from effdim.runs.record import Record
from effdim.settings import TrackingSettings


def collect(
    folders: str | PathLike[str] | Iterable[str | PathLike[str]] = (),
    table: str = "profile",
    *,
    experiment: str | None = None,
    filter: str | None = None,
    uri: str | None = None,
) -> pd.DataFrame:
    """One table of every run at or below some folders, or in an MLflow experiment.

    `run` numbers the runs, and their settings are columns. The last are each run's `name`,
    `folder` and `training`. Identical runs are taken once. `table="headlines"` has a row a run.
    """
    paths = [Path(folders)] if isinstance(folders, str | PathLike) else list(map(Path, folders))
    if not experiment and (filter or uri or not paths):
        raise EffdimError("Name folders, or experiment=. filter= and uri= go with the latter.")
    jobs = [(job, str(job.folder)) for path in paths for job in find_jobs(path, warn_caller)]
    failures: list[tuple[str, str]] = []
    found: dict[tuple[str, str | None], tuple[Record, str, pd.DataFrame]] = {}
    present: dict[str, None] = {}
    with TemporaryDirectory() as scratch:
        if experiment:
            from effdim.tracking.fetch import fetch_runs

            fetched = fetch_runs(TrackingSettings(uri, experiment), filter, Path(scratch))
            jobs += [(job, _artifact_folder(job)) for job in fetched]
        for job, folder in jobs:
            run = readable(job, failures)
            if run is None:
                continue
            if table == "headlines":
                run.tables[table] = pd.DataFrame([headlines_of(run)])
            present |= dict.fromkeys([*run.tables, "headlines"])
            if table in run.tables:
                key = (run.identity, run.record.training)
                found.setdefault(key, (run.record, folder, run.tables[table]))
    warn_caller(*(f"{name} is left out: {cause}" for name, cause in failures))
    if not found:
        others = f" table must be one of {', '.join(present)}." if present else ""
        raise EffdimError(f"No readable run there has the table {table!r}.{others}")

    records, places, tables = zip(*found.values(), strict=True)
    runs = _settings_of(list(records))
    runs["name"] = [record.settings.name for record in records]
    runs["folder"] = places
    runs["training"] = [record.training for record in records]
    return _joined(runs, list(tables))


def _artifact_folder(job: Job) -> str:
    """Where MLflow keeps the run's files: a path if they are on this machine, or else a URI."""
    address = urlsplit(job.outcome.folder)
    if address.scheme == "file" and not address.netloc:
        return url2pathname(address.path)
    return redact(job.outcome.folder)


def _settings_of(records: list[Record]) -> pd.DataFrame:
    runs = flat_settings_of(records)
    settings = pd.DataFrame(runs).map(lambda x: as_text(x) if isinstance(x, list) else x)
    # Two folders called "final" get names that tell them apart.
    names = {key: x for key, x in varying_settings(runs).items() if key in ("model", "dataset")}
    return settings.assign(**names).astype({"model.step": "Int64"})


def _joined(runs: pd.DataFrame, tables: list[pd.DataFrame]) -> pd.DataFrame:
    """`runs` has a row for each table."""
    rows = pd.concat(tables, ignore_index=True)
    # A metric of the user's can have any name, such as "name" or "seed".
    taken = [name for name in rows if name in runs or name == "run"]
    rows = rows.rename(columns={name: f"table.{name}" for name in taken})
    runs.insert(0, "run", runs.index + 1)
    runs = runs.loc[runs.index.repeat(list(map(len, tables)))].reset_index(drop=True)
    last = ["name", "folder", "training"]
    return pd.concat([runs.drop(columns=last), rows, runs[last]], axis="columns")
