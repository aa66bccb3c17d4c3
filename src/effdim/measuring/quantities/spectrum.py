"""Each layer's spectrum, and the metrics that follow from it."""

from typing import Any

import numpy as np

from effdim.errors import EffdimError
from effdim.geometry import one_sink
from effdim.geometry.metrics import METRICS, Spectra
from effdim.geometry.pooling import Part, Pool, pool_bytes
from effdim.geometry.spectrum import spectrum_of
from effdim.geometry.views import View
from effdim.measuring.quantity import Extent, Measurement, Quantity, Rows, Task
from effdim.settings import Settings


class Spectrum:
    def __init__(self, task: Task) -> None:
        self.views = task.views
        # A view's twin costs a few more rows, and its last digits then depend on no other view.
        twins = [View(masks, view.scaling) for view in task.views for masks in (False, True)]
        self.pool = Pool(
            twins if task.settings.sample.rows == "all" else task.views,
            task.settings.sample.rows,
            task.stacks,
            len(task.windows),
        )

    def update(self, rows: Rows) -> None:
        self.pool.update(rows.states, rows.sinks)

    def finish(self) -> dict[str, np.ndarray]:
        sizes = {}
        for view in self.views:
            if self.pool.rows(view) < 2:
                raise EffdimError(
                    f"The view {view.name} leaves a sample with fewer than 2 rows. "
                    "Use a longer text, or raise sample.length or sample.pool."
                )
            sizes[f"{view.name}/rows"] = np.array(self.pool.rows(view))
            sizes[f"{view.name}/width"] = np.array(self.pool.width)
        return sizes | self.pool.stacks.gather(self._solve)

    def _solve(self, stack: slice) -> dict[str, np.ndarray]:
        taken, eps = self.pool.take(stack), self.pool.eps
        found: dict[View, np.ndarray] = {}
        for view in self.views:
            if view in found:
                continue
            ordinary, sinks = (taken.get(Part(x, view.scaling)) for x in ("ordinary", "sinks"))
            if ordinary and sinks and one_sink.applies(ordinary, sinks):
                twins = View(False, view.scaling), View(True, view.scaling)
                found |= zip(twins, one_sink.both_spectra(ordinary, sinks, eps), strict=True)
            else:
                found[view] = spectrum_of(self.pool.in_view(taken, view), eps, view.standardizes)
        return {f"{view.name}/values": found[view] for view in self.views}


def columns(measurement: Measurement, settings: Settings) -> dict[str, Any]:
    entry = measurement["spectrum"]
    spectra = Spectra(entry["values"], int(entry["rows"]), settings.threshold)
    sizes = {"rows": spectra.rows, "ceiling": spectra.values.shape[-1]}
    return sizes | {name: metric(spectra) for name, metric in METRICS.items()}


def memory(extent: Extent, settings: Settings) -> int:
    return (
        pool_bytes(settings.views, settings.sample.rows, extent.rows, extent.width) * extent.layers
    )


QUANTITY = Quantity(Spectrum, columns=columns, memory=memory)
