"""Reading the rows and the components that a run kept."""

import json
from dataclasses import dataclass

import numpy as np
import pandas as pd

from effdim.errors import EffdimError
from effdim.geometry.views import ROW_SCALINGS, VIEWS
from effdim.messages.wording import layer_list
from effdim.runs.contents import Arrays
from effdim.runs.data import RunData
from effdim.runs.layers import Layers
from effdim.settings import Settings

NO_VALUE = -1
KEPT = Arrays("kept", "The real condition's kept rows and components, by view and layer.", True)


@dataclass(frozen=True)
class Components:
    """A row's scores are `(row * scale - mean) @ vectors`, after any scaling of the row itself."""

    mean: np.ndarray  # (width,)
    vectors: np.ndarray  # (width, k)
    variances: np.ndarray  # (k,)
    scale: np.ndarray  # (width,): 1, except in a standardised view


def by_layer(prefix: str, array: np.ndarray, layers: Layers) -> dict[str, np.ndarray]:
    return {f"{prefix}/{layer}": part for layer, part in zip(layers.numbers, array, strict=True)}


def stored_view(view: str, settings: Settings) -> str:
    """Tokens' rows are stored once, with their mask. A record's row depends on the mask."""
    return "no_sinks" if VIEWS[view].masks_sinks and settings.sample.rows != "all" else "raw"


def row_column(run: RunData, view: str, name: str) -> np.ndarray:
    """`window` counts through the whole run here."""
    in_view = _in_view(run, view)
    key = f"rows/{stored_view(view, run.settings)}/{name}"
    if name == "label" and key not in run.arrays[KEPT.name]:
        return np.full(in_view.sum(), None)
    stored = _array(run, key, "keep.states=1024")
    if name in ("token", "label"):
        stored = np.array(json.loads(stored.tobytes()), object)
    return stored[in_view]


def states(run: RunData, layer: int, view: str) -> np.ndarray:
    key = f"states/{stored_view(view, run.settings)}/{_checked(run, layer)}"
    return _array(run, key, "keep.states=1024")[_in_view(run, view)]


def rows(run: RunData, view: str) -> pd.DataFrame:
    def numbers(name: str) -> pd.Series:
        column = pd.Series(row_column(run, view, name))
        return (
            column.astype("Int64").mask(column == NO_VALUE) if NO_VALUE in column.values else column
        )

    sample, window = np.divmod(row_column(run, view, "window"), run.settings.sample.pool)
    return pd.DataFrame(
        {"sample": sample, "window": window}
        | {name: numbers(name) for name in ("record", "position")}
        | {"token": row_column(run, view, "token"), "token_id": numbers("token_id")}
        | {"label": row_column(run, view, "label")}
    )


def component_array(run: RunData, layer: int, view: str, name: str) -> np.ndarray:
    return _array(run, f"components/{view}/{name}/{_checked(run, layer)}", "keep.components=true")


def components(run: RunData, layer: int, view: str) -> Components:
    names = ("mean", "vectors", "variances", "scale")
    return Components(*(component_array(run, layer, view, name).copy() for name in names))


def top_tokens(run: RunData, layer: int, component: int, view: str, count: int) -> pd.DataFrame:
    basis = components(run, layer, view)
    kept = states(run, layer, view).astype(np.float64)
    if component not in range(len(basis.variances)):
        raise EffdimError(f"The components are 0 to {len(basis.variances) - 1}, not {component!r}.")
    scaling = ROW_SCALINGS.get(VIEWS[view].scaling or "")
    if scaling:
        kept = scaling(kept)
    scores = (kept * basis.scale - basis.mean) @ basis.vectors[:, component]
    ranked = rows(run, view).assign(score=scores).sort_values("score", ascending=False)
    if len(ranked) <= 2 * count:
        return ranked
    return pd.concat([ranked.head(count), ranked.tail(count)])


def _in_view(run: RunData, view: str) -> np.ndarray:
    sinks = _array(run, f"rows/{stored_view(view, run.settings)}/sink", "keep.states=1024")
    return VIEWS[view].keeps(sinks)


def _checked(run: RunData, layer: int) -> int:
    if layer in range(-len(run.layers), 0):
        return run.layers.numbers[layer]
    if layer not in run.layers.numbers:
        raise EffdimError(f"The run has {layer_list(run.layers.numbers)}, and not {layer!r}.")
    return int(layer)


def _array(run: RunData, key: str, setting: str) -> np.ndarray:
    try:
        return run.arrays[KEPT.name][key]
    except KeyError:
        what = setting.partition("=")[0].removeprefix("keep.")
        raise EffdimError(f"This run kept no {what}. Measure it with {setting}.") from None
