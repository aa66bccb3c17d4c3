"""A run's data, to and from its folder."""

import json
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from effdim.errors import EffdimError, first_line
from effdim.runs.analyses import ANALYSES, analyses_of
from effdim.runs.data import RunData
from effdim.runs.earlier_formats import in_order
from effdim.runs.record import Record, typed
from effdim.settings import Settings
from effdim.storage.atomic import atomic_file
from effdim.storage.spreadsheet import read_csv, write_csv
from effdim.storage.tensors import TensorFile, write_tensors
from effdim.storage.version import check_format

RECORD_FILE = "run.json"
KEPT_FILE = "kept.safetensors"
_MAIN_TABLES = ["samples", "profile", "sinks"]
TABLES = [*_MAIN_TABLES, *(name for analysis in ANALYSES for name in analysis.tables)]
_TEXT_COLUMNS = ("condition", "view", "layer_name", "metric", "token", "subspace")
_DAMAGE = (OSError, ValueError, KeyError, TypeError, AttributeError, EOFError, zipfile.BadZipFile)


def data_files(settings: Settings) -> list[str]:
    """The files of a run with these settings, apart from its record."""
    names = [f"{x}.csv" for x in _tables(settings)] + [f"{x}.npz" for x in _archives(settings)]
    return [*names, KEPT_FILE] if settings.keep.states or settings.keep.components else names


def write_data(run: RunData, folder: Path) -> None:
    for name in _tables(run.settings):
        write_csv(folder / f"{name}.csv", getattr(run, name))
    for name in _archives(run.settings):
        with atomic_file(folder / f"{name}.npz") as file:
            np.savez(file, allow_pickle=False, **getattr(run, name))
    if KEPT_FILE in data_files(run.settings):
        write_tensors(folder / KEPT_FILE, run.kept, run.identity)


def read_record(folder: Path) -> tuple[dict[str, Any], Record]:
    if not (folder / RECORD_FILE).exists():
        raise EffdimError(
            f"{folder} holds no finished run: it has no run.json. "
            "In a sweep's folder, each run is a numbered subfolder."
        )
    try:
        info = json.loads((folder / RECORD_FILE).read_bytes())
        check_format(info, folder)
        return info, typed(Record, info)
    except EffdimError:
        raise
    except _DAMAGE as error:
        raise _damaged(folder, error) from None


def read_data(folder: Path) -> dict[str, Any]:
    """The fields of `RunData`."""
    info, record = read_record(folder)
    fields: dict[str, Any] = {"info": info}
    try:
        for name in _archives(record.settings):
            with (folder / f"{name}.npz").open("rb") as file, np.load(file) as stored:
                fields[name] = dict(stored)
        tables = {x: read_csv(folder / f"{x}.csv", _TEXT_COLUMNS) for x in _tables(record.settings)}
        fields |= in_order(tables, fields["spectra"], record)
    except _DAMAGE as error:
        raise _damaged(folder, error) from None
    if KEPT_FILE in data_files(record.settings):
        fields["kept"] = TensorFile((folder / KEPT_FILE).absolute(), record.identity)
    return fields


def _tables(settings: Settings) -> list[str]:
    return [*_MAIN_TABLES, *(x for y in analyses_of(settings) for x in y.tables)]


def _archives(settings: Settings) -> list[str]:
    return ["spectra", "halves"] if settings.metrics.halves else ["spectra"]


def _damaged(folder: Path, error: Exception) -> EffdimError:
    cause = f"{error} is missing" if isinstance(error, KeyError) else first_line(error)
    return EffdimError(f"The run in {folder} is damaged ({cause}). Run it again.")
