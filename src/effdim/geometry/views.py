"""What is done to a matrix before centring: find and mask the sinks, reduce, then scale."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from effdim.geometry.arrays import Array, library, reciprocal, row_norms

SINK_RATIO = 3.0


def unit_rows(rows: Array) -> Array:
    return rows * reciprocal(row_norms(rows))[..., None]


# Scalings that act on each row alone. `standardized` needs the whole sample's column variances,
# so the spectrum applies it.
ROW_SCALINGS: dict[str, Callable[[Array], Array]] = {"unit_rows": unit_rows}

# Ways to make one row of a window's rows (`sample.rows`).
REDUCTIONS: dict[str, Callable[[Array], Array]] = {
    "first": lambda rows: rows[..., :1, :] + 0,  # a copy, so that the window can be freed
    "last": lambda rows: rows[..., -1:, :] + 0,
    "mean": lambda rows: rows.mean(-2, dtype=library(rows).float64)[..., None, :],
}


@dataclass(frozen=True)
class View:
    masks_sinks: bool
    scaling: str | None

    @property
    def name(self) -> str:
        if self.masks_sinks:
            return f"no_sinks.{self.scaling}" if self.scaling else "no_sinks"
        return self.scaling or "raw"

    def keeps(self, sinks: np.ndarray) -> np.ndarray:
        return ~sinks if self.masks_sinks else np.ones_like(sinks)

    @property
    def standardizes(self) -> bool:
        return self.scaling == "standardized"


VIEWS = {
    view.name: view
    for scaling in (None, "standardized", *ROW_SCALINGS)
    for view in (View(False, scaling), View(True, scaling))
}


def selected(states: Array, mask: np.ndarray, reduction: str = "all") -> Array:
    """The rows of (layers, tokens, width) where `mask` holds, reduced. There may be none."""
    found = np.flatnonzero(mask)
    # A slice saves a copy, but keeps the whole window alive, so it is for most of one only.
    if 2 * len(found) > len(mask) and found[-1] - found[0] + 1 == len(found):
        rows = states[:, int(found[0]) : int(found[-1]) + 1]
    else:
        rows = states[:, found.tolist()]
    return REDUCTIONS[reduction](rows) if reduction != "all" and len(found) else rows


@dataclass(frozen=True)
class Sinks:
    """One entry a token of a window."""

    mask: np.ndarray
    ratio: np.ndarray  # the token's norm over the window's median, in the layer where it peaks
    layer: np.ndarray


def find_sinks(norms: np.ndarray, special: np.ndarray, typical: np.ndarray | None = None) -> Sinks:
    """`norms` is (layers 0…L of the residual stream, tokens); `special` marks special tokens.

    `typical` is each layer's usual norm, for a window so short that its median may be a sink's.
    """
    median = np.median(norms, axis=-1, keepdims=True)
    if typical is not None:
        median = np.minimum(median, typical[:, None])
    ratios = np.divide(norms, median, out=np.zeros_like(norms), where=median > 0)
    ratio = ratios.max(0)
    mask = special | (ratio > SINK_RATIO)
    mask[0] = True
    return Sinks(mask, ratio, ratios.argmax(0))
