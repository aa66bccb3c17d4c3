"""From the windows of one sample to its spectra, in every view at once."""

from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from effdim.errors import EffdimError
from effdim.geometry.arrays import Array, as_float64, as_numpy, joined, precision
from effdim.geometry.moments import Moments, mean_cosine
from effdim.geometry.spectrum import spectrum_of, standardized
from effdim.geometry.twonn import twonn
from effdim.geometry.views import REDUCTIONS, ROW_SCALINGS, View

T = TypeVar("T")
# Which tokens ("ordinary", "sinks" or "all"), and the row scaling.
Part = tuple[str, str | None]


class SampleFitter:
    """Takes a sample's windows one by one, as (layers, tokens, width).

    The layers are worked on in stacks of `stack_size`, shared out between `threads`. Torch
    states stay on their device.
    """

    def __init__(
        self,
        views: list[View],
        rows: str = "all",
        with_twonn: bool = False,
        stack_size: int = 1,
        threads: int = 1,
    ) -> None:
        self._reduce = REDUCTIONS.get(rows)
        self._parts = {view: self._parts_of(view) for view in views}
        self._stack_size, self._threads = stack_size, threads
        self._with_twonn = with_twonn
        self._moments: dict[tuple[int, Part], Moments] = defaultdict(Moments)
        self._kept: dict[tuple[int, Part], list[Array]] = defaultdict(list)
        self._stacks = 0
        self._eps = 0.0

    def _parts_of(self, view: View) -> list[Part]:
        scaling = view.scaling if view.scaling in ROW_SCALINGS else None
        if view.masks_sinks:
            return [("ordinary", scaling)]
        if self._reduce:
            return [("all", scaling)]
        # Adding a few sinks to the other rows' scatter saves `raw` a matrix product. It is done
        # even when `raw` is alone, so that its last digits do not depend on the other views.
        return [("ordinary", scaling), ("sinks", scaling)]

    def update(self, states: Array, sink_mask: np.ndarray) -> None:
        stacks = [
            states[at : at + self._stack_size] for at in range(0, len(states), self._stack_size)
        ]
        self._stacks, self._eps = len(stacks), precision(states)
        tokens = {
            "ordinary": _index(~sink_mask),
            "sinks": _index(sink_mask),
            "all": slice(None),
        }
        needed = {part for parts in self._parts.values() for part in parts}

        def add(stack: int) -> None:
            for part in needed:
                which, scaling = part
                rows = as_float64(stacks[stack][:, tokens[which]])
                if self._reduce and rows.shape[-2]:
                    rows = self._reduce(rows)
                if scaling:
                    rows = ROW_SCALINGS[scaling](rows)
                self._moments[stack, part].update(rows)
                if self._with_twonn:
                    self._kept[stack, part].append(rows)

        self._each_stack(add)

    def finish(self, view: View) -> dict[str, np.ndarray]:
        """`rows`, and for each layer `spectrum`, `mean_cosine` and, if asked for, `twonn`."""
        count = sum(self._moments[0, part].count for part in self._parts[view])
        if count < 2:
            raise EffdimError(
                f"The view {view.name} leaves a sample with fewer than 2 rows. "
                "Use a longer text, or raise sample.length or sample.pool."
            )

        def solve(stack: int) -> dict[str, np.ndarray]:
            parts = [self._moments[stack, part] for part in self._parts[view]]
            cosine = as_numpy(mean_cosine(parts))
            found = {
                "spectrum": spectrum_of(parts, self._eps, view.standardizes),
                "mean_cosine": np.full_like(cosine, np.nan) if view.standardizes else cosine,
            }
            return found | ({"twonn": self._twonn(stack, view)} if self._with_twonn else {})

        stacks = self._each_stack(solve)
        layers = {key: np.concatenate([stack[key] for stack in stacks]) for key in stacks[0]}
        return layers | {"rows": np.array(count)}

    def _twonn(self, stack: int, view: View) -> np.ndarray:
        rows = joined([rows for part in self._parts[view] for rows in self._kept[stack, part]])
        if view.standardizes:
            rows = standardized(rows, self._eps)
        return np.array([twonn(layer) for layer in as_numpy(rows)])

    def _each_stack(self, work: Callable[[int], T]) -> list[T]:
        if self._stacks == 1:
            return [work(0)]
        # The eigensolver scales badly across cores, so each core gets layers of its own.
        with _blas().limit(limits=1):
            return list(_pool(self._threads).map(work, range(self._stacks)))


def _index(mask: np.ndarray) -> slice | list[int]:
    """Where `mask` holds. Mostly that is one stretch, and a slice saves a copy."""
    found = np.flatnonzero(mask)
    if len(found) and found[-1] - found[0] + 1 == len(found):
        return slice(int(found[0]), int(found[-1]) + 1)
    return found.tolist()


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, thread_name_prefix="effdim")
