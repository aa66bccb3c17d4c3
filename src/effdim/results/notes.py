"""What a reader should know about a run's numbers without having to suspect it."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
import pandas as pd

from effdim.geometry.statistics import LEVEL, MIN_SAMPLES_FOR_INTERVAL, MIN_SAMPLES_FOR_P
from effdim.results.measurement import Measurements
from effdim.wording import counted, layer_list

NEAR_CEILING = 0.75


def notes_on(
    measurements: Measurements,
    samples: pd.DataFrame,
    profile: pd.DataFrame,
    sinks: pd.DataFrame,
    rows: str,
) -> list[str]:
    return [
        *(_dominant_tokens(measurements, samples, sinks) if rows != "last" else ()),
        *_views_disagree(profile),
        *_too_few_samples(measurements),
    ]


def ceiling_warnings(samples: pd.DataFrame) -> Iterator[str]:
    # The control counts too: a gap to a count that is capped is capped itself.
    near = samples[samples["effdim_fraction"] >= NEAR_CEILING]
    if near.empty:
        return
    worst = near.loc[near["effdim_fraction"].idxmax()]
    remedy = (
        "The number of rows limits it, not the model: raise sample.pool or sample.length."
        if worst["ceiling"] == worst["rows"] - 1
        else "The model's width limits it, so differences between layers are compressed."
    )
    yield (
        f"effdim is near its ceiling in {layer_list(near['layer'].unique())} (up to "
        f"{worst['effdim']} of {worst['ceiling']}, {worst['condition']}, {worst['view']}). {remedy}"
    )


def _dominant_tokens(
    measurements: Measurements, samples: pd.DataFrame, sinks: pd.DataFrame
) -> Iterator[str]:
    views = list(samples["view"].unique())
    if "raw" not in views:
        return
    layers = samples["layer"].unique()
    # (samples, one token or all sinks, layers)
    shares = np.stack([sample[views[0]].shares for sample in measurements["real"]])
    kind = 0 if (shares[:, 0] > 0.5).any() else 1
    held = shares[:, kind]
    if not (held > 0.5).any():
        return
    real = sinks[(sinks["condition"] == "real") & (sinks["sample"] == held.max(1).argmax())]
    largest = real.loc[real["norm_ratio"].idxmax()]
    remedy = "Read the no_sinks view" if "no_sinks" in views else "Add no_sinks to views"
    yield (
        f"{['One token holds', 'Sink tokens hold'][kind]} over half of a window's variance in "
        f"{layer_list(layers[(held > 0.5).any(0)])} (up to {held.max():.1%}), which pulls the raw "
        f"count down. The largest sink is {largest['token']!r} at position {largest['position']}, "
        f"{largest['norm_ratio']:.0f} times the median norm. {remedy}, which leaves sinks out."
    )


def _views_disagree(profile: pd.DataFrame) -> Iterator[str]:
    gaps = profile[(profile["condition"] == "gap") & (profile["metric"] == "effdim")]
    if gaps.empty:
        return
    sign = np.sign(gaps.pivot(index="layer", columns="view", values="mean"))
    p = gaps.pivot(index="layer", columns="view", values="p_adjusted")
    reliable, untested = p < LEVEL, p.isna().all(axis=None)
    # Each view against the first: all pairs of six views would bury the message.
    views = list(gaps["view"].unique())
    for first, second in list(combinations(views, 2))[: len(views) - 1]:
        either = reliable[first] | reliable[second]
        opposed = (sign[first] * sign[second] < 0) & (either | untested)
        fades = reliable[first] & ~reliable[second] & ~opposed
        if opposed.any():
            yield (
                f"The views {first} and {second} disagree about the sign of the gap in "
                f"{layer_list(sign.index[opposed])}. Say which view you report."
            )
        if fades.any():
            yield (
                f"The gap is reliable in {first} but not in {second} in "
                f"{layer_list(sign.index[fades])}."
            )


def _too_few_samples(measurements: Measurements) -> Iterator[str]:
    count = len(measurements["real"])
    needs = []
    if count < MIN_SAMPLES_FOR_INTERVAL:
        needs.append(f"intervals need {MIN_SAMPLES_FOR_INTERVAL} samples")
    if count < MIN_SAMPLES_FOR_P and "control" in measurements:
        needs.append(f"p-values need {MIN_SAMPLES_FOR_P} samples")
    if needs:
        yield f"With {counted(count, 'sample')}, some cells stay empty: {' and '.join(needs)}."
