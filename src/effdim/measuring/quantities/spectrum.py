"""Each layer's spectrum, and the metrics that follow from it."""

from typing import Any

import numpy as np

from effdim.errors import EffdimError
from effdim.geometry import one_sink
from effdim.geometry.dimension import count_components
from effdim.geometry.metrics import METRICS, Spectra
from effdim.geometry.pooling import Part, Pool, pool_bytes
from effdim.geometry.spectrum import spectrum_of
from effdim.geometry.views import View
from effdim.measuring.quantity import Measured, Measurement, Quantity, Rows, Setup, Size, by_view
from effdim.runs.contents import Arrays, Column, Outputs
from effdim.runs.data import RunData
from effdim.settings import Settings
from effdim.storage.cache import Entry

COLUMNS = (
    Column(
        "effdim",
        "Dimensions",
        "How many principal components hold the threshold's share of the variance.",
        is_count=True,
        follows_threshold=True,
    ),
    Column(
        "effdim_fraction",
        "Dimensions, as a share of the ceiling",
        "effdim over its ceiling, the smaller of the width and the rows less one.",
        follows_threshold=True,
    ),
    Column(
        "participation_ratio",
        "Participation ratio",
        "1 over the sum of the components' squared shares of the variance.",
    ),
    Column(
        "erank_variance",
        "Effective rank of the variances",
        "The exponential of the entropy of the components' shares of the variance.",
    ),
    Column(
        "erank_singular",
        "Effective rank of the singular values",
        "The exponential of the entropy of the singular values' shares.",
    ),
    Column("top1_share", "First component's share", "The first component's share of the variance."),
    Column(
        "alpha",
        "Power-law exponent",
        "The exponent of a power law fitted to components 11 to 100. Larger decays faster.",
    ),
    Column("total_variance", "Total variance", "The sum of all the columns' variances."),
)
SPECTRA = Arrays("spectra", "Each sample's eigenvalues by layer, descending and not normalised.")


class Spectrum:
    def __init__(self, setup: Setup) -> None:
        self.views = setup.views
        self.layers = setup.layers
        # A view's twin costs a few more rows, and its last digits then depend on no other view.
        twins = [View(masks, view.scaling) for view in setup.views for masks in (False, True)]
        pooled = twins if setup.reduction == "all" else setup.views
        self.pool = Pool(pooled, setup.reduction, setup.stacks, len(setup.windows))

    def update(self, rows: Rows) -> None:
        self.pool.update(rows)

    def finish(self) -> dict[str, Entry]:
        sizes = {}
        for view in self.views:
            if self.pool.rows(view) < 2:
                raise EffdimError(
                    f"The view {view.name} leaves a sample with fewer than 2 rows. "
                    "Use a longer text, or raise sample.length or sample.pool."
                )
            sizes[f"{view.name}/rows"] = np.array(self.pool.rows(view))
            sizes[f"{view.name}/width"] = np.array(self.pool.width)
            sizes[f"{view.name}/layers"] = np.array(self.layers)
        return by_view(sizes | self.pool.stacks.gather(self._solve))

    def _solve(self, stack: slice) -> dict[str, np.ndarray]:
        taken = self.pool.take(stack)
        eps = self.pool.eps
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


def values(measurement: Measurement, settings: Settings) -> dict[str, Any]:
    entry = measurement["spectrum"]
    spectra = Spectra(entry["values"], int(entry["rows"]), settings.threshold)
    sizes = {"rows": spectra.rows, "ceiling": spectra.values.shape[-1]}
    return sizes | {name: metric(spectra) for name, metric in METRICS.items()}


def recount(run: RunData, path: str, thresholds: np.ndarray) -> dict[str, np.ndarray]:
    spectrum = run.spectra[path]
    counts = count_components(spectrum, thresholds)
    return {"effdim": counts, "effdim_fraction": counts / spectrum.shape[-1]}


def outputs(measured: Measured) -> Outputs:
    spectra = {
        f"{condition}/{view}/{sample}": measurement["spectrum"]["values"]
        for (condition, view, sample), measurement in measured.samples.items()
    }
    return Outputs(arrays={SPECTRA.name: spectra})


def memory(size: Size, settings: Settings) -> int:
    return size.layers * pool_bytes(settings.views, settings.sample.rows, size.rows, size.width)


QUANTITY = Quantity(
    Spectrum,
    memory=memory,
    by_layer=("values", "layers"),
    columns=COLUMNS,
    values=values,
    recount=recount,
    arrays=(SPECTRA,),
    outputs=outputs,
)
