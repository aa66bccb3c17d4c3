"""Is it the same space? CKA between kept rows, and the overlap between kept components."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from effdim.comparing.matching import (
    layer_pairs,
    same_records,
    same_tokens,
    shared_names,
    shared_views,
)
from effdim.geometry.dimension import count_components
from effdim.geometry.similarity import cka, overlaps
from effdim.geometry.spectrum import EPS32, scaled
from effdim.geometry.views import VIEWS
from effdim.messages.wording import counted
from effdim.runs import kept
from effdim.runs.contents import Note, Outputs, warning
from effdim.runs.data import RunData
from effdim.runs.layers import first_layer, layer_words

SINK_SHARE = 0.25  # of the variance; CKA goes by its square, and sinks share one direction
MIN_FLOOR_ROWS = 20  # unrelated rows give a CKA of about ±1.4 / rows
_OVERLAP_COLUMNS = ["view", "layer", "k", "overlap", "chance", "within"]
_WINDOW = 2**32  # more than any position
SHARED_COORDINATES = (
    "Overlap assumes shared coordinates: one model on two texts, or a model and its fine-tune. "
    "Between models that were trained apart it is at chance, however alike they are."
)


def compare_spaces(a: RunData, b: RunData) -> Outputs:
    """Return the tables similarity and overlap, as far as the runs have kept their arrays."""
    views = shared_views(a.record, b.record)
    found = Outputs()
    if a.settings.keep.states and b.settings.keep.states:
        if rows_match(a, b):
            parts = [_similarity(a, b, view, found.notes) for view in views]
            found.tables["similarity"] = pd.concat(parts, ignore_index=True)
        else:
            text = "There is no CKA: it needs kept rows of the same windows, or the same records."
            found.notes.append(warning("cka", text))
    pairs = _same_layers(a, b)
    have_components = a.settings.keep.components and b.settings.keep.components
    if have_components and pairs and a.record.model.width == b.record.model.width:
        rows = [(view, pair[0], *_overlap(a, b, view, *pair)) for view in views for pair in pairs]
        found.tables["overlap"] = pd.DataFrame(rows, columns=_OVERLAP_COLUMNS)
        found.notes.append(Note("shared_coordinates", SHARED_COORDINATES))
    return found


def rows_match(a: RunData, b: RunData) -> bool:
    are_tokens = {run.settings.sample.rows == "all" for run in (a, b)}
    if are_tokens == {False} and same_records(a.record, b.record):
        return True
    return len(are_tokens) == 1 and same_tokens(a.record, b.record)


def _overlap(
    a: RunData, b: RunData, view: str, layer_a: int, layer_b: int
) -> tuple[int, float, float, float]:
    """k, the overlap of the top k components, and that by chance and within a run."""
    of_a = partial(kept.component_array, a, layer_a, view)
    of_b = partial(kept.component_array, b, layer_b, view)
    counts = [count_components(of("variances"), a.settings.threshold) for of in (of_a, of_b)]
    k = int(min(counts))
    if k == 0:
        return k, np.nan, np.nan, np.nan
    cosines = of_a("vectors")[:, :k].T.astype(np.float64) @ of_b("vectors")[:, :k]
    within = np.mean([of_a("within")[k - 1], of_b("within")[k - 1]])
    return k, overlaps(cosines)[-1], k / a.record.model.width, within


def _same_layers(a: RunData, b: RunData) -> list[tuple[int, int]]:
    """The numbers of those that could share coordinates."""
    if shared_names(a, b):
        places = zip(*layer_pairs(a, b), strict=True)
        return [(a.layers.numbers[in_a], b.layers.numbers[in_b]) for in_a, in_b in places]
    shapes = {(run.layers.blocks, first_layer(run.settings.site)) for run in (a, b)}
    if len(shapes) > 1:
        return []
    return [(number, number) for number in a.layers.numbers if number in b.layers.numbers]


def _similarity(a: RunData, b: RunData, view: str, remarks: list[Note]) -> pd.DataFrame:
    values = _cka(a, b, view, remarks)
    floor = _floor(a, b, view, remarks)
    layer_a, layer_b = np.meshgrid(a.layers.numbers, b.layers.numbers, indexing="ij")
    columns = {"layer_a": layer_a, "layer_b": layer_b, "cka": values, "cka_floor": floor}
    return pd.DataFrame({"view": view} | {name: each.ravel() for name, each in columns.items()})


def _cka(a: RunData, b: RunData, view: str, remarks: list[Note]) -> np.ndarray:
    places_a = _places(a, view)
    places_b = _places(b, view)
    _, in_a, in_b = np.intersect1d(places_a, places_b, return_indices=True)
    if len(in_a) < min(len(places_a), len(places_b)) / 2:
        text = (
            f"The runs share only {len(in_a)} kept rows in {view}. Give both the same seed, "
            "keep.states and sample settings, and measure both with one release."
        )
        remarks.append(warning("cka", text, view))
    if not len(in_a):
        return np.full((len(a.layers), len(b.layers)), np.nan)
    first = _layers(a, view, in_a)
    second = _layers(b, view, in_b)
    remarks += _about_sinks(a, view, in_a, first)
    remarks += _about_sinks(b, view, in_b, second)
    return cka(first, second)


def _floor(a: RunData, b: RunData, view: str, remarks: list[Note]) -> np.ndarray:
    """The CKA with b's windows moved on by one."""
    windows = a.record.text.samples * a.settings.sample.pool
    moved = (_places(b, view) + _WINDOW) % (windows * _WINDOW)
    _, in_a, in_b = np.intersect1d(_places(a, view), moved, return_indices=True)
    if windows == 1:
        cause = "it needs 2 windows. Raise sample.count."
    elif len(in_a) < MIN_FLOOR_ROWS:
        cause = (
            f"it needs {MIN_FLOOR_ROWS} pairs of kept rows at one position of adjacent windows, "
            f"and has {counted(len(in_a), 'pair')}. Raise keep.states."
        )
    else:
        return cka(_layers(a, view, in_a), _layers(b, view, in_b))
    remarks.append(Note("cka_floor", f"cka_floor is empty in {view}: {cause}", view))
    return np.full((len(a.layers), len(b.layers)), np.nan)


def _places(run: RunData, view: str) -> np.ndarray:
    """One number for each kept row's window and position."""
    places = kept.row_column(run, view, "window") * _WINDOW
    is_token = run.settings.sample.rows == "all"
    return places + kept.row_column(run, view, "position") if is_token else places


def _layers(run: RunData, view: str, chosen: np.ndarray) -> list[np.ndarray]:
    """The chosen rows of each layer, as the view scales them."""
    layers = []
    for layer in run.layers.numbers:
        rows = kept.states(run, layer, view)[chosen]
        if VIEWS[view].scaling:
            rows = scaled(rows.astype(np.float64), VIEWS[view], EPS32)
        layers.append(rows)
    return layers


def _about_sinks(
    run: RunData, view: str, chosen: np.ndarray, layers: list[np.ndarray]
) -> Iterator[Note]:
    sinks = kept.row_column(run, view, "sink")[chosen]
    if not sinks.any():
        return
    decided = []
    for number, rows in zip(run.layers.numbers, layers, strict=True):
        distances = np.square(rows - rows.mean(0), dtype=np.float64).sum(1)
        # In a tiny sample, sinks hold a large share just by their number.
        if distances[sinks].sum() > max(SINK_SHARE, 2 * sinks.mean()) * distances.sum():
            decided.append(number)
    if decided:
        yield warning(
            "cka",
            f"In {view}, sinks decide the CKA of {layer_words(run.layers, decided)}: their few "
            "rows hold much of the variance, and make unrelated states look alike. Read no_sinks.",
            view,
        )
