"""The quantities of some windows: those that the cache has, and the rest as they accumulate."""

from collections import defaultdict

import numpy as np

from effdim.corpus.window import Window
from effdim.geometry.stacks import Stacks
from effdim.geometry.views import VIEWS
from effdim.measuring.quantity import Accumulator, Measurement, Quantity, Rows, Task
from effdim.settings import Settings
from effdim.storage.cache import Cache, key_of


class Tally:
    def __init__(
        self,
        key: str,
        windows: list[Window],
        quantities: dict[str, Quantity],
        settings: Settings,
        cache: Cache,
    ) -> None:
        self.key, self.windows, self.quantities = key, windows, quantities
        self.settings, self.cache = settings, cache
        self.found: dict[str, Measurement] = defaultdict(dict)
        self._accumulators: dict[str, Accumulator] = {}

    @property
    def missing(self) -> list[tuple[str, str]]:
        """Pairs of a quantity and a view."""
        return [
            (name, view)
            for name, quantity in self.quantities.items()
            for view in quantity.views(self.settings)
            if name not in self.found.get(view, {})
        ]

    def read_cache(self) -> None:
        for name, view in self.missing:
            if entry := self.cache.get(self._entry_key(name, view)):
                self.found[view][name] = entry

    def start(self, stacks: Stacks) -> None:
        for name, quantity in self.quantities.items():
            if views := [VIEWS[view] for each, view in self.missing if each == name]:
                task = Task(self.windows, views, self.settings, stacks)
                self._accumulators[name] = quantity.accumulator(task)

    def update(self, rows: Rows) -> None:
        for accumulator in self._accumulators.values():
            accumulator.update(rows)

    def finish(self) -> None:
        fresh = self.missing
        for name in list(self._accumulators):
            for path, array in self._accumulators.pop(name).finish().items():
                view, _, part = path.partition("/")
                self.found[view].setdefault(name, {})[part] = np.asarray(array)
        for name, view in fresh:
            self.cache.put(self._entry_key(name, view), self.found[view][name])

    def _entry_key(self, name: str, view: str) -> str:
        quantity = self.quantities[name]
        return key_of(self.key, name, quantity.version, quantity.depends_on(self.settings), view)
