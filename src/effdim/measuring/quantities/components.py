"""Each layer's mean and principal components, pooled over all the real windows."""

from functools import partial, reduce

import numpy as np

from effdim.geometry.arrays import as_numpy
from effdim.geometry.moments import Scatter, merged
from effdim.geometry.pooling import SplitPool, split_pool_bytes
from effdim.geometry.similarity import overlaps
from effdim.geometry.spectrum import principal_axes
from effdim.measuring.quantities.halves import InHalves
from effdim.measuring.quantity import Measured, Quantity, Size
from effdim.runs.contents import Outputs
from effdim.runs.display import Display
from effdim.runs.kept import KEPT, by_layer
from effdim.settings import Settings


def solve(split: SplitPool, stack: slice) -> dict[str, np.ndarray]:
    found: dict[str, np.ndarray] = {}
    for view, parts, scales in split.take(stack):
        whole = reduce(merged, parts)
        spectrum, vectors = principal_axes(whole, split.eps)
        found |= {
            f"{view.name}/mean": as_numpy(whole.mean)[:, 0],
            f"{view.name}/scale": as_numpy(scales)[:, 0],
            f"{view.name}/variances": spectrum / (whole.count - 1),
            f"{view.name}/vectors": _largest_entry_positive(as_numpy(vectors)),
            f"{view.name}/within": _within(parts, spectrum.shape, split.eps),
        }
    return found


def _within(parts: list[Scatter], shape: tuple[int, ...], eps: float) -> np.ndarray:
    """Return the halves' overlap by k, which shows how well the text determines the components."""
    within = np.full(shape, np.nan)
    if len(parts) == 2 and min(part.count for part in parts) > 1:
        (first, u), (second, v) = (principal_axes(part, eps) for part in parts)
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
    partial(InHalves, solve),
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
