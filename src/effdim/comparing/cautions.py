"""Why a difference between two runs may not mean what it seems to."""

from collections.abc import Iterator
from dataclasses import replace
from operator import attrgetter

import numpy as np

from effdim.comparing.difference import covariates_to_remove
from effdim.comparing.matching import (
    RunValues,
    are_paired,
    are_states,
    covariates_of,
    layer_pairs,
    namesakes,
    shared_names,
    shared_views,
)
from effdim.corpus.settings import dataset_name
from effdim.geometry.statistics import MIN_SAMPLES_FOR_P
from effdim.geometry.two_runs import (
    RELIABLE_SAMPLES,
    RELIABLE_SAMPLES_ADJUSTED,
    Covariates,
    can_be_tested,
)
from effdim.messages.wording import excerpts, layer_list
from effdim.runs.contents import Note, warning
from effdim.runs.notes import UNEQUAL_ROWS
from effdim.runs.record import Record

LEAST_OVERLAP = 0.25  # of the narrower range of the covariate
UNEQUAL_VOCABULARY = 0.05
NAMES_SHOWN = 5


def cautions(a: RunValues, b: RunValues, adjust: str | None = None) -> Iterator[Note]:
    yield from _about_sizes(a, b, adjust)
    for name in namesakes(a.record, b.record):
        text = f"The runs' metrics called {name} came from different code, and are not compared."
        yield warning("metric_code", text)
    yield from _about_names(a, b) if are_states(a.record, b.record) else _about_depths(a, b)
    yield from _about_samples(a.record, b.record, adjusted=adjust is not None)
    view = shared_views(a.record, b.record)[0]
    yield from _about_overlap(a, b, view, adjust) if adjust else _about_vocabulary(a, b, view)
    yield from _about_texts(a.record, b.record)
    yield from _about_ceilings(a, b, view)


def _about_sizes(a: RunValues, b: RunValues, adjust: str | None) -> Iterator[Note]:
    unequal = [
        f"{what} ({first} and {second})"
        for what, (first, second) in _sizes(a.record, b.record).items()
        if first != second
    ]
    rows = None if adjust == "rows" else _unequal_rows(a, b)
    if rows:
        unequal.append(rows)
    if unequal:
        yield warning(
            "sizes",
            f"The runs differ in {' and in '.join(unequal)}, which changes a count by itself. "
            "A difference may reflect only that.",
        )


def _sizes(a: Record, b: Record) -> dict[str, list[object]]:
    runs = (a, b)
    lengths = [a.text.longest_window, b.text.longest_window]
    # Whole records have no one length. It matters only if one run cuts them.
    is_cut = max(lengths) >= min(each.settings.sample.length or 0 for each in runs)
    is_packed = any(each.settings.dataset.pack for each in runs)
    sizes: dict[str, list[object]] = {"window length": [*lengths]} if is_cut or is_packed else {}
    keys = ("sample.pool", "sample.rows", "site")
    return sizes | {key: [attrgetter(key)(each.settings) for each in runs] for key in keys}


def _unequal_rows(a: RunValues, b: RunValues) -> str | None:
    views = shared_views(a.record, b.record)
    # In the fullest view: how many sinks a model has is part of what is compared.
    view = max(views, key=lambda each: a.sizes[each, "rows"].sum() + b.sizes[each, "rows"].sum())
    first = a.sizes[view, "rows"]
    second = b.sizes[view, "rows"]
    if _overlap(first, second) >= 0 and not _means_differ(first, second, UNEQUAL_ROWS):
        return None
    return f"rows a sample ({first.mean():,.0f} and {second.mean():,.0f} on average)"


def _about_names(a: RunValues, b: RunValues) -> Iterator[Note]:
    shared = shared_names(a, b)
    alone = [name for name in (*a.layers.names, *b.layers.names) if name not in shared]
    if not shared:
        text = "The runs' layers have no name in common, so they are matched by relative place."
        yield warning("layers", text)
    elif alone:
        names = excerpts(alone, NAMES_SHOWN)
        text = f"Layers are matched by name. Those that only one run has are left out: {names}."
        yield warning("layers", text)


def _about_depths(a: RunValues, b: RunValues) -> Iterator[Note]:
    in_a, _ = layer_pairs(a, b)
    alone = [
        number
        for place, number in enumerate(a.layers.numbers)
        if place not in in_a and number <= a.layers.blocks
    ]
    is_by_design = a.layers.blocks > b.layers.blocks and a.record.settings.layers is None
    if alone and not is_by_design:
        yield warning(
            "layers",
            f"The difference leaves out {layer_list(alone)} of the first run, since the second "
            "has no layer at that depth. Measure both at the same layers.",
        )


def _about_samples(a: Record, b: Record, adjusted: bool) -> Iterator[Note]:
    counts = (len(a.text.units), len(b.text.units))
    reliable = RELIABLE_SAMPLES_ADJUSTED if adjusted else RELIABLE_SAMPLES
    remedy = f"Measure {reliable} or more in each run."
    is_testable = counts[0] >= MIN_SAMPLES_FOR_P if are_paired(a, b) else can_be_tested(*counts)
    if not is_testable or (adjusted and min(counts) == 2):  # a line fits any 2 samples
        yield warning("few_samples", f"There are too few samples for p-values. {remedy}")
    elif min(counts) < reliable:
        yield warning(
            "few_samples",
            f"With {counts[0]} and {counts[1]} samples, there are too few samples to rely on the "
            f"p-values: false alarms can exceed 7%. {remedy}",
        )


def _about_overlap(a: RunValues, b: RunValues, view: str, adjust: str) -> Iterator[Note]:
    covariates = covariates_to_remove(a, b, view, adjust)
    if covariates is None:
        return
    narrower = min(np.ptp(each) for each in covariates)
    gaps = np.subtract(*covariates) if are_paired(a.record, b.record) else np.zeros(1)
    if _overlap(*covariates) < LEAST_OVERLAP * narrower:
        cause = f"The runs' ranges of {adjust} hardly overlap ({_ranges(covariates)})"
    elif gaps.min() > 0 or gaps.max() < 0:
        cause = f"One run has the higher {adjust} in every pair of samples"
    else:
        return
    yield warning("extrapolation", f"{cause}, so the adjusted difference is an extrapolation.")


def _about_vocabulary(a: RunValues, b: RunValues, view: str) -> Iterator[Note]:
    distinct = covariates_of(a, b, view, "distinct_tokens")
    if distinct and _means_differ(*distinct, UNEQUAL_VOCABULARY):
        yield warning(
            "distinct_tokens",
            f"The texts differ in distinct tokens ({_ranges(distinct)} a sample), which moves a "
            'count by itself. effdim.compare(a, b, adjust="distinct_tokens") removes that.',
        )


def _about_texts(a: Record, b: Record) -> Iterator[Note]:
    """With all else equal, only another text gives other windows."""
    name = dataset_name(a.settings.dataset.source)
    ways = [
        (
            replace(x.settings.dataset, source=dataset_name(x.settings.dataset.source)),
            x.settings.sample,
            x.settings.seed if x.text.draw == "random" else None,
            x.model.type,
        )
        for x in (a, b)
    ]
    differ = a.text.sha256 != b.text.sha256 and not are_paired(a, b)
    if differ and ways[0] == ways[1] and not are_states(a, b):
        yield warning("texts", f"Both texts are called {name}, but they are not the same text.")


def _about_ceilings(a: RunValues, b: RunValues, view: str) -> Iterator[Note]:
    """Those that the widths set. Unequal rows have a warning of their own."""
    first, second = (each.sizes[view, "ceiling"].max() for each in (a, b))
    if first != second and min(first, second) == min(a.record.model.width, b.record.model.width):
        yield Note(
            "ceilings",
            f"The runs differ in ceiling ({first:.0f} and {second:.0f}), the most that a count "
            "can be. A difference between their counts may reflect only that.",
        )


def _overlap(a: np.ndarray, b: np.ndarray) -> float:
    """The length that two ranges share. It is negative if they lie apart."""
    return float(min(a.max(), b.max()) - max(a.min(), b.min()))


def _means_differ(a: np.ndarray, b: np.ndarray, share: float) -> bool:
    return bool(abs(a.mean() - b.mean()) > share * max(a.mean(), b.mean()))


def _ranges(covariates: Covariates) -> str:
    style = ".0f" if max(abs(each).max() for each in covariates) >= 100 else ".3g"
    ends = [dict.fromkeys([f"{x.min():{style}}", f"{x.max():{style}}"]) for x in covariates]
    return " and ".join("–".join(each) for each in ends)
