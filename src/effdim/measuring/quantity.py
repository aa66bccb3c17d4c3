"""The seam: what a quantity is given, and what it must offer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np

from effdim.corpus.window import Window
from effdim.geometry.arrays import Array
from effdim.geometry.stacks import Stacks
from effdim.geometry.views import View, selected
from effdim.settings import Settings
from effdim.storage.cache import Entry

# One sample in one view, by quantity.
Measurement: TypeAlias = dict[str, Entry]
# By condition, then sample, then view.
Measurements: TypeAlias = dict[str, list[dict[str, Measurement]]]


@dataclass(frozen=True)
class Rows:
    """One window's tokens that count, in order. Windows may come in any order."""

    states: Array  # (layers, tokens, width): a tensor on a GPU, else a NumPy array
    ids: np.ndarray
    sinks: np.ndarray  # a mask
    window: int  # its place in the task's windows
    positions: np.ndarray  # in the window
    norms: np.ndarray  # (layers, tokens), of the states
    peak_ratios: np.ndarray  # each token's norm over the window's median, where that peaks
    peak_layers: np.ndarray

    def in_view(self, view: View, reduction: str = "all") -> Array:
        """The states, masked and reduced, but not scaled."""
        return selected(self.states, view.keeps(self.sinks), reduction)


@dataclass(frozen=True)
class Task:
    """What an accumulator knows before the first window."""

    windows: list[Window]
    views: list[View]
    settings: Settings
    stacks: Stacks


@dataclass(frozen=True)
class Extent:
    """The size of what an accumulator will be given."""

    layers: int
    rows: int  # after `sample.rows`
    width: int


class Accumulator(Protocol):
    def update(self, rows: Rows) -> None: ...

    def finish(self) -> dict[str, np.ndarray]:
        """What is cached, as "view/name". Through `each_view`, just as "name"."""
        ...


@dataclass(frozen=True)
class Quantity:
    """Anything that needs the hidden states. Each has cache entries of its own."""

    accumulator: Callable[[Task], Accumulator]
    version: int = 1  # raise it when the accumulator's results change
    is_on: Callable[[Settings], bool] = lambda settings: True
    # Its columns of samples.csv. Without a function, each cached array is one.
    columns: Callable[[Measurement, Settings], dict[str, Any]] | None = None
    whole_run: bool = False  # one result for all the real windows, instead of one a sample
    depends_on: Callable[[Settings], Any] = lambda settings: None  # beyond site and sample.rows
    views: Callable[[Settings], list[str]] = lambda settings: settings.views
    memory: Callable[[Extent, Settings], int] = lambda extent, settings: 0  # bytes that it holds
    stored: Callable[[Extent, Settings], int] = lambda extent, settings: (
        0
    )  # bytes in the run's files


def no_columns(measurement: Measurement, settings: Settings) -> dict[str, Any]:
    return {}


def each_view(single: Callable[[View, Task], Accumulator]) -> Callable[[Task], Accumulator]:
    """For a quantity whose views share no work, so that its class need know only one."""
    return lambda task: _EachView({view.name: single(view, task) for view in task.views})


@dataclass(frozen=True)
class _EachView:
    by_view: dict[str, Accumulator]

    def update(self, rows: Rows) -> None:
        for accumulator in self.by_view.values():
            accumulator.update(rows)

    def finish(self) -> dict[str, np.ndarray]:
        return {
            f"{view}/{name}": array
            for view, accumulator in self.by_view.items()
            for name, array in accumulator.finish().items()
        }
