"""From windows to their rows: the forward pass, and the mask of sinks."""

from collections.abc import Iterator
from itertools import starmap

import numpy as np

from effdim.corpus.window import Window
from effdim.geometry.sinks import find_sinks
from effdim.geometry.views import selected
from effdim.measuring.quantity import Rows
from effdim.models.capture import States, capture
from effdim.models.network import Network


def rows_of(network: Network, windows: list[Window], site: str) -> Iterator[Rows]:
    """Each window's rows, in the order in which they are ready. Call it within `running`."""
    # Not a loop, whose variable would keep one window's states alive through the next pass.
    return starmap(
        lambda number, states: _rows(number, windows[number], states),
        capture(network, windows, site),
    )


def _rows(number: int, window: Window, states: States) -> Rows:
    sinks, counted = find_sinks(states.stream_norms, window.special), window.counted
    return Rows(
        states=selected(states.stack, counted),
        ids=window.ids[counted],
        sinks=sinks.mask[counted],
        window=number,
        positions=np.flatnonzero(counted),
        norms=states.norms[:, counted],
        peak_ratios=sinks.ratio[counted],
        peak_layers=sinks.layer[counted],
    )
