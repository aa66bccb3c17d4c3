"""Finding the few tokens whose huge states would otherwise decide the spectrum."""

from dataclasses import dataclass

import numpy as np

SINK_RATIO = 3.0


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
    median = _median(norms)
    if typical is not None:
        median = np.minimum(median, typical[:, None])
    ratios = np.divide(norms, median, out=np.zeros_like(norms), where=median > 0)
    ratio = ratios.max(0)
    mask = special | (ratio > SINK_RATIO)
    mask[0] = True
    return Sinks(mask, ratio, ratios.argmax(0))


def _median(norms: np.ndarray) -> np.ndarray:
    """As np.median, whose cost for each call shows when windows are short."""
    ordered = np.sort(norms, axis=-1)
    count = norms.shape[-1]
    return (ordered[:, (count - 1) // 2, None] + ordered[:, count // 2, None]) / 2
