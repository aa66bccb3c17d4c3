"""A run's data, to and from its folder."""

import json
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from effdim.errors import EffdimError, first_line
from effdim.results.analyses import ANALYSES, analyses_of
from effdim.results.data import RunData
from effdim.results.record import Record, typed
from effdim.storage.atomic import atomic_file
from effdim.storage.spreadsheet import read_csv, write_csv
from effdim.storage.version import check_format

RECORD_FILE = "run.json"
_MAIN_TABLES = ("samples", "profile", "sinks")
_TABLES = (*_MAIN_TABLES, *(name for analysis in ANALYSES for name in analysis.tables))
_TEXT_COLUMNS = ("condition", "view", "layer_name", "metric", "token", "subspace")
DATA_FILES = (*(f"{name}.csv" for name in _TABLES), "spectra.npz", RECORD_FILE)


def write_data(run: RunData, folder: Path) -> None:
    """Everything but the record, which marks a folder as whole and so comes last."""
    for name in _TABLES:
        if (table := getattr(run, name)) is not None:
            write_csv(folder / f"{name}.csv", table)
    with atomic_file(folder / "spectra.npz") as file:
        np.savez(file, allow_pickle=False, **run.spectra)


def read_data(folder: Path) -> dict[str, Any]:
    """The fields of `RunData`."""
    if not (folder / RECORD_FILE).exists():
        raise EffdimError(
            f"{folder} holds no finished run: it has no run.json. "
            "In a sweep's folder, each run is a numbered subfolder."
        )
    try:
        info = json.loads((folder / RECORD_FILE).read_text("utf-8"))
        check_format(info, folder)
        record = typed(Record, info)
        names = [*_MAIN_TABLES, *(x for each in analyses_of(record.settings) for x in each.tables)]
        tables = {name: read_csv(folder / f"{name}.csv", _TEXT_COLUMNS) for name in names}
        with (folder / "spectra.npz").open("rb") as file, np.load(file) as stored:
            spectra = dict(stored)
        _check_whole(tables["samples"], tables["profile"], spectra)
    except EffdimError:
        raise
    except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise EffdimError(
            f"The run in {folder} is damaged ({first_line(error)}). Run it again."
        ) from None
    return tables | {"spectra": spectra, "info": info}


def _check_whole(samples: pd.DataFrame, profile: pd.DataFrame, spectra: dict[str, Any]) -> None:
    if len(samples) != sum(map(len, spectra.values())):
        raise ValueError("samples.csv does not match spectra.npz")
    metrics = len(samples.columns) - samples.columns.get_loc("effdim")
    series = {1: 1, 2: 3}[samples["condition"].nunique()] * samples["view"].nunique() * metrics
    if len(profile) != series * samples["layer"].nunique():
        raise ValueError("profile.csv does not match samples.csv")
