"""Each layer's mean and principal components, pooled over all the real windows."""

from functools import reduce

import numpy as np

from effdim.geometry.arrays import as_numpy
from effdim.geometry.moments import Scatter, merged
from effdim.geometry.pooling import SplitPool, split_pool_bytes
from effdim.geometry.similarity import overlaps
from effdim.geometry.spectrum import principal_axes
from effdim.measuring.quantity import Measured, Quantity, Rows, Setup, Size, by_view
from effdim.runs.contents import Outputs
from effdim.runs.display import Display
from effdim.runs.kept import KEPT, by_layer
from effdim.settings import Settings
from effdim.storage.cache import Entry


class TopComponents:
    """In two pools, whose overlap shows how well the run's text determines the components."""

    def __init__(self, setup: Setup) -> None:
        self.stacks = setup.stacks
        self.split = SplitPool(setup.views, setup.reduction, setup.stacks, len(setup.windows))

    def update(self, rows: Rows) -> None:
        self.split.update(rows.window, rows)

    def finish(self) -> dict[str, Entry]:
        return by_view(self.stacks.gather(self._solve))

    def _solve(self, stack: slice) -> dict[str, np.ndarray]:
        found: dict[str, np.ndarray] = {}
        for view, parts, scales in self.split.take(stack):
            whole = reduce(merged, parts)
            spectrum, vectors = principal_axes(whole, self.split.eps)
            found |= {
                f"{view.name}/mean": as_numpy(whole.mean)[:, 0],
                f"{view.name}/scale": as_numpy(scales)[:, 0],
                f"{view.name}/variances": spectrum / (whole.count - 1),
                f"{view.name}/vectors": _largest_entry_positive(as_numpy(vectors)),
                f"{view.name}/within": self._within(parts, spectrum.shape),
            }
        return found

    def _within(self, parts: list[Scatter], shape: tuple[int, ...]) -> np.ndarray:
        """The two pools' overlap for every k that both their ranks reach."""
        within = np.full(shape, np.nan)
        if len(parts) == 2 and min(part.count for part in parts) > 1:
            (first, u), (second, v) = (principal_axes(part, self.split.eps) for part in parts)
            found = overlaps(as_numpy(u.mT @ v))
            k = found.shape[-1]
            within[:, :k] = np.where((first[:, :k] > 0) & (second[:, :k] > 0), found, np.nan)
        return within


def _largest_entry_positive(vectors: np.ndarray) -> np.ndarray:
    """A component's sign is arbitrary. This one is the same with every solver."""
    largest = np.take_along_axis(vectors, np.abs(vectors).argmax(-2)[:, None], -2)
    return (vectors * np.sign(largest)).astype(np.float32, order="C")


def disk(size: Size, settings: Settings) -> int:
    return 4 * len(settings.views) * size.layers * size.width * min(size.rows, size.width)


def memory(size: Size, settings: Settings) -> int:
    pools = split_pool_bytes(settings.views, settings.sample.rows, size.rows, size.width)
    return size.layers * pools + 2 * disk(size, settings)


def outputs(measured: Measured) -> Outputs:
    arrays: dict[str, np.ndarray] = {}
    for view in measured.settings.views:
        for name, array in measured.whole_run[view]["components"].items():
            arrays |= by_layer(f"components/{view}/{name}", array, measured.layers)
    return Outputs(arrays={KEPT.name: arrays})


QUANTITY = Quantity(
    TopComponents,
    switch="keep.components",
    whole_run=True,
    memory=memory,
    disk=disk,
    by_layer=("mean", "scale", "variances", "vectors", "within"),
    arrays=(KEPT,),
    outputs=outputs,
    display=Display(
        method="Each layer's principal components were kept, pooled over all the real windows."
    ),
)
