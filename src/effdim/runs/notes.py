"""What a reader should know about a run's numbers without having to suspect it."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from effdim.geometry.statistics import LEVEL, MIN_SAMPLES_FOR_INTERVAL, MIN_SAMPLES_FOR_P
from effdim.messages.wording import counted
from effdim.runs.contents import Note, warning
from effdim.runs.layers import Layers, layer_words
from effdim.runs.record import TextRecord
from effdim.runs.tables import SUMMARY_COLUMNS

NEAR_CEILING = 0.75
UNEQUAL_ROWS = 0.02


def profile_notes(profile: pd.DataFrame, layers: Layers, text: TextRecord) -> Iterator[Note]:
    gaps = profile[(profile["condition"] == "gap") & (profile["metric"] == "effdim")]
    if not gaps.empty:
        yield from _views_disagree(gaps, layers)
    if text.copies:
        said = f"Only {len(text.units)} of the {text.samples} samples differ. Copies count once."
        yield Note("copies", said)
    yield from _too_few_samples(len(text.units), has_control=not gaps.empty)


def ceiling_warnings(samples: pd.DataFrame, layers: Layers) -> Iterator[Note]:
    # The control counts too: a gap to a count that is capped is capped itself.
    near = samples[samples["effdim_fraction"] >= NEAR_CEILING]
    if near.empty:
        return
    worst = near.loc[near["effdim_fraction"].idxmax()]
    remedy = (
        "The number of rows limits it, not the model: raise sample.pool or sample.length, or "
        "use a larger source."
        if worst["ceiling"] == worst["rows"] - 1
        else "The model's width limits it, so differences between layers are compressed."
    )
    yield warning(
        "ceiling",
        f"effdim is near its ceiling in {layer_words(layers, near['layer'].unique())} (up to "
        f"{worst['effdim']} of {worst['ceiling']}, {worst['condition']}, {worst['view']}). "
        f"{remedy}",
    )


def unequal_rows(samples: pd.DataFrame) -> Iterator[Note]:
    """Each condition has its own sinks, and a count grows with the rows that are left."""
    rows = samples.pivot_table("rows", "view", "condition")
    for view, (real, control) in rows.reindex(columns=["real", "control"]).iterrows():
        if abs(real - control) > UNEQUAL_ROWS * real:
            text = (
                f"In {view}, a sample has {real:.0f} rows and its control {control:.0f}, on "
                "average, since they have other sinks. That moves the gap by itself."
            )
            yield warning("control", text, str(view))


def _views_disagree(gaps: pd.DataFrame, layers: Layers) -> Iterator[Note]:
    mean, low, high, p = (
        gaps.pivot(index="layer", columns="view", values=column) for column in SUMMARY_COLUMNS
    )
    # A gap whose interval holds 0 has no sign to disagree about.
    sign = np.sign(mean).where(~((low <= 0) & (high >= 0)), 0)
    reliable = p < LEVEL
    untested = p.isna().all(axis=None)
    # Each view against the first: all pairs of six views would bury the message.
    first, *others = gaps["view"].unique()
    for second in others:
        either = reliable[first] | reliable[second]
        opposed = (sign[first] * sign[second] < 0) & (either | untested)
        fades = reliable[first] & ~reliable[second] & ~opposed
        if opposed.any():
            yield Note(
                "views_disagree",
                f"The views {first} and {second} disagree about the sign of the gap in "
                f"{layer_words(layers, sign.index[opposed])}. Say which view you report.",
            )
        if fades.any():
            yield Note(
                "views_disagree",
                f"The gap is reliable in {first} but not in {second} in "
                f"{layer_words(layers, sign.index[fades])}.",
            )


def _too_few_samples(count: int, has_control: bool) -> Iterator[Note]:
    fewest = {"intervals": MIN_SAMPLES_FOR_INTERVAL, "p-values": MIN_SAMPLES_FOR_P * has_control}
    needs = [f"{what} need {least} samples" for what, least in fewest.items() if count < least]
    if needs:
        text = f"With {counted(count, 'sample')}, some cells stay empty: {' and '.join(needs)}."
        yield Note("few_samples", text)
