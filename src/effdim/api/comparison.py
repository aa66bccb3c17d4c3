"""`effdim.compare`."""

import warnings
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from effdim.api.result import Result, load
from effdim.comparing.difference import (
    COVARIATE,
    are_paired,
    cautions,
    difference_table,
    differences,
    side_of,
)
from effdim.comparing.space import SHARED_COORDINATES, overlap_table, similarity_table
from effdim.errors import EffdimError, EffdimWarning
from effdim.runs.labels import run_names
from effdim.storage.atomic import write_json
from effdim.storage.ownership import OwnedFiles
from effdim.storage.spreadsheet import write_csv
from effdim.storage.version import FORMAT_VERSION

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    a: Result
    b: Result
    paired: bool  # whether the samples are the same tokens, or the same records
    adjust: str | None
    difference: pd.DataFrame  # a minus b
    similarity: pd.DataFrame | None
    overlap: pd.DataFrame | None
    warnings: list[str]
    notes: list[str]

    def __repr__(self) -> str:
        return "<effdim.Comparison: {} against {}>".format(*self._names())

    def plot(self, metric: str = "effdim") -> "Figure":
        """The difference in a metric, with the CKA and the overlap if there are any."""
        from effdim.figures.comparison import comparison_figure

        rows = self.difference[self.difference["metric"] == metric]
        if rows.empty:
            raise EffdimError(f"The runs do not both have the metric {metric!r}.")
        test = ("paired" if self.paired else "unpaired") + (
            f", at equal {self.adjust}" if self.adjust else ""
        )
        return comparison_figure(
            self._names(), test, self.a.layers, rows, self.similarity, self.overlap
        )

    def save(self, folder: str | PathLike[str]) -> None:
        """Write the tables as CSV, the figure, and comparison.json with the rest."""
        from effdim.figures.saving import save_figure

        folder = Path(folder).expanduser()
        tables = {f"{x}.csv": getattr(self, x) for x in ("difference", "similarity", "overlap")}
        tables = {name: table for name, table in tables.items() if table is not None}
        record = {name: getattr(self, name) for name in ("paired", "adjust", "warnings", "notes")}
        runs = {"a": self.a.info, "b": self.b.info}
        owned = OwnedFiles(folder, "comparison")
        with owned.replacing([*tables, "comparison.json"], ["comparison.png"]) as (draft, figures):
            for name, table in tables.items():
                write_csv(draft / name, table)
            for name in figures:
                save_figure(self.plot(), draft / name)
            write_json(
                draft / "comparison.json", {"format_version": FORMAT_VERSION} | record | runs
            )

    def _names(self) -> list[str]:
        return run_names([self.a.settings, self.b.settings])


def compare(
    a: Result | str | PathLike[str], b: Result | str | PathLike[str], adjust: str | None = None
) -> Comparison:
    """Compare the real conditions of two runs, given as results or folders, at a's threshold.

    `adjust="distinct_tokens"` gives the difference at equal numbers of distinct tokens.
    """
    if adjust not in (None, COVARIATE):
        raise EffdimError(f"adjust must be None or {COVARIATE!r}; got {adjust!r}.")
    first, second = (each if isinstance(each, Result) else load(each) for each in (a, b))
    views = [view for view in first.settings.views if view in second.settings.views]
    if not views:
        raise EffdimError(
            f"The runs have no view in common: one has {', '.join(first.settings.views)} and the "
            f"other {', '.join(second.settings.views)}. Measure both with the same views."
        )
    threshold = first.settings.threshold
    sides = side_of(first, threshold), side_of(second, threshold)
    if adjust and any(side.covariate is None for side in sides):
        raise EffdimError(f"A run from states has no {COVARIATE} to adjust for. Drop adjust=.")

    said = list(cautions(*sides, adjusted=bool(adjust)))
    if alone := sorted(set(first.settings.views) ^ set(second.settings.views)):
        said.append(f"Only one of the runs has the view {' or '.join(alone)}, which is left out.")
    if threshold != second.settings.threshold:
        said.append(f"The runs differ in threshold, so both are counted at a's, {threshold:g}.")
    difference = difference_table(*sides, differences(*sides, adjusted=bool(adjust)))
    similarity = similarity_table(first, second, views, said.append)
    overlap = overlap_table(first, second, views)

    said = list(dict.fromkeys(said))
    for message in said:
        warnings.warn(message, EffdimWarning, stacklevel=2)
    paired, notes = (
        are_paired(first.record, second.record),
        [] if overlap is None else [SHARED_COORDINATES],
    )
    return Comparison(first, second, paired, adjust, difference, similarity, overlap, said, notes)
