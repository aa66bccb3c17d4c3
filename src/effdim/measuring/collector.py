"""A source of rows, and the quantities of some of its windows: cached, or as they accumulate."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from effdim.corpus.window import Window
from effdim.geometry.arrays import Stacks
from effdim.geometry.views import VIEWS
from effdim.measuring.memory import Memory
from effdim.measuring.quantity import Accumulator, Measurement, Quantity, Rows, Setup
from effdim.runs.layers import LayerChoice
from effdim.settings import DeclaredSettings, Settings
from effdim.storage.cache import Cache, Entry, key_of

LABEL = "dataset.label"


@dataclass(frozen=True)
class Feed:
    """A source that is open."""

    rows_of: Callable[[list[Window]], Iterator[Rows]]  # in the order in which they are ready
    layers: tuple[int, ...]
    stacks: Stacks


class RowSource(Protocol):
    """Where the main loop gets its rows: a model, or given arrays."""

    @property
    def choice(self) -> LayerChoice:
        """The layers that it gives."""

    def key(self, windows: list[Window]) -> str:
        """Equal exactly when the windows' states are, in all layers."""

    def opened(
        self, samples: list[list[Window]], memory: Memory, needs_head: bool
    ) -> AbstractContextManager[Feed]:
        """It is opened only if the cache lacks something, and refuses what cannot fit."""


class Collector:
    def __init__(
        self,
        windows: list[Window],
        quantities: dict[str, Quantity],
        source: RowSource,
        settings: Settings,
        cache: Cache,
    ) -> None:
        self.windows = windows
        self.quantities = quantities
        self.found: dict[str, Measurement] = defaultdict(dict)  # by view
        self._source = source
        self._settings = settings
        self._cache = cache
        self._accumulators: dict[str, Accumulator] = {}

    @cached_property
    def key(self) -> str:
        return self._source.key(self.windows)

    @property
    def missing(self) -> dict[str, list[str]]:
        """By quantity, the views that are still to be measured."""
        missing = defaultdict(list)
        for name, quantity in self.quantities.items():
            for view in quantity.views(self._settings):
                if name not in self.found.get(view, {}):
                    missing[name].append(view)
        return dict(missing)

    def read_cache(self) -> None:
        for name, views in self.missing.items():
            for view in views:
                entry = self._cached(name, view)
                if entry is not None:
                    self.found[view][name] = entry

    def start(self, feed: Feed) -> None:
        for name, views in self.missing.items():
            quantity = self.quantities[name]
            setup = Setup(
                windows=self._windows_for(quantity),
                views=[VIEWS[view] for view in views],
                reduction=self._settings.sample.rows,
                layers=feed.layers,
                stacks=feed.stacks,
                settings=DeclaredSettings(self._settings, quantity.reads),
            )
            self._accumulators[name] = quantity.accumulator(setup)

    def update(self, rows: Rows) -> None:
        for accumulator in self._accumulators.values():
            accumulator.update(rows)

    def finish(self) -> None:
        for name, views in self.missing.items():
            entries = self._accumulators.pop(name).finish()
            for view in views:
                entry = entries[view]
                if not self.quantities[name].is_lazy:
                    entry = {part: np.asarray(array) for part, array in entry.items()}
                self.found[view][name] = entry
                self._cache.put(self._entry_key(name, view, self._source.choice), entry)

    def _cached(self, name: str, view: str) -> Entry | None:
        quantity = self.quantities[name]
        choice = self._source.choice
        entry = self._cache.get(self._entry_key(name, view, choice), quantity.is_lazy)
        if entry is not None or choice.numbers is None or quantity.by_layer is None:
            return entry
        all_layers = LayerChoice(choice.first)
        entry = self._cache.get(self._entry_key(name, view, all_layers), quantity.is_lazy)
        if entry is None or not quantity.by_layer:
            return entry
        places = choice.places(len(entry[quantity.by_layer[0]]))
        return {**entry, **{part: entry[part][places] for part in quantity.by_layer}}

    def _entry_key(self, name: str, view: str, choice: LayerChoice) -> str:
        quantity = self.quantities[name]
        read = DeclaredSettings(self._settings, quantity.reads)
        layers = [choice.numbers, choice.with_last]
        parts = [self.key, layers, name, quantity.version, read, view]
        if LABEL in quantity.reads:
            parts.append([window.label for window in self.windows])
        return key_of(*parts)

    def _windows_for(self, quantity: Quantity) -> list[Window]:
        """With labels only if they are in its key, so that new labels leave no entry stale."""
        if LABEL in quantity.reads:
            return self.windows
        return [x if x.label is None else replace(x, label=None) for x in self.windows]
