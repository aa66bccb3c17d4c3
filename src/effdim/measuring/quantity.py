"""A quantity is anything that needs the hidden states: what it is given, and what it declares."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, Protocol, TypeAlias

import numpy as np

from effdim.corpus.window import Window
from effdim.geometry.arrays import Array, Stacks
from effdim.geometry.views import View, selected
from effdim.runs.contents import Arrays, Column, Outputs, Table
from effdim.runs.data import RunData
from effdim.runs.display import Display
from effdim.runs.layers import Layers
from effdim.settings import Settings
from effdim.storage.cache import Entry

# One sample in one view, by quantity.
Measurement: TypeAlias = dict[str, Entry]


@dataclass(frozen=True)
class Rows:
    """One window's tokens that count, in order. Windows may come in any order."""

    states: Array  # (layers, tokens, width): a tensor on a GPU, else a NumPy array
    ids: np.ndarray
    sinks: np.ndarray  # a mask
    window: int  # its place in the setup's windows
    positions: np.ndarray  # in the window
    norms: np.ndarray  # (layers, tokens), of the states
    peak_ratios: np.ndarray  # each token's norm over the window's median, where that peaks
    peak_layers: np.ndarray
    losses: np.ndarray | None = None  # with `needs_head`: of each token, NaN for a window's first

    def in_view(self, view: View, reduction: str = "all") -> Array:
        """The states, masked and reduced, but not scaled."""
        return self.where(view.keeps(self.sinks), reduction)

    def where(self, mask: np.ndarray, reduction: str) -> Array:
        return selected(self.states, mask, reduction)


@dataclass(frozen=True)
class Setup:
    """What an accumulator knows before the first window. All of it is in the cache key."""

    windows: list[Window]  # with their labels only if it reads dataset.label
    views: list[View]
    reduction: str  # sample.rows
    layers: tuple[int, ...]  # their numbers
    stacks: Stacks
    settings: Mapping[str, Any]  # those that it reads, by their dotted keys


@dataclass(frozen=True)
class Size:
    """Of what an accumulator will be given."""

    layers: int
    rows: int  # after sample.rows
    width: int


@dataclass(frozen=True)
class Measured:
    """A run's entries, from the cache or fresh, and what is needed to make tables of them."""

    settings: Settings
    layers: Layers
    width: int
    windows: list[Window]  # the real ones
    spell: Callable[[int], str]  # a token id
    samples: dict[tuple[str, str, int], Measurement]  # by condition, view and sample
    whole_run: dict[str, Measurement]  # by view

    def real(self, name: str, view: str) -> list[Entry]:
        """A quantity's entry for each real sample."""
        return [each[name] for key, each in self.samples.items() if key[:2] == ("real", view)]


class Accumulator(Protocol):
    def update(self, rows: Rows) -> None: ...

    def finish(self) -> Mapping[str, Any]:
        """An entry of arrays for each view's name. Through `each_view`, its one view's entry."""


@dataclass(frozen=True)
class Quantity:
    """Each has cache entries of its own, so switching one on or off leaves the others valid."""

    accumulator: Callable[[Setup], Accumulator]
    version: Any = 1  # raise it when its entries change
    switch: str | None = None  # the key of the setting that turns it on

    # What it needs.
    reads: tuple[str, ...] = ()  # the keys of settings, beyond what `Setup` has of its own
    whole_run: bool = False  # one entry for all the real windows, instead of one a sample
    needs_head: bool = False
    views: Callable[[Settings], list[str]] = attrgetter("views")
    memory: Callable[[Size, Settings], int] = lambda size, settings: 0  # that it holds
    disk: Callable[[Size, Settings], int] = lambda size, settings: 0  # that its arrays take
    is_lazy: bool = False  # its entry is too large to hold, and reads an array when asked
    # An entry's arrays that have a line a layer. With these named, an entry for all layers
    # serves a run on some of them.
    by_layer: tuple[str, ...] | None = None

    # What it gives. A column is the entry's array of that name, unless `values` computes it.
    columns: tuple[Column, ...] = ()  # of samples.csv
    values: Callable[[Measurement, Settings], dict[str, Any]] | None = None
    # Its columns that follow the threshold, from a stored "condition/view/sample", at
    # thresholds of the shape (n, 1, 1).
    recount: Callable[[RunData, str, np.ndarray], dict[str, np.ndarray]] | None = None
    # Without `outputs`, its entries are stored whole, in the first of `arrays`.
    tables: tuple[Table, ...] = ()
    arrays: tuple[Arrays, ...] = ()
    outputs: Callable[[Measured], Outputs] | None = None
    display: Display = field(default_factory=Display)

    def is_on(self, settings: Settings) -> bool:
        return self.switch is None or bool(attrgetter(self.switch)(settings))


def each_view(single: Callable[[View, Setup], Accumulator]) -> Callable[[Setup], Accumulator]:
    """For a quantity whose views share no work, so that its class need know only one."""
    return lambda setup: _EachView({view.name: single(view, setup) for view in setup.views})


def by_view(arrays: dict[str, np.ndarray]) -> dict[str, Entry]:
    """Entries from arrays that are called "view/name", as `Stacks.gather` needs them flat."""
    entries: dict[str, Any] = {}
    for path, array in arrays.items():
        view, _, name = path.partition("/")
        entries.setdefault(view, {})[name] = array
    return entries


@dataclass(frozen=True)
class _EachView:
    accumulators: dict[str, Accumulator]

    def update(self, rows: Rows) -> None:
        for accumulator in self.accumulators.values():
            accumulator.update(rows)

    def finish(self) -> dict[str, Entry]:
        return {view: accumulator.finish() for view, accumulator in self.accumulators.items()}
