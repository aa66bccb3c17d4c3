"""Notes on single tokens: those that decide a count, and those that the mask takes away."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

from effdim.geometry.views import VIEWS
from effdim.measuring.quantity import Measurement
from effdim.messages.wording import counted, layer_list
from effdim.runs.layers import Layers
from effdim.settings import Settings

MASKED_SHARE = 0.01
TOKENS_FOR_EACH_OF_THE_FEW = 10  # so that 5 of 8 tokens are not called a few


def token_notes(
    real: list[dict[str, Measurement]],
    sinks: pd.DataFrame,
    layers: Layers,
    settings: Settings,
    spell: Callable[[int], str],
) -> Iterator[str]:
    sinks, numbers = sinks[sinks["condition"] == "real"], np.array(layers.numbers)
    for view in settings.views if settings.sample.rows != "last" else ():
        found = [sample[view]["dominance"] for sample in real]
        in_sinks = np.stack([each["sinks_share"] for each in found])
        in_few = np.stack([_held_by_few(each)[:, -1] for each in found])
        if (in_sinks > 0.5).any():
            yield _dominant_sinks(view, found, in_sinks, sinks, numbers, settings.views)
        if (beyond_sinks := np.where(in_sinks > 0.5, 0, in_few)).max() > 0.5:
            yield _dominant_tokens(view, found, beyond_sinks, numbers, spell)
    if any(VIEWS[view].masks_sinks for view in settings.views):
        tokens = sum(int(sample[settings.views[0]]["tokens"]["count"]) for sample in real)
        yield from _widely_masked(sinks[sinks["by_norm"].astype(bool)], tokens)


def _held_by_few(dominance: dict[str, np.ndarray]) -> np.ndarray:
    """The share of the farthest token, of the two farthest, and so on: (layers, few)."""
    few = max(1, int(dominance["count"]) // TOKENS_FOR_EACH_OF_THE_FEW)
    return dominance["shares"][:, :few].cumsum(-1)


def _dominant_sinks(
    view: str,
    found: list[dict[str, np.ndarray]],
    in_sinks: np.ndarray,
    sinks: pd.DataFrame,
    layers: np.ndarray,
    views: list[str],
) -> str:
    in_one = np.stack([each["shares"][:, 0] for each in found]) * (in_sinks > 0.5)
    who, held = (
        ("One token holds", in_one) if in_one.max() > 0.5 else ("Sink tokens hold", in_sinks)
    )
    worst = sinks[sinks["sample"] == held.max(1).argmax()]
    largest = worst.loc[worst["norm_ratio"].idxmax()]
    remedy = "Read the no_sinks view" if "no_sinks" in views else "Add no_sinks to views"
    return (
        f"{who} over half of a sample's variance in {layer_list(layers[(held > 0.5).any(0)])} "
        f"(up to {held.max():.1%}), which pulls the {view} count down. The largest sink is "
        f"{largest['token']!r} at position {largest['position']}, {largest['norm_ratio']:.0f} "
        f"times the median norm. {remedy}, which leaves sinks out."
    )


def _dominant_tokens(
    view: str,
    found: list[dict[str, np.ndarray]],
    held: np.ndarray,
    layers: np.ndarray,
    spell: Callable[[int], str],
) -> str:
    sample, layer = np.unravel_index(held.argmax(), held.shape)
    shares = _held_by_few(found[sample])[layer]
    needed = int(np.argmax(shares > 0.5)) + 1
    tokens = ", ".join(repr(spell(each)) for each in found[sample]["ids"][layer, :needed].tolist())
    return (
        f"In {view}, a few tokens hold over half of a sample's variance in "
        f"{layer_list(layers[(held > 0.5).any(0)])}, which pulls the count down: "
        f"{shares[needed - 1]:.0%} of layer {layers[layer]} in sample {sample} is in "
        f"{counted(needed, 'token')} ({tokens}). Compare the samples in samples.csv."
    )


def _widely_masked(by_norm: pd.DataFrame, tokens: int) -> Iterator[str]:
    if len(by_norm) <= MASKED_SHARE * tokens:
        return
    ratios = by_norm.groupby("token")["norm_ratio"].agg(["size", "median"]).nlargest(3, "size")
    commonest = "; ".join(
        f"{token!r} {counted(int(size), 'time')}, at {ratio:.1f} times the median norm"
        for token, size, ratio in ratios.itertuples()
    )
    yield (
        f"no_sinks drops {len(by_norm) / tokens:.1%} of the tokens for their norm, beyond first "
        f"and special ones, so it differs from raw by more than a few sinks: {commonest}. "
        "sinks.csv lists them."
    )
