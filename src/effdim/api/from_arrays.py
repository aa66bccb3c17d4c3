"""`effdim.from_states`: a whole run from hidden states of any origin."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from effdim.analyses import check_factors
from effdim.api.keywords import settings_from
from effdim.api.result import Result, result_of
from effdim.errors import EffdimError, warn_caller
from effdim.geometry.given import Matrix, check_unpadded, depth_of, matrices_in
from effdim.geometry.statistics import copies_among
from effdim.measuring.array_source import ArraySource
from effdim.measuring.assembly import RunBuilder, gathered
from effdim.measuring.log import RunLog
from effdim.measuring.loop import measure_samples
from effdim.measuring.quantities import quantities_of
from effdim.messages.wording import counted, natural_order
from effdim.runs.contents import Note
from effdim.runs.layers import Layers, model_layers
from effdim.runs.record import ModelRecord, TextRecord
from effdim.storage.cache import Cache

_KEYWORDS = (
    "views",
    "step",
    "seed",
    "twonn",
    "extra",
    "keep_states",
    "keep_components",
    "layer",
    "factors",
    "entropy",
)
_WHAT = {"real": "states", "control": "control"}
_NORMED = "In transformers' hidden_states, a decoder's last entry follows its final norm."


def from_states(
    states: Any,
    control: Any = None,
    threshold: float = 0.95,
    *,
    mask: Any = None,
    name: str | None = None,
    inputs: str | None = None,
    **keywords: Any,
) -> Result:
    """Measure a model's `hidden_states`, or arrays by the names of their layers.

    A layer is (rows, width), (samples, rows, width), or a list of samples of any lengths. `mask`
    is (samples, rows), and 0 for padding. `control` has the same layers and shapes. Runs with the
    same `inputs`, a name for what went into the model, are compared sample by sample.
    """
    unknown = [each for each in keywords if each not in _KEYWORDS]
    if unknown:
        raise TypeError(f"from_states has no setting {unknown[0]!r}, only {', '.join(_KEYWORDS)}.")
    named, is_a_models = _by_name(states)
    conditions = {"real": named} | ({} if control is None else {"control": _by_name(control)[0]})
    if any(each.keys() != named.keys() for each in conditions.values()):
        raise EffdimError(f"control must have the same layers as states: {', '.join(named)}.")
    matrices = {
        condition: [matrices_in(each[x], mask, f"Layer {x!r} of {_WHAT[condition]}") for x in named]
        for condition, each in conditions.items()
    }
    _check_shapes([layer for layers in matrices.values() for layer in layers])
    samples = len(matrices["real"][0])
    width = matrices["real"][0][0].shape[1]
    settings = settings_from(
        {"views": ["raw"], "threshold": threshold, "count": samples} | keywords
    )
    settings.name = name
    settings.model.id = name or "states"
    settings.dataset.source = inputs or "states"
    settings.check()
    check_factors(settings)
    settings.control.kind = "none" if control is None else "given"

    log = RunLog(notes=[Note("final_norm", _NORMED)] * is_a_models)
    may_split = not (settings.keep.states or settings.keep.components)  # which go by whole samples
    sources = {condition: ArraySource(each, may_split) for condition, each in matrices.items()}
    real = sources["real"]
    settings.sample.length = max(real.lengths)
    entries = {}
    for condition, source in sources.items():
        if mask is None:
            check_unpadded(source.zero_rows, width, _WHAT[condition])
        quantities = quantities_of(settings, condition)
        entries[condition] = measure_samples(
            source.samples, quantities, source, settings, Cache(None, print), log, condition
        )
    layers = Layers(tuple(range(len(named))), tuple(named), max(len(named) - 1, 1))
    windows = [window for sample in real.samples for window in sample]
    measured = gathered(entries, windows, settings, lambda numbers: layers, lambda token: "")

    digests = [hashlib.sha256(b"".join(each.digests)).hexdigest() for each in sources.values()]
    lengths = real.lengths if len(set(real.lengths)) > 1 else real.lengths[0]
    rows_id = hashlib.sha256(f"{inputs or digests[0]} {samples} {lengths}".encode()).hexdigest()
    sizes = samples, sum(real.lengths), max(real.lengths)
    text = TextRecord(rows_id, rows_id, *sizes, 0, copies=copies_among(real.digests))
    model = ModelRecord(
        settings.model.id,
        None,
        f"sha256:{digests[0]}",
        "states",
        layers.blocks,
        width,
        None,
        [],
        [],
    )
    marks = [digests, layers.names, real.lengths, width]
    result = result_of(RunBuilder(measured, text, log).finish(model, marks, entries.values()))
    warn_caller(*result.record.warnings)
    return result


def _by_name(states: Any) -> tuple[dict[str, Any], bool]:
    """Return the layers in their order, and whether they are a model's hidden states."""
    if isinstance(states, Mapping) and isinstance(states.get("hidden_states"), tuple):
        states = states["hidden_states"]  # a model's whole output
    if isinstance(states, Mapping) and states:
        given = {str(name): each for name, each in states.items()}
        alike = defaultdict(list)
        for name in sorted(given, key=natural_order):
            alike[re.sub(r"\d+", "#", name)].append(name)
        names = [alike[re.sub(r"\d+", "#", name)].pop(0) for name in given]
        return {name: given[name] for name in names}, False
    depth = depth_of(states)
    if isinstance(states, list | tuple) and depth > 2 and len({np.shape(x) for x in states}) == 1:
        names = list(model_layers(max(len(states) - 1, 1), range(len(states))).names)
        return dict(zip(names, states, strict=True)), len(states) > 1
    if depth != 2 and not (isinstance(states, list | tuple) and depth > 2):
        raise EffdimError(
            'Give a tuple of layers, or name them, as in {"last": x}. The first axis of one array '
            "may be its layers or its samples."
        )
    return {"states": states}, False


def _check_shapes(layers: list[list[Matrix]]) -> None:
    for layer in layers:
        for matrix, first in zip(layer, layers[0], strict=False):
            expected = first.shape[0], layers[0][0].shape[1]
            if matrix.shape != expected or len(layer) != len(layers[0]):
                raise EffdimError(
                    f"{matrix.name} has the shape {matrix.shape} in {counted(len(layer), 'sample')}"
                    f", and the first {expected} in {len(layers[0])}. They must be equal."
                )
            if matrix.shape[0] < 2 or not matrix.shape[1]:
                raise EffdimError(f"{matrix.name} has the shape {matrix.shape}, and needs 2 rows.")
