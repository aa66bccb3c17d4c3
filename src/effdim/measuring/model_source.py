"""From windows to their rows: the forward pass, and the mask of sinks."""

from collections.abc import Iterator
from itertools import starmap

import numpy as np

from effdim.corpus.settings import BUNDLED
from effdim.corpus.window import Window
from effdim.geometry.sinks import find_sinks
from effdim.geometry.views import selected
from effdim.measuring.quantity import Rows
from effdim.models.capture import States, capture
from effdim.models.network import Network

SHORT = 8  # tokens; in fewer, sinks can be the majority
REFERENCE_TOKENS = 24


def rows_of(network: Network, windows: list[Window], site: str) -> Iterator[Rows]:
    """Each window's rows, in the order in which they are ready. Call it within `running`."""
    typical = _typical_norms(network) if any(map(_is_short, windows)) else None
    # Not a loop, whose variable would keep one window's states alive through the next pass.
    return starmap(
        lambda number, states: _rows(number, windows[number], states, typical),
        capture(network, windows, site),
    )


def _rows(number: int, window: Window, states: States, typical: np.ndarray | None) -> Rows:
    sinks = find_sinks(states.stream_norms, window.special, typical if _is_short(window) else None)
    counted = window.counted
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


def _is_short(window: Window) -> bool:
    return len(window) < SHORT


def _typical_norms(network: Network) -> np.ndarray:
    """Each layer's median norm on a fixed text, which keeps a sample independent of the others."""
    vocabulary = network.vocabulary
    ids = vocabulary.encode(BUNDLED["bundled:prose"].read_text("utf-8")[:400])
    if not ids or vocabulary.unknown in ids:  # it does not read English
        ids = np.resize(vocabulary.ordinary, REFERENCE_TOKENS).tolist()
    ((_, states),) = capture(network, [vocabulary.window(ids[:REFERENCE_TOKENS])], "residual")
    return np.median(states.stream_norms, axis=-1)
