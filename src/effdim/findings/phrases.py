"""The words that every summary shares: an estimate, a count, a tested difference."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from effdim.geometry.statistics import LEVEL
from effdim.geometry.views import VIEWS
from effdim.messages.wording import as_sentence
from effdim.runs.headlines import Estimate
from effdim.runs.layers import Layers, layer_words
from effdim.runs.tables import CORPUS_COUNT
from effdim.settings import Settings

_SCALINGS = {"standardized": "with standardized columns", "unit_rows": "with unit rows"}


def counting(threshold: float, view: str, metric: str) -> str:
    """What a count is: "components that hold 95% of the variance, without sink tokens"."""
    words = f"components that hold {100 * threshold:g}% of the variance"
    words += "" if view == "raw" else f", {view_name(view).removeprefix('all tokens, ')}"
    return f"{words}, extrapolated to the corpus" if metric == CORPUS_COUNT else words


def view_name(view: str) -> str:
    """For a heading: "without sink tokens, with unit rows"."""
    words = "without sink tokens" if VIEWS[view].masks_sinks else "all tokens"
    scaling = VIEWS[view].scaling
    return f"{words}, {_SCALINGS.get(scaling, scaling)}" if scaling else words


def number(value: float, signed: bool = False) -> str:
    if pd.isna(value):
        return ""
    text = f"{value:+.1f}" if signed else f"{value:.1f}"
    text = text.removesuffix(".0")
    return "0" if float(text) == 0 else text


def without_final_norm(rows: pd.DataFrame, layers: Layers) -> pd.DataFrame:
    """Return the rows that a finding is about. The final norm only rescales the last block."""
    blocks = rows[rows["layer"] <= layers.blocks]
    return rows if blocks.empty else blocks


def difference_sentences(rows: pd.DataFrame, a: str, b: str, layers: Layers) -> Iterator[str]:
    """Yield what a line a layer, with the mean, low, high and p_adjusted of a less b, shows."""
    rows = without_final_norm(rows, layers).dropna(subset="mean")
    both = f"{a} and {b}"
    shown = rows[rows["p_adjusted"] < LEVEL]
    if rows.empty:
        yield f"{both} have no layer with a count to compare."
    elif not rows["mean"].any():
        yield f"{both} have equal mean counts here."
    elif shown.empty:
        is_tested = rows["p_adjusted"].notna().any()
        verdict = (
            "are too close to call in every layer"
            if is_tested
            else "have too few samples for a test"
        )
        size = _size(rows, layers, f" dimensions for {a}")
        yield f"{both} {verdict}. The largest difference is {size.removeprefix('up to ')}."
    else:
        parts = [part for _, part in shown.groupby(shown["mean"] > 0)]
        parts.sort(key=len, reverse=True)
        first = _size(parts[0], layers, f" dimensions than {b}")
        others = "".join(f", and {_size(part, layers)}" for part in parts[1:])
        yield f"{a} uses {first}{others}."
        rest = rows.drop(shown.index)["layer"]
        if len(rest):
            verb = "are" if len(rest) > 1 else "is"
            yield as_sentence(f"{layer_words(layers, rest)} {verb} too close to call")


def _size(rows: pd.DataFrame, layers: Layers, noun: str = "") -> str:
    """Return the largest difference, as in "up to 27 fewer dimensions (25 to 28, in layer 2)"."""
    top = rows.iloc[rows["mean"].abs().argmax()]
    sign = np.sign(top["mean"])
    size = Estimate(abs(top["mean"]), *sorted(sign * top[["low", "high"]]))
    decimals = size.decimals + (size.value < 1)
    value, low, high = (f"{each:z.{decimals}f}" for each in size)
    ends = f"{low} to {high}, " if size.half > 0 else ""
    where = layer_words(layers, [top["layer"]])
    most = "up to " if len(rows) > 1 else ""
    return f"{most}{value} {'more' if sign > 0 else 'fewer'}{noun} ({ends}in {where})"


def real_words(settings: Settings) -> str:
    """Return what the control is set against."""
    names = {
        "untrained": "the trained model",
        "given": "the real condition",
        "random_tokens": "the text",
    }
    return names.get(settings.control.kind, "the text in its order")
