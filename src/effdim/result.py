"""A run's tables, saved and loaded."""

import json
import zipfile
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from effdim.errors import EffdimError, first_line
from effdim.results.labels import run_name
from effdim.storage.atomic import atomic_file, write_json
from effdim.storage.spreadsheet import read_csv, write_csv
from effdim.storage.version import check_format

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TABLES = ("samples", "profile", "sinks")
_ABLATION_TABLES = ("ablation", "functional")
_TEXT_COLUMNS = ("condition", "view", "layer_name", "metric", "token", "subspace")
DATA_FILES = (*(f"{name}.csv" for name in _TABLES + _ABLATION_TABLES), "spectra.npz", "run.json")


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """One run. The tables are those of the CSV files of the same names."""

    samples: pd.DataFrame
    profile: pd.DataFrame
    sinks: pd.DataFrame
    spectra: dict[str, np.ndarray]  # "condition/view/sample" -> (layers, ceiling)
    info: dict[str, Any]  # run.json
    ablation: pd.DataFrame | None = None
    functional: pd.DataFrame | None = None

    def __repr__(self) -> str:
        return f"<effdim.Result: {run_name(self.info['settings'])}>"

    def plot(self) -> "Figure":
        """The profile of effdim across layers, real against control, a panel a view."""
        from effdim.figures.profile import profile_figure

        return profile_figure(self)

    def save(self, folder: str | PathLike[str]) -> None:
        """Write the run's files and figures, in place of any run that the folder held."""
        from effdim.figures import save_figures

        folder = Path(folder).expanduser()
        # run.json goes first and comes last, so that a folder that has one holds one whole run.
        for name in reversed(DATA_FILES):
            (folder / name).unlink(missing_ok=True)
        for name in _TABLES + _ABLATION_TABLES:
            if (table := getattr(self, name)) is not None:
                write_csv(folder / f"{name}.csv", table)
        with atomic_file(folder / "spectra.npz") as file:
            np.savez(file, allow_pickle=False, **self.spectra)
        save_figures(self, folder / "figures")
        write_json(folder / "run.json", self.info)


def load(run_folder: str | PathLike[str]) -> Result:
    """The result that a run wrote to this folder."""
    folder = Path(run_folder).expanduser()
    if not (folder / "run.json").exists():
        raise EffdimError(
            f"{folder} holds no finished run: it has no run.json. "
            "In a sweep's folder, each run is a numbered subfolder."
        )
    try:
        info = json.loads((folder / "run.json").read_text("utf-8"))
        check_format(info, folder)
        has_ablation = info["settings"]["ablation"]["kind"] != "none"
        names = _TABLES + _ABLATION_TABLES * has_ablation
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
    return Result(spectra=spectra, info=info, **tables)


def _check_whole(samples: pd.DataFrame, profile: pd.DataFrame, spectra: dict[str, Any]) -> None:
    if len(samples) != sum(map(len, spectra.values())):
        raise ValueError("samples.csv does not match spectra.npz")
    metrics = len(samples.columns) - samples.columns.get_loc("effdim")
    series = {1: 1, 2: 3}[samples["condition"].nunique()] * samples["view"].nunique() * metrics
    if len(profile) != series * samples["layer"].nunique():
        raise ValueError("profile.csv does not match samples.csv")
