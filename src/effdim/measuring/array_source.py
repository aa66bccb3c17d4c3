"""Given hidden states as a source of rows."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from effdim.corpus.window import Sample, Window
from effdim.geometry.arrays import Stacks
from effdim.geometry.views import SINK_RATIO, find_sinks
from effdim.measuring.collector import Feed
from effdim.measuring.memory import Memory
from effdim.measuring.quantity import Rows
from effdim.runs.kept import NO_VALUE
from effdim.runs.layers import LayerChoice

MAX_THREADS = 8


class ArraySource:
    """Each sample is one window, whose sinks are the rows of large norm."""

    choice = LayerChoice(first=0)

    def __init__(self, states: np.ndarray) -> None:
        """`states` is (samples, layers, rows, width)."""
        _, self._layers, rows, self._width = states.shape
        ids = np.full(rows, NO_VALUE)
        special = np.zeros(rows, bool)
        self._states = {Window(ids, special, ~special): sample for sample in states}
        self.windows = list(self._states)

    def key(self, windows: list[Window]) -> str:
        return ""  # nothing is cached, since hashing would cost what it saves

    @contextmanager
    def opened(self, samples: list[Sample], memory: Memory, needs_head: bool) -> Iterator[Feed]:
        memory.check(self._layers, self._width, can_choose_layers=False)
        stacks = Stacks(self._layers, threads=min(os.cpu_count() or 1, MAX_THREADS))
        yield Feed(self._rows_of, tuple(range(self._layers)), stacks)

    def _rows_of(self, windows: list[Window]) -> Iterator[Rows]:
        for number, window in enumerate(windows):
            states = self._states[window]
            norms = np.sqrt(np.einsum("lrw,lrw->lr", states, states, dtype=np.float64))
            sinks = find_sinks(norms, window.special)
            yield Rows(
                states=states,
                ids=window.ids,
                sinks=sinks.ratio > SINK_RATIO,
                window=number,
                positions=np.arange(len(window)),
                norms=norms,
                peak_ratios=sinks.ratio,
                peak_layers=sinks.layer,
            )
