"""Each layer's mean and principal components, pooled over all the real windows."""

from functools import reduce

import numpy as np

from effdim.geometry.arrays import as_numpy
from effdim.geometry.moments import Scatter, merged
from effdim.geometry.similarity import overlaps
from effdim.geometry.spectrum import principal_axes
from effdim.measuring.quantities.halves import InHalves
from effdim.measuring.quantities.halves import memory as halves_memory
from effdim.measuring.quantity import Extent, Quantity
from effdim.settings import Settings


class Components(InHalves):
    def finish(self) -> dict[str, np.ndarray]:
        return self.stacks.gather(self._solve)

    def _solve(self, stack: slice) -> dict[str, np.ndarray]:
        found: dict[str, np.ndarray] = {}
        for view, halves, scales in self.split.take(stack):
            whole = reduce(merged, halves)
            spectrum, vectors = principal_axes(whole, self.split.eps)
            found |= {
                f"{view.name}/mean": as_numpy(whole.mean)[:, 0],
                f"{view.name}/scale": as_numpy(scales)[:, 0],
                f"{view.name}/variances": spectrum / (whole.count - 1),
                f"{view.name}/vectors": _largest_entry_positive(as_numpy(vectors)),
                f"{view.name}/within": self._within(halves, spectrum.shape),
            }
        return found

    def _within(self, halves: list[Scatter], shape: tuple[int, ...]) -> np.ndarray:
        """The halves' overlap for every k that both their ranks reach."""
        within = np.full(shape, np.nan)
        if len(halves) == 2 and min(half.count for half in halves) > 1:
            (first, u), (second, v) = (principal_axes(half, self.split.eps) for half in halves)
            found = overlaps(as_numpy(u.mT @ v))
            k = found.shape[-1]
            within[:, :k] = np.where((first[:, :k] > 0) & (second[:, :k] > 0), found, np.nan)
        return within


def _largest_entry_positive(vectors: np.ndarray) -> np.ndarray:
    """A component's sign is arbitrary. This one is the same with every solver."""
    largest = np.take_along_axis(vectors, np.abs(vectors).argmax(-2)[:, None], -2)
    return (vectors * np.sign(largest)).astype(np.float32, order="C")


def stored(extent: Extent, settings: Settings) -> int:
    return 4 * len(settings.views) * extent.layers * extent.width * min(extent.rows, extent.width)


QUANTITY = Quantity(
    Components,
    is_on=lambda settings: settings.keep.components,
    whole_run=True,
    memory=lambda extent, settings: halves_memory(extent, settings) + 2 * stored(extent, settings),
    stored=stored,
)
