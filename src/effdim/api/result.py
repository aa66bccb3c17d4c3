"""A run, as users get it."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from effdim.analyses import export_model
from effdim.api.notebook import as_html
from effdim.errors import EffdimError, did_you_mean
from effdim.findings.displays import headlines_of
from effdim.findings.methods import methods
from effdim.findings.saving import save_with_figures
from effdim.findings.summary import small_table, summary
from effdim.runs import kept
from effdim.runs.data import RunData
from effdim.runs.files import read_run
from effdim.runs.kept import Components
from effdim.runs.labels import run_name

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def _table(name: str) -> Any:
    return property(lambda run: run.tables.get(name), doc=f"{name}.csv, if the run has it.")


class Result(RunData):
    """One run. `view=None` is its first view, except in `plot`, where it is all of them."""

    def __repr__(self) -> str:
        return f"<effdim.Result: {run_name(self.settings)}>"

    def __str__(self) -> str:
        return f"{summary(self)}\n\n{small_table(self).to_string()}"

    def _repr_html_(self) -> str:
        return as_html(summary(self), small_table(self), self.plot())

    def summary(self) -> str:
        """What was measured, and what it shows, in a few plain sentences."""
        return summary(self)

    def methods(self) -> str:
        """A paragraph for a paper: what was measured, how, and with which versions."""
        return methods(self)

    @property
    def headlines(self) -> dict[str, float]:
        """The single numbers by which runs are compared, with the ends of their intervals."""
        return headlines_of(self)

    ablation = _table("ablation")
    functional = _table("functional")
    scores = _table("scores")
    choices = _table("choices")
    outcomes = _table("outcomes")
    blocks = _table("blocks")
    pruning = _table("pruning")

    def plot(
        self,
        metric: str = "effdim",
        view: str | None = None,
        ax: Any = None,
        label: str | None = None,
        color: Any = None,
    ) -> "Figure":
        """A metric across layers, real against control. `ax` is one Axes, or one for each view.

        To overlay runs on `ax`, give each a `label`, which is its `name` by default. It then
        takes the axes' next colour, or `color`.
        """
        from effdim.figures.profile import profile_figure

        if metric not in self.metrics:
            hint = did_you_mean(metric, self.metrics) or f" It has {', '.join(self.metrics)}."
            raise EffdimError(f"The run has no metric {metric!r}.{hint}")
        views = [self._view(view)] if view else self.settings.views
        return profile_figure(self, metric, views, ax, label, color)

    def states(self, layer: int, view: str | None = None) -> np.ndarray:
        """The kept rows, float32 (rows, width): masked and reduced, but not scaled or centred."""
        return kept.states(self, layer, self._view(view))

    def rows(self, view: str | None = None) -> pd.DataFrame:
        """Where each row of `states` came from."""
        return kept.rows(self, self._view(view))

    def components(self, layer: int, view: str | None = None) -> Components:
        """The layer's mean and principal components, pooled over all the real windows."""
        return kept.components(self, layer, self._view(view))

    def top_tokens(
        self, layer: int, component: int, view: str | None = None, count: int = 10
    ) -> pd.DataFrame:
        """The kept rows with the highest and the lowest scores on a component, counted from 0."""
        return kept.top_tokens(self, layer, component, self._view(view), count)

    def save(self, folder: str | PathLike[str]) -> None:
        """Write the run's files and figures, in place of any run that the folder held."""
        save_with_figures(self, Path(folder).expanduser())

    def export(self, folder: str | PathLike[str], **options: Any) -> Path:
        """Write the model that the run found, as a folder that needs no effdim.

        Of a task: `choice="best"`, or `layer=`, `basis=` and `k=`. Of ablation=skip: `drop=`.
        """
        export_model(self, Path(folder), **options)
        return Path(folder).expanduser()

    def _view(self, view: str | None) -> str:
        views = self.settings.views
        if view is not None and view not in views:
            raise EffdimError(f"The run has no view {view!r}. It has {', '.join(views)}.")
        return view or views[0]


def result_of(run: RunData) -> Result:
    return Result(run.info, run.tables, run.arrays)


def load(run_folder: str | PathLike[str]) -> Result:
    """The result that a run wrote to this folder."""
    return result_of(read_run(Path(run_folder).expanduser()))
