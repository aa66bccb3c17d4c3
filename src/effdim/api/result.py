"""A run, as users get it."""

from collections.abc import Iterator
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from effdim.errors import EffdimError, did_you_mean
from effdim.figures.of_a_run import figure_files, save_figures
from effdim.runs import kept
from effdim.runs.data import RunData
from effdim.runs.files import RECORD_FILE, data_files, read_data, read_record, write_data
from effdim.runs.labels import run_name
from effdim.runs.tables import metric_names
from effdim.storage.atomic import write_json
from effdim.storage.ownership import OwnedFiles
from effdim.storage.tensors import check_writable

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Result(RunData):
    """One run. `view=None` is its first view, except in `plot`, where it is all of them."""

    def __repr__(self) -> str:
        return f"<effdim.Result: {run_name(self.settings)}>"

    def plot(self, metric: str = "effdim", view: str | None = None, ax: Any = None) -> "Figure":
        """A metric across layers, real against control. `ax` is one Axes, or one for each view."""
        from effdim.figures.profile import profile_figure

        if metric not in (known := metric_names(self.samples)):
            hint = did_you_mean(metric, known) or f" It has {', '.join(known)}."
            raise EffdimError(f"The run has no metric {metric!r}.{hint}")
        return profile_figure(self, metric, [self._view(view)] if view else self.settings.views, ax)

    def states(self, layer: int, view: str | None = None) -> np.ndarray:
        """The kept rows, float32 (rows, width): masked and reduced, but not scaled or centred."""
        return kept.states(self, layer, self._view(view))

    def rows(self, view: str | None = None) -> pd.DataFrame:
        """Where each row of `states` came from."""
        return kept.rows(self, self._view(view))

    def components(self, layer: int, view: str | None = None) -> kept.Components:
        """The layer's mean and principal components, pooled over all the real windows."""
        return kept.components(self, layer, self._view(view))

    def top_tokens(
        self, layer: int, component: int, view: str | None = None, count: int = 10
    ) -> pd.DataFrame:
        """The kept rows with the highest and the lowest scores on a component, counted from 0."""
        return kept.top_tokens(self, layer, component, self._view(view), count)

    def save(self, folder: str | PathLike[str]) -> None:
        """Write the run's files and figures, in place of any run that the folder held."""
        save(self, Path(folder).expanduser())

    def _view(self, view: str | None) -> str:
        views = self.settings.views
        if view is not None and view not in views:
            raise EffdimError(f"The run has no view {view!r}. It has {', '.join(views)}.")
        return view or views[0]


def save(result: Result, folder: Path, cache: Path | None = None) -> None:
    check_writable(result.kept, folder)  # before the folder's own run is touched
    needed = [*data_files(result.settings), RECORD_FILE]
    figures = files_of_run(folder).claim(needed, figure_files(result.settings))
    # run.json goes first and comes last, so that a folder that has one holds one whole run.
    (folder / RECORD_FILE).unlink(missing_ok=True)
    write_data(result, folder)
    save_figures(result, folder, figures, cache and cache / "figures" / result.identity)
    write_json(folder / RECORD_FILE, result.info)


def load(run_folder: str | PathLike[str]) -> Result:
    """The result that a run wrote to this folder."""
    return Result(**read_data(Path(run_folder).expanduser()))


def files_of_run(folder: Path) -> OwnedFiles:
    return OwnedFiles(folder, "run", _implied_files(folder))


def _implied_files(folder: Path) -> Iterator[str]:
    """Those that a folder's run.json stands for, if it has no list of them."""
    with suppress(EffdimError):
        settings = read_record(folder)[1].settings
        yield from (*data_files(settings), RECORD_FILE, *figure_files(settings))
