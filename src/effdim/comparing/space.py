"""Is it the same space? CKA between kept rows, and the overlap between kept components."""

from functools import partial

import numpy as np
import pandas as pd

from effdim.comparing.difference import same_records, same_tokens
from effdim.geometry.dimension import count_components
from effdim.geometry.similarity import Layer, cka, overlaps
from effdim.geometry.spectrum import EPS32, scaled
from effdim.geometry.views import VIEWS
from effdim.messages import Warn
from effdim.messages.wording import layer_list
from effdim.runs import kept
from effdim.runs.data import RunData

SINK_SHARE = 0.25  # of the variance; CKA goes by its square, and sinks share one direction
_WINDOW = 2**32  # more than any position
SHARED_COORDINATES = (
    "Overlap assumes shared coordinates: one model on two texts, or a model and its fine-tune. "
    "Between models that were trained apart it is at chance, however alike they are."
)


def rows_match(a: RunData, b: RunData) -> bool:
    are_tokens = {run.settings.sample.rows == "all" for run in (a, b)}
    if are_tokens == {False} and same_records(a.record, b.record):
        return True
    return len(are_tokens) == 1 and same_tokens(a.record, b.record)


def similarity_table(a: RunData, b: RunData, views: list[str], warn: Warn) -> pd.DataFrame | None:
    if not (a.settings.keep.states and b.settings.keep.states):
        return None
    if not rows_match(a, b):
        warn("There is no CKA: it needs kept rows of the same windows, or of the same records.")
        return None
    parts, windows = [], a.record.text.samples * a.settings.sample.pool
    for view in views:
        places = [_places(run, view) for run in (a, b)]
        _, in_a, in_b = np.intersect1d(places[0], places[1], return_indices=True)
        if len(in_a) < min(map(len, places)) / 2:
            warn(f"The runs share only {len(in_a)} kept rows in {view}. Give both the same seed.")
        values = cka(_layers(a, view, in_a), _layers(b, view, in_b), len(in_a))
        for run, chosen in ((a, in_a), (b, in_b)):
            _warn_of_sinks(run, view, chosen, warn)
        floor = np.full_like(values, np.nan)
        if windows > 1:
            moved = (places[1] + _WINDOW) % (windows * _WINDOW)
            _, in_a, in_b = np.intersect1d(places[0], moved, return_indices=True)
            floor = cka(_layers(a, view, in_a), _layers(b, view, in_b), len(in_a))
        layer_a, layer_b = np.meshgrid(a.layers.numbers, b.layers.numbers, indexing="ij")
        columns = {"layer_a": layer_a, "layer_b": layer_b, "cka": values, "cka_floor": floor}
        parts.append(pd.DataFrame({"view": view} | {k: x.ravel() for k, x in columns.items()}))
    return pd.concat(parts, ignore_index=True)


def overlap_table(a: RunData, b: RunData, views: list[str]) -> pd.DataFrame | None:
    width = a.record.model.width
    is_one_shape = width == b.record.model.width and a.layers.numbers == b.layers.numbers
    if not (a.settings.keep.components and b.settings.keep.components and is_one_shape):
        return None
    rows = []
    for view in views:
        for layer in a.layers.numbers:
            variances, vectors, within = (
                [kept.component_array(run, layer, view, name) for run in (a, b)]
                for name in ("variances", "vectors", "within")
            )
            k = min(int(count_components(each, a.settings.threshold)) for each in variances)
            if k == 0:
                rows.append((view, layer, k, np.nan, np.nan, np.nan))
                continue
            overlap = overlaps(vectors[0][:, :k].T.astype(np.float64) @ vectors[1][:, :k])[-1]
            rows.append((view, layer, k, overlap, k / width, np.mean([x[k - 1] for x in within])))
    return pd.DataFrame(rows, columns=["view", "layer", "k", "overlap", "chance", "within"])


def _places(run: RunData, view: str) -> np.ndarray:
    """One number for each kept row's window and position."""
    places = kept.row_column(run, view, "window") * _WINDOW
    is_token = run.settings.sample.rows == "all"
    return places + kept.row_column(run, view, "position") if is_token else places


def _layers(run: RunData, view: str, chosen: np.ndarray) -> list[Layer]:
    def read(layer: int) -> np.ndarray:
        rows = kept.states(run, layer, view)[chosen]
        return scaled(rows.astype(np.float64), VIEWS[view], EPS32) if VIEWS[view].scaling else rows

    return [partial(read, layer) for layer in run.layers.numbers]


def _warn_of_sinks(run: RunData, view: str, chosen: np.ndarray, warn: Warn) -> None:
    sinks, decided = kept.row_column(run, view, "sink")[chosen], []
    if not sinks.any():
        return
    for layer, read in zip(run.layers.numbers, _layers(run, view, chosen), strict=True):
        rows = read()
        distances = np.square(rows - rows.mean(0), dtype=np.float64).sum(1)
        # In a tiny sample, sinks hold a large share just by their number.
        if distances[sinks].sum() > max(SINK_SHARE, 2 * sinks.mean()) * distances.sum():
            decided.append(layer)
    if decided:
        warn(
            f"In {view}, sinks decide the CKA of {layer_list(decided)}: their few rows hold much "
            "of the variance, and make unrelated states look alike. Read no_sinks."
        )
