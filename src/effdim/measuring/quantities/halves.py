"""A sample's two halves, from which the count of the whole corpus is estimated."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from effdim.corpus.pools import Pooling
from effdim.errors import EffdimError
from effdim.geometry.halves import CURVES, compare_halves, halves_counts
from effdim.geometry.pooling import SplitPool, split_pool_bytes
from effdim.measuring.quantity import Measured, Measurement, Quantity, Rows, Setup, Size, by_view
from effdim.messages.wording import counted
from effdim.runs.contents import Arrays, Column, Note, Outputs, warning
from effdim.runs.data import RunData
from effdim.runs.display import DEPTH, Display, Headline, Plot, layer_line
from effdim.runs.headlines import metric_headlines
from effdim.runs.selection import series
from effdim.runs.tables import CORPUS_COUNT
from effdim.settings import Settings
from effdim.storage.cache import Entry

COLUMNS = (
    Column(
        CORPUS_COUNT,
        "Dimensions of the corpus, extrapolated",
        "The corpus's effdim: twice a sample's, less the mean of its halves'.",
        is_count=True,
        follows_threshold=True,
    ),
    Column(
        "effdim_held_out",
        "Dimensions, held out",
        "How many of one half's components hold the threshold's share of the other.",
        is_count=True,
        follows_threshold=True,
    ),
    Column(
        "participation_ratio_unbiased",
        "Participation ratio, unbiased",
        "The participation ratio across halves, free of sample size.",
    ),
)
ARRAYS = Arrays("halves", "Each half's spectrum, and the cumulative held-out shares of variance.")


class InHalves:
    """Pools each half of its windows, for a function that solves a stack of their layers."""

    def __init__(
        self, solve: Callable[[SplitPool, slice], dict[str, np.ndarray]], setup: Setup
    ) -> None:
        self.stacks = setup.stacks
        self.split = SplitPool(setup.views, setup.reduction, setup.stacks, len(setup.windows))
        self.solve = partial(solve, self.split)

    def update(self, rows: Rows) -> None:
        self.split.update(rows.window, rows)

    def finish(self) -> dict[str, Entry]:
        return by_view(self.stacks.gather(self.solve))


def solve(split: SplitPool, stack: slice) -> dict[str, np.ndarray]:
    if min(pool.rows(view) for pool in split.pools for view in split.views) < 2:
        raise EffdimError("Half of a sample has fewer than 2 rows. Raise sample.pool.")
    return {
        f"{view.name}/{name}": array
        for view, (first, second), _ in split.take(stack)
        for name, array in compare_halves(first, second, split.eps).items()
    }


def values(measurement: Measurement, settings: Settings) -> dict[str, Any]:
    spectrum = measurement["spectrum"]
    halves = measurement["halves"]
    counts = halves_counts(spectrum["values"], halves, settings.threshold, int(spectrum["width"]))
    if _rows(measurement, settings) < Pooling(settings.sample, int(spectrum["width"])).rows_wanted:
        counts[CORPUS_COUNT] = np.full(len(spectrum["values"]), np.nan)  # it would be far too low
    return counts | {"participation_ratio_unbiased": halves["ratio"]}


def recount(run: RunData, path: str, thresholds: np.ndarray) -> dict[str, np.ndarray]:
    curves = {name: run.arrays[ARRAYS.name][f"{path}/{name}"] for name in CURVES}
    counts = halves_counts(run.spectra[path], curves, thresholds, run.record.model.width)
    if run.lead_count != CORPUS_COUNT:
        counts[CORPUS_COUNT] = np.full_like(counts[CORPUS_COUNT], np.nan)
    return counts


def outputs(measured: Measured) -> Outputs:
    curves = {
        f"{condition}/{view}/{sample}/{name}": measurement["halves"][name]
        for (condition, view, sample), measurement in measured.samples.items()
        for name in CURVES
    }
    return Outputs(arrays={ARRAYS.name: curves}, notes=list(_small_pool(measured)))


def _small_pool(measured: Measured) -> Iterator[Note]:
    sample = measured.settings.sample
    unit = "token" if sample.rows == "all" else "record"
    needed = Pooling(sample, measured.width).rows_wanted
    rows = min(_rows(each, measured.settings) for each in measured.samples.values())
    if rows < needed:
        pool = 2 * math.ceil(needed / rows * sample.pool / 2)
        yield warning(
            "pool",
            f"effdim_extrapolated is empty, because the pool is too small: a sample has "
            f"{counted(rows, unit)}, and a width of {measured.width} needs {needed:,}. "
            f"Use sample.pool={pool}. That may take a larger source.",
        )


def _rows(measurement: Measurement, settings: Settings) -> int:
    """Return them as `sample.pool=auto` counts them, which is with the sinks."""
    if settings.sample.rows == "all":
        return int(measurement["tokens"]["count"])
    return int(settings.sample.pool)


def memory(size: Size, settings: Settings) -> int:
    each = split_pool_bytes(settings.views, settings.sample.rows, size.rows, size.width)
    return size.layers * each


def plots(run: RunData) -> Iterator[Plot]:
    counts = {
        CORPUS_COUNT: ("extrapolated, 95% interval", "solid"),
        "effdim": ("plain (too low)", "dotted"),
        "effdim_held_out": ("held out (too high)", "dashed"),
    }
    for view in run.settings.views:
        lines = [
            layer_line(name, run, series(run, "real", view, metric), "mean", style=style)
            for metric, (name, style) in counts.items()
        ]
        yield Plot("The count of the corpus", DEPTH, "Dimensions", lines, from_zero=True, view=view)


def methods(run: RunData) -> Iterator[str]:
    yield "Each sample's two halves were measured too."
    if run.lead_count == CORPUS_COUNT:
        yield (
            "The count of the corpus was extrapolated from each sample, as twice its own count "
            "less the mean count of its halves."
        )


QUANTITY = Quantity(
    partial(InHalves, solve),
    version=2,
    switch="metrics.halves",
    memory=memory,
    by_layer=(*CURVES, "ratio"),
    columns=COLUMNS,
    values=values,
    recount=recount,
    arrays=(ARRAYS,),
    outputs=outputs,
    display=Display(
        headlines={
            "extrapolated_peak": Headline(
                "extrapolated peak", lambda run: metric_headlines(run, CORPUS_COUNT).get("peak")
            )
        },
        plots=plots,
        figure="convergence",
        methods=methods,
    ),
)
