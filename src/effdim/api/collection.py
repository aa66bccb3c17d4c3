"""`effdim.collect`: many runs as one table."""

import warnings
from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from effdim.errors import EffdimError, EffdimWarning
from effdim.messages.wording import as_text
from effdim.report.runs import readable_runs
from effdim.runs.labels import flat_settings_of, varying_settings
from effdim.runs.ledger import Job, find_jobs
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

    `run` numbers the runs, and their settings are columns. Identical runs are taken once.
    """
    paths = [Path(folders)] if isinstance(folders, str | PathLike) else list(map(Path, folders))
    if not experiment and (filter or uri or not paths):
        raise EffdimError("Name folders, or experiment=. filter= and uri= go with the latter.")
    jobs: list[Job] = [job for path in paths for job in find_jobs(path, _warn)]
    failures: list[tuple[str, str]] = []
    found = []
    present: dict[str, None] = {}
    with TemporaryDirectory() as scratch:
        if experiment:
            from effdim.tracking.fetch import fetch_runs

            jobs += fetch_runs(TrackingSettings(uri, experiment), filter, Path(scratch))
        for run in readable_runs(jobs, failures):
            present |= dict.fromkeys(run.tables)
            if table in run.tables:
                found.append((run.record, run.tables[table]))
    for name, cause in failures:
        _warn(f"{name} is left out: {cause}")
    if not found:
        others = f" table must be one of {', '.join(present)}." if present else ""
        raise EffdimError(f"No readable run there has the table {table!r}.{others}")

    runs = flat_settings_of([record for record, _ in found])
    settings = pd.DataFrame(runs).map(lambda x: as_text(x) if isinstance(x, list) else x)
    # Two folders called "final" get names that tell them apart.
    names = {key: x for key, x in varying_settings(runs).items() if key in ("model", "dataset")}
    settings = settings.assign(**names).astype({"model.step": "Int64"})
    settings.insert(0, "run", settings.index + 1)
    rows = pd.concat([rows.assign(run=number) for number, (_, rows) in enumerate(found, 1)])
    return settings.merge(rows, on="run")


def _warn(message: str) -> None:
    warnings.warn(message, EffdimWarning, stacklevel=3)
