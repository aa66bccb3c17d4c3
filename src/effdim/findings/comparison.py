"""Two stored runs compared: the tables, the cautions, the figure and the files."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from effdim.comparing.cautions import cautions
from effdim.comparing.difference import Differences, check_adjustable, difference_table, differences
from effdim.comparing.matching import are_paired, layer_pairs, shared_views, values_of
from effdim.comparing.space import compare_spaces
from effdim.errors import EffdimError
from effdim.findings.displays import analyses_of
from effdim.messages.wording import counted, layer_list
from effdim.runs.contents import Note, Outputs, warning
from effdim.runs.data import RunData
from effdim.runs.headlines import Estimate
from effdim.runs.labels import record_names
from effdim.storage.atomic import write_json
from effdim.storage.folders import OwnedFiles
from effdim.storage.spreadsheet import write_csv
from effdim.storage.version import FORMAT_VERSION

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class ComparisonData:
    a: RunData
    b: RunData
    names: list[str]  # of a and b
    paired: bool  # whether the samples are the same tokens, or the same records
    adjust: str | None
    difference: pd.DataFrame  # a minus b
    similarity: pd.DataFrame | None
    overlap: pd.DataFrame | None
    warnings: list[str]
    notes: list[str]
    remarks: list[Note]  # the two lists above, with their kinds
    by_metric: Differences  # the numbers of `difference`, as arrays
    analysed: dict[str, pd.DataFrame]  # what the runs' analyses make of the two, by name
    verdicts: list[str]  # what those tables say
    headlines: dict[str, Estimate]  # the paired differences that they give

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """Those of its tables that it has, by name."""
        own = {name: getattr(self, name) for name in ("difference", "similarity", "overlap")}
        return {name: table for name, table in own.items() if table is not None} | self.analysed

    def plot(self, metric: str = "effdim") -> "Figure":
        """The difference in a metric, with the CKA and the overlap if there are any."""
        from effdim.figures.comparison import comparison_figure

        rows = self.difference[self.difference["metric"] == metric]
        if rows.empty:
            raise EffdimError(f"The runs do not both have the metric {metric!r}.")
        test = "paired" if self.paired else "unpaired"
        if self.adjust:
            test += f", at equal {self.adjust}"
        return comparison_figure(
            self.names, test, self.a.layers, rows, self.similarity, self.overlap, self.b.layers
        )

    def save(self, folder: str | PathLike[str]) -> None:
        """Write the tables as CSV, the figure, and comparison.json with the rest."""
        from effdim.figures.saving import save_figure

        folder = Path(folder).expanduser()
        tables = {f"{name}.csv": table for name, table in self.tables.items()}
        record = {name: getattr(self, name) for name in ("paired", "adjust", "warnings", "notes")}
        record["remarks"] = [asdict(note) for note in self.remarks]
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


def compare_runs(
    first: RunData, second: RunData, adjust: str | None = None, with_spaces: bool = True
) -> ComparisonData:
    """Return first less second. Comparing their kept arrays takes seconds, and can be left out."""
    _check_comparable(first, second)
    threshold = first.settings.threshold
    values = (values_of(first, threshold), values_of(second, threshold))
    if adjust is not None:
        check_adjustable(*values, adjust)

    found = differences(*values, adjust)
    spaces = compare_spaces(first, second) if with_spaces else Outputs()
    names = record_names([first.record, second.record])
    if names[0] == names[1]:
        names = [f"{names[0]} (A)", f"{names[1]} (B)"]
    contrasts = [x.compare(first, second, names) for x in analyses_of(first, second) if x.compare]
    said = [*cautions(*values, adjust), *_about_settings(first, second)]
    said += [note for contrast in contrasts for note in contrast.notes]
    remarks = sorted(dict.fromkeys(said + spaces.notes), key=lambda note: not note.is_warning)
    return ComparisonData(
        first,
        second,
        names,
        paired=are_paired(first.record, second.record),
        adjust=adjust,
        difference=difference_table(*values, found),
        similarity=spaces.tables.get("similarity"),
        overlap=spaces.tables.get("overlap"),
        warnings=[note.text for note in remarks if note.is_warning],
        notes=[note.text for note in remarks if not note.is_warning],
        remarks=remarks,
        by_metric=found,
        headlines={name: each for x in contrasts for name, each in x.differences.items()},
        analysed={name: table for x in contrasts for name, table in x.tables.items()},
        verdicts=[sentence for contrast in contrasts for sentence in contrast.sentences],
    )


def _check_comparable(a: RunData, b: RunData) -> None:
    if not shared_views(a.record, b.record):
        raise EffdimError(
            f"The runs have no view in common: one has {', '.join(a.settings.views)} and the "
            f"other {', '.join(b.settings.views)}. Measure both with the same views."
        )
    if not layer_pairs(a, b)[0]:
        raise EffdimError(
            f"The runs have no layers at the same depth: one has {_depths(a)}, and the other "
            f"{_depths(b)}.\nMeasure both at the same layers, such as 'layers=[0%,50%,100%]'."
        )


def _depths(run: RunData) -> str:
    return f"{layer_list(run.layers.numbers)} of {counted(run.layers.blocks, 'block')}"


def _about_settings(a: RunData, b: RunData) -> Iterator[Note]:
    alone = " or ".join(sorted(set(a.settings.views) ^ set(b.settings.views)))
    if alone:
        yield warning("views", f"Only one of the runs has the view {alone}, which is left out.")
    threshold = a.settings.threshold
    if threshold != b.settings.threshold:
        text = f"The runs differ in threshold, so both are counted at a's, {threshold:g}."
        yield warning("threshold", text)
