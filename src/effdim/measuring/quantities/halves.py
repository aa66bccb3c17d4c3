"""A sample's two halves, from which the count of the whole corpus is estimated."""

from typing import Any

import numpy as np

from effdim.errors import EffdimError
from effdim.geometry.halves import compare_halves, halves_counts
from effdim.geometry.pooling import SplitPool, pool_bytes
from effdim.measuring.quantity import Extent, Measurement, Quantity, Rows, Task
from effdim.settings import Settings


class InHalves:
    def __init__(self, task: Task) -> None:
        self.stacks = task.stacks
        self.split = SplitPool(
            task.views, task.settings.sample.rows, task.stacks, len(task.windows)
        )

    def update(self, rows: Rows) -> None:
        self.split.update(rows.window, rows.states, rows.sinks)


class Halves(InHalves):
    def finish(self) -> dict[str, np.ndarray]:
        if min(pool.rows(view) for pool in self.split.pools for view in self.split.views) < 2:
            raise EffdimError("Half of a sample has fewer than 2 rows. Raise sample.pool.")
        return self.stacks.gather(self._solve)

    def _solve(self, stack: slice) -> dict[str, np.ndarray]:
        return {
            f"{view.name}/{name}": array
            for view, (first, second), _ in self.split.take(stack)
            for name, array in compare_halves(first, second, self.split.eps).items()
        }


def columns(measurement: Measurement, settings: Settings) -> dict[str, Any]:
    spectrum, halves = measurement["spectrum"], measurement["halves"]
    counts = halves_counts(spectrum["values"], halves, settings.threshold, int(spectrum["width"]))
    return counts | {"participation_ratio_unbiased": halves["ratio"]}


def memory(extent: Extent, settings: Settings) -> int:
    half = pool_bytes(settings.views, settings.sample.rows, extent.rows // 2, extent.width)
    return 2 * half * extent.layers


QUANTITY = Quantity(
    Halves, is_on=lambda settings: settings.metrics.halves, columns=columns, memory=memory
)
