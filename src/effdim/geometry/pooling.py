"""The moments of many windows' rows, in several views at once."""

from collections import defaultdict
from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple, Protocol

import numpy as np

from effdim.geometry.arrays import Array, Stacks, as_float64, joined, precision
from effdim.geometry.moments import Moments, Scatter, merged, scatter_of
from effdim.geometry.spectrum import column_scales
from effdim.geometry.views import ROW_SCALINGS, VIEWS, View


class WindowRows(Protocol):
    @property
    def states(self) -> Array: ...

    @property
    def sinks(self) -> np.ndarray: ...

    def where(self, mask: np.ndarray, reduction: str) -> Array: ...


class Part(NamedTuple):
    """Rows that views can share."""

    tokens: str  # "ordinary", "sinks" or "all"
    scaling: str | None


def parts_of(view: View, reduction: str) -> list[Part]:
    scaling = view.scaling if view.scaling in ROW_SCALINGS else None
    if view.masks_sinks:
        return [Part("ordinary", scaling)]
    if reduction != "all":
        return [Part("all", scaling)]
    # Adding a few sinks to the other rows' scatter saves `raw` a matrix product. It is done
    # even when `raw` is alone, so that its last digits do not depend on the other views.
    return [Part("ordinary", scaling), Part("sinks", scaling)]


class Pool:
    """Takes windows one by one, as (layers, tokens, width). Torch states stay on their device."""

    def __init__(self, views: list[View], reduction: str, stacks: Stacks, windows: int) -> None:
        self.reduction = reduction
        self.stacks = stacks
        self.windows_left = windows
        self.counts = {part: 0 for view in views for part in parts_of(view, reduction)}
        self.eps = 0.0
        self.width = 0
        # Short windows are gathered as they are, since float64 work has a cost for each call.
        self._gathered: dict[Part, list[Array]] = {part: [] for part in self.counts}
        self._gathered_rows = dict.fromkeys(self.counts, 0)
        self._moments: dict[tuple[int, Part], Moments] = defaultdict(Moments)

    def update(self, window: WindowRows) -> None:
        self.eps = precision(window.states)
        self.width = window.states.shape[-1]
        sinks = window.sinks
        self.windows_left -= 1
        masks = {"ordinary": ~sinks, "sinks": sinks, "all": np.ones_like(sinks)}
        for part in self.counts:
            rows = window.where(masks[part.tokens], self.reduction)
            if rows.shape[-2]:
                self._gathered[part].append(rows)
            self._gathered_rows[part] += rows.shape[-2]
            self.counts[part] += rows.shape[-2]
            # The last window is left for `take`, whose caller then finds it in the CPU's cache.
            if self._gathered_rows[part] > self.width and self.windows_left:
                self.stacks.each(lambda stack, part=part: self._add(stack, part))  # type: ignore[misc]
                self._gathered[part] = []
                self._gathered_rows[part] = 0

    def rows(self, view: View) -> int:
        return sum(self.counts[part] for part in parts_of(view, self.reduction))

    def take(self, stack: slice) -> dict[Part, Moments]:
        """A stack's moments after the last window. They can be taken once."""
        for part in self.counts:
            self._add(stack, part)
        return {part: self._moments.pop((stack.start, part)) for part in self.counts}

    def in_view(self, taken: dict[Part, Moments], view: View) -> list[Moments]:
        return [taken[part] for part in parts_of(view, self.reduction)]

    def _add(self, stack: slice, part: Part) -> None:
        moments = self._moments[stack.start, part]
        if self._gathered[part]:
            rows = as_float64(joined([each[stack] for each in self._gathered[part]]))
            moments.update(ROW_SCALINGS[part.scaling](rows) if part.scaling else rows)


def pool_bytes(views: list[str], reduction: str, rows: int, width: int) -> int:
    """For one layer: a scatter matrix for each large part, and the rows that wait to join it."""
    parts = {part for view in views for part in parts_of(VIEWS[view], reduction)}
    each = 8 * width * rows if rows <= width else (8 + 6) * width**2
    return each * sum(part.tokens != "sinks" for part in parts)


def split_pool_bytes(views: list[str], reduction: str, rows: int, width: int) -> int:
    return 2 * pool_bytes(views, reduction, rows // 2, width)


class SplitPool:
    """A pool for the first half of some windows, and one for the second."""

    def __init__(self, views: list[View], reduction: str, stacks: Stacks, windows: int) -> None:
        self.views = views
        self.middle = windows // 2
        self.pools = [
            Pool(views, reduction, stacks, n) for n in (self.middle, windows - self.middle)
        ]

    @property
    def eps(self) -> float:
        return self.pools[1].eps

    def update(self, number: int, window: WindowRows) -> None:
        self.pools[0 if number < self.middle else 1].update(window)

    def take(self, stack: slice) -> Iterator[tuple[View, list[Scatter], Array]]:
        """By view: the scatter of each pool that has rows, and the scales that they share."""
        taken = [(pool, pool.take(stack)) for pool in self.pools]
        for view in self.views:
            scatters = [scatter_of(pool.in_view(x, view)) for pool, x in taken if pool.rows(view)]
            if view.standardizes:
                scales = column_scales(reduce(merged, scatters), self.eps)
                yield view, [half.scaled(scales) for half in scatters], scales
            else:
                yield view, scatters, 1 + 0 * scatters[0].mean
