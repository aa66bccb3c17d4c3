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
    median = np.median(norms, axis=-1, keepdims=True)
    if typical is not None:
        median = np.minimum(median, typical[:, None])
    ratios = np.divide(norms, median, out=np.zeros_like(norms), where=median > 0)
    ratio = ratios.max(0)
    mask = special | (ratio > SINK_RATIO)
    mask[0] = True
    return Sinks(mask, ratio, ratios.argmax(0))
