"""Each layer's spectrum, and the metrics that follow from it."""

from typing import Any

import numpy as np

from effdim.errors import EffdimError
from effdim.geometry.metrics import METRICS, Spectra
from effdim.geometry.pooling import Pool
from effdim.geometry.spectrum import spectrum_of
from effdim.measuring.quantity import Measurement, Quantity, Rows, Task
from effdim.settings import Settings


class Spectrum:
    def __init__(self, task: Task) -> None:
        self.views = task.views
        self.pool = Pool(task.views, task.settings.sample.rows, task.stacks, len(task.windows))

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
        taken = self.pool.take(stack)
        return {
            f"{view.name}/values": spectrum_of(
                self.pool.in_view(taken, view), self.pool.eps, view.standardizes
            )
            for view in self.views
        }


def columns(measurement: Measurement, settings: Settings) -> dict[str, Any]:
    entry = measurement["spectrum"]
    spectra = Spectra(entry["values"], int(entry["rows"]), settings.threshold)
    sizes = {"rows": spectra.rows, "ceiling": spectra.values.shape[-1]}
    return sizes | {name: metric(spectra) for name, metric in METRICS.items()}


QUANTITY = Quantity(Spectrum, columns=columns)
