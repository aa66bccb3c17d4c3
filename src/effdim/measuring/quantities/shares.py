"""The shares of the variance that lie between tokens, positions, windows and labels."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from effdim.geometry.views import View
from effdim.measuring.grouping import HELD_BYTES, KINDS, OpenSums, Variance
from effdim.measuring.quantity import Measured, Quantity, Rows, Setup, Size
from effdim.runs.contents import Column, Note, Outputs
from effdim.runs.data import RunData
from effdim.runs.display import DEPTH, STYLES, Display, Plot, layer_line
from effdim.runs.selection import lead_view, series
from effdim.settings import Settings
from effdim.storage.cache import Entry

COLUMNS = {
    kind: Column(
        f"share_{kind}",
        f"Share of the variance between {kind}s",
        f"The share of the variance that lies between {kind}s, corrected for their number.",
    )
    for kind in KINDS
}
_NEEDS = {
    "token": "sample.rows other than mean, and a sample.pool in which a token repeats",
    "position": "a sample.pool of 2 or more, and sample.rows=all",
    "window": "a sample.pool of 2 or more, and sample.rows=all on 2 positions or more",
    "label": "dataset.label, dataset.pack=false, and a sample.pool with two labels, one of them "
    "twice",
}


class Shares:
    def __init__(self, setup: Setup) -> None:
        self.views = setup.views
        self.sums = OpenSums()
        unscaled = dict.fromkeys(map(_unstandardized, setup.views))
        self.variances = {view: Variance(view, setup, self.sums) for view in unscaled}

    def update(self, rows: Rows) -> None:
        for variance in self.variances.values():
            variance.update(rows)

    def finish(self) -> dict[str, Entry]:
        found: dict[str, Entry] = {}
        for view in self.views:
            variance = self.variances[_unstandardized(view)]
            shares = variance.shares(view.standardizes)
            entry = {COLUMNS[kind].name: share for kind, share in shares.items()}
            for kind in COLUMNS:
                entry[f"has_{kind}"] = np.array(variance.has_share(kind))
            found[view.name] = entry
        self.sums.file.close()
        return found


def _unstandardized(view: View) -> View:
    """Standardizing only weighs the columns, which can wait for the end."""
    return replace(view, scaling=None) if view.standardizes else view


def outputs(measured: Measured) -> Outputs:
    notes = []
    for kind, column in COLUMNS.items():
        empty = [not each["shares"][f"has_{kind}"] for each in measured.samples.values()]
        if any(empty):
            extent = "empty" if all(empty) else "empty in some samples"
            notes.append(Note("shares", f"{column.name} is {extent}. It needs {_NEEDS[kind]}."))
    return Outputs(notes=notes)


def memory(size: Size, settings: Settings) -> int:
    if settings.sample.pool == 1:  # no group stays open
        return 0
    return min(HELD_BYTES, 8 * len(settings.views) * size.layers * size.rows * size.width)


def known_shares(run: RunData, view: str) -> dict[str, pd.DataFrame]:
    """The real text's profile, for each kind that has one."""
    profiles = {kind: series(run, "real", view, x.name) for kind, x in COLUMNS.items()}
    return {kind: rows for kind, rows in profiles.items() if rows["mean"].notna().any()}


def plots(run: RunData) -> Iterator[Plot]:
    styles = dict(zip(COLUMNS, STYLES, strict=True))
    for view in run.settings.views:
        lines = []
        for kind, rows in known_shares(run, view).items():
            rows = rows.assign(low=rows["low"].clip(-0.05), high=rows["high"].clip(upper=1))
            lines.append(layer_line(f"between {kind}s", run, rows, "mean", style=styles[kind]))
        if lines:
            yield Plot("Shares of the variance", DEPTH, "Share", lines, view=view, file="shares")


def sentences(run: RunData) -> Iterator[str]:
    view = lead_view(run.settings.views)
    parts = []
    for kind, rows in known_shares(run, view).items():
        means = rows.set_index("layer_name")["mean"].dropna()
        ends = dict.fromkeys([means.index[0], means.idxmax(), means.index[-1]])
        sizes = [f"{round(means[name], 2) + 0:.2f} ({name})" for name in ends]  # + 0: no "-0.00"
        parts.append(f"between {kind}s {', '.join(sizes)}")
    if parts:
        yield f"Shares of the variance in the view {view}: {'; '.join(parts)}."


def methods(run: RunData) -> Iterator[str]:
    yield (
        "The share of the variance between tokens, positions, windows or labels is "
        "1 − (SS_within / (n − g)) / (SS_total / (n − 1)), for a sample's n rows in g groups, "
        "taking each kind alone."
    )
    if run.settings.dataset.label and run.contents.made_by["shares"] > 1:
        yield "For labels, the correction takes each window's rows together (Henderson's method I)."


QUANTITY = Quantity(
    Shares,
    version=2,
    switch="metrics.shares",
    reads=("dataset.label",),
    memory=memory,
    by_layer=tuple(column.name for column in COLUMNS.values()),
    columns=tuple(COLUMNS.values()),
    outputs=outputs,
    display=Display(
        title="What the variance is made of",
        reading="The share that lies between tokens, positions, windows or labels, corrected for "
        "their number, so that chance is near 0. Each is taken alone: they need not add up to 1.",
        plots=plots,
        figure="shares",
        sentences=sentences,
        methods=methods,
    ),
)
