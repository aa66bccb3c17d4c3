"""A run, to and from its folder. It goes by the run's own list of contents."""

import json
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from effdim.errors import EffdimError, first_line
from effdim.runs.contents import Arrays, in_order
from effdim.runs.data import RunData, contents_of
from effdim.runs.earlier_formats import check_format_1, record_in
from effdim.runs.labels import condition_names
from effdim.storage.atomic import write_json
from effdim.storage.folders import OwnedFiles
from effdim.storage.spreadsheet import read_csv, write_csv
from effdim.storage.tensors import TensorFile, write_tensors
from effdim.storage.version import check_format

RECORD_FILE = "run.json"
_DAMAGE = (OSError, ValueError, KeyError, TypeError, AttributeError, EOFError, zipfile.BadZipFile)


def save_run(run: RunData, folder: Path, figures: Mapping[str, Callable[[Path], None]]) -> None:
    """In place of any run that the folder held. `figures` write the files that name them."""
    # run.json comes last, so that a folder that has one holds one whole run.
    needed = [*run.contents.data_files, RECORD_FILE]
    with files_of_run(folder).replacing(needed, list(figures)) as (draft, free):
        for name, table in run.contents.tables.items():
            write_csv(draft / table.file, run.tables[name])
        for name, arrays in run.contents.arrays.items():
            if arrays.is_large:
                write_tensors(draft / arrays.file, run.arrays[name], run.identity)
            else:
                np.savez(draft / arrays.file, **run.arrays[name])  # type: ignore[arg-type]
        for name in free:
            figures[name](draft / name)
        write_json(draft / RECORD_FILE, run.info)


def read_info(folder: Path) -> dict[str, Any]:
    if not (folder / RECORD_FILE).exists():
        raise EffdimError(
            f"{folder} holds no finished run: it has no run.json. "
            "In a sweep's folder, each run is a subfolder, numbered from 0."
        )
    with _damage_reported(folder):
        info = json.loads((folder / RECORD_FILE).read_bytes())
        check_format(info, folder)
        record_in(info)
        contents_of(info)
    return info


def read_run(folder: Path) -> RunData:
    run = RunData(read_info(folder), {}, {})
    with _damage_reported(folder):
        for name, table in run.contents.tables.items():
            run.tables[name] = in_order(table, read_csv(folder / table.file, table.text_names))
        for name, arrays in run.contents.arrays.items():
            run.arrays[name] = _read_arrays(folder, arrays, run.record.identity)
        record = run.record
        spectra = len(condition_names(run.settings)) * len(run.settings.views) * record.text.samples
        if len(run.spectra) != spectra:
            raise ValueError(f"spectra.npz has {len(run.spectra)} of its {spectra} arrays")
        if record.format_version == 1:
            check_format_1(run.tables, dict(run.spectra), record)
    return run


def files_of_run(folder: Path) -> OwnedFiles:
    return OwnedFiles(folder, "run", _implied_files(folder))


def _implied_files(folder: Path) -> Iterator[str]:
    """Those that a folder's run.json stands for, if it has no list of them."""
    with suppress(EffdimError):
        contents = contents_of(read_info(folder))
        yield from (*contents.data_files, RECORD_FILE, *contents.figure_files)


def _read_arrays(folder: Path, arrays: Arrays, identity: str) -> Mapping[str, np.ndarray]:
    path = folder / arrays.file
    if arrays.is_large:
        return TensorFile(path.absolute(), identity)
    with path.open("rb") as file, np.load(file) as stored:
        if arrays.count not in (None, len(stored)):
            raise ValueError(f"{arrays.file} has {len(stored)} of its {arrays.count} arrays")
        return dict(stored)


@contextmanager
def _damage_reported(folder: Path) -> Iterator[None]:
    try:
        yield
    except EffdimError:
        raise
    except _DAMAGE as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else first_line(error)
        raise EffdimError(f"The run in {folder} is damaged ({cause}). Run it again.") from None
