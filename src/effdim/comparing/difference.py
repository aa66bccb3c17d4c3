"""Is it different? Each metric's difference by layer, with intervals and p-values."""

from typing import TypeAlias

import numpy as np
import pandas as pd

from effdim.comparing.matching import (
    RunValues,
    are_paired,
    covariates_of,
    layer_pairs,
    namesakes,
    shared_views,
)
from effdim.errors import EffdimError
from effdim.geometry.statistics import Summary, clipped, paired_difference, paired_gaps
from effdim.geometry.two_runs import Covariates, adjusted_difference, unpaired_difference
from effdim.runs.tables import stacked

Differences: TypeAlias = dict[tuple[str, str], Summary]  # by view and metric


def check_adjustable(a: RunValues, b: RunValues, adjust: str) -> None:
    views = shared_views(a.record, b.record)
    columns = dict.fromkeys(column for _, column in [*a.values, *a.sizes])
    usable = [x for x in columns if all(covariates_of(a, b, view, x) for view in views)]
    if adjust in usable:
        return
    has_states = "states" in (a.record.model.type, b.record.model.type)
    if has_states and adjust in ("distinct_tokens", "loss") and adjust not in columns:
        raise EffdimError(f"A run from states has no {adjust} to adjust for. Drop adjust=.")
    remedy = " Measure both runs with metrics.loss=true." if adjust == "loss" else ""
    raise EffdimError(
        "adjust must be None, or a column with one value in each sample of both runs "
        f"({', '.join(usable)}); got {adjust!r}.{remedy}"
    )


def covariates_to_remove(
    a: RunValues, b: RunValues, view: str, adjust: str | None
) -> Covariates | None:
    """None where the covariate is equal anyway."""
    covariates = covariates_of(a, b, view, adjust) if adjust else None
    if covariates is None:
        return None
    if are_paired(a.record, b.record):
        gaps = paired_gaps(*covariates)
    else:
        gaps = paired_gaps(np.concatenate(covariates), covariates[0][0])
    return covariates if gaps.any() else None


def differences(a: RunValues, b: RunValues, adjust: str | None = None) -> Differences:
    """a minus b, at a's matched layers and equal values of `adjust`."""
    in_a, in_b = layer_pairs(a, b)
    paired = are_paired(a.record, b.record)
    views = shared_views(a.record, b.record)
    by_view = {view: covariates_to_remove(a, b, view, adjust) for view in views}
    found = {}
    for (view, metric), values in a.values.items():
        if (view, metric) not in b.values or metric in namesakes(a.record, b.record):
            continue
        first = values[:, in_a]
        second = b.values[view, metric][:, in_b]
        covariates = by_view[view]
        if covariates and metric != adjust:
            summary = adjusted_difference(first, second, covariates, paired)
        elif paired:
            summary = paired_difference(first, second)
        else:
            summary = unpaired_difference(first, second)
        if metric in a.counts and not covariates:
            summary = clipped(summary, -b.record.model.width, a.record.model.width)
        found[view, metric] = summary
    return found


def difference_table(a: RunValues, b: RunValues, found: Differences) -> pd.DataFrame:
    in_a, in_b = layer_pairs(a, b)
    layers = {"layer": np.take(a.layers.numbers, in_a), "layer_name": np.take(a.layers.names, in_a)}
    matched = {"layer_b": np.take(b.layers.numbers, in_b)}
    parts = [
        {"view": view} | layers | {"metric": metric} | summary | matched
        for (view, metric), summary in found.items()
    ]
    return stacked(parts, len(in_a))
