"""A sample's tokens: how many differ, and which are sinks. These are the same in every view."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from effdim.geometry.views import VIEWS
from effdim.measuring.quantity import Measured, Measurement, Quantity, Rows, Setup
from effdim.messages.wording import counted
from effdim.runs.contents import Column, Note, Outputs
from effdim.runs.kept import NO_VALUE
from effdim.runs.tables import SINKS
from effdim.settings import Settings
from effdim.storage.cache import Entry

MASKED_SHARE = 0.01
_SINK = np.dtype(
    [
        ("window", "<i8"),
        ("position", "<i8"),
        ("token", "<i8"),
        ("norm_ratio", "<f8"),
        ("layer", "<i8"),
        ("by_norm", "?"),  # neither first nor special
    ]
)


class Tokens:
    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.distinct: set[int] = set()
        self.sinks: list[tuple[Any, ...]] = []

    def update(self, rows: Rows) -> None:
        self.distinct.update(rows.ids[rows.ids != NO_VALUE].tolist())
        special = self.setup.windows[rows.window].special
        for at in np.flatnonzero(rows.sinks):
            position = rows.positions[at]
            peak = rows.peak_ratios[at], rows.peak_layers[at]
            by_norm = position > 0 and not special[position]
            self.sinks.append((rows.window, position, rows.ids[at], *peak, by_norm))

    def finish(self) -> dict[str, Entry]:
        found = {
            "distinct": np.array(len(self.distinct)),
            "count": np.array(sum(window.counted.sum() for window in self.setup.windows)),
            "sinks": np.array(sorted(self.sinks), _SINK),
        }
        return {view.name: found for view in self.setup.views}


def values(measurement: Measurement, settings: Settings) -> dict[str, Any]:
    distinct = int(measurement["tokens"]["distinct"])
    return {"distinct_tokens": distinct} if distinct else {}  # given states have no tokens


def sinks_table(measured: Measured) -> pd.DataFrame:
    """The columns of sinks.csv, and `by_norm`."""
    spell = cache(measured.spell)
    rows = [
        (condition, sample, window, position, spell(token), *rest)
        for (condition, view, sample), measurement in measured.samples.items()
        if view == measured.settings.views[0]
        for window, position, token, *rest in measurement["tokens"]["sinks"].tolist()
    ]
    return pd.DataFrame(rows, columns=[*SINKS.names, "by_norm"])


def outputs(measured: Measured) -> Outputs:
    sinks = sinks_table(measured)
    return Outputs({SINKS.name: sinks[SINKS.names]}, notes=list(_widely_masked(measured, sinks)))


def _widely_masked(measured: Measured, sinks: pd.DataFrame) -> Iterator[Note]:
    views = measured.settings.views
    by_norm = sinks[(sinks["condition"] == "real") & sinks["by_norm"].astype(bool)]
    tokens = sum(int(entry["count"]) for entry in measured.real("tokens", views[0]))
    if len(by_norm) <= MASKED_SHARE * tokens or not any(VIEWS[x].masks_sinks for x in views):
        return
    ratios = by_norm.groupby("token")["norm_ratio"].agg(["size", "median"]).nlargest(3, "size")
    commonest = "; ".join(
        f"{token!r} {counted(int(size), 'time')}, at {ratio:.1f} times the median norm"
        for token, size, ratio in ratios.itertuples()
    )
    yield Note(
        "masked_tokens",
        f"no_sinks drops {len(by_norm) / tokens:.1%} of the tokens for their norm, beyond first "
        f"and special ones, so it differs from raw by more than a few sinks: {commonest}. "
        "sinks.csv lists them.",
    )


COLUMN = Column("distinct_tokens", "Distinct tokens", "How many different tokens a sample holds.")
QUANTITY = Quantity(
    Tokens, by_layer=(), columns=(COLUMN,), values=values, tables=(SINKS,), outputs=outputs
)
