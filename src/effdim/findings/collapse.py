"""Noticing that a model in training has lost most of its dimensions."""

import numpy as np

from effdim.runs.data import RunData
from effdim.runs.layers import layer_words
from effdim.runs.selection import lead_view, series

COLLAPSED = 0.5  # of the first count
LEAST_TO_LOSE = 8  # a count of 4 halves by chance


def collapse_in(now: RunData, first: RunData) -> str | None:
    """In words, if a layer's count without sinks has collapsed since the first run."""
    views = [view for view in now.settings.views if view in first.settings.views]
    if not views or now.layers != first.layers or now.record.text != first.record.text:
        return None
    view = lead_view(views)  # sinks form in healthy training too, and take the raw count with them
    before = series(first, "real", view)["mean"].to_numpy()
    after = series(now, "real", view)["mean"].to_numpy()
    fallen = np.flatnonzero((before >= LEAST_TO_LOSE) & (after < COLLAPSED * before))
    if not len(fallen):
        return None
    worst = fallen[(after[fallen] / before[fallen]).argmin()]
    numbers = np.array(now.layers.numbers)
    where = layer_words(now.layers, numbers[fallen])
    return (
        f"At step {now.settings.model.step}, effdim has collapsed in {where} ({view}): "
        f"{layer_words(now.layers, [numbers[worst]])} fell to {after[worst]:.0f}, from "
        f"{before[worst]:.0f} at step {first.settings.model.step}."
    )
