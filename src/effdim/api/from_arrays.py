"""`effdim.from_states`: a whole run from hidden states of any origin."""

import hashlib
import os
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from effdim.api.keywords import settings_from
from effdim.api.result import Result
from effdim.corpus.window import Window
from effdim.errors import EffdimError, EffdimWarning
from effdim.geometry.dimension import real_array
from effdim.geometry.sinks import SINK_RATIO, find_sinks
from effdim.geometry.stacks import Stacks
from effdim.measuring.assembly import Subject, assemble, kept_arrays
from effdim.measuring.collector import Tally
from effdim.measuring.log import Journal
from effdim.measuring.quantities import quantities_of
from effdim.measuring.quantity import Rows
from effdim.runs.kept import NO_VALUE
from effdim.runs.layers import Layers
from effdim.runs.record import ModelRecord, TextRecord
from effdim.settings import Settings
from effdim.storage.cache import Cache

_KEYWORDS = ("views", "step", "seed", "twonn", "extra", "keep_states", "keep_components", "layer")


def from_states(
    states: Mapping[str, Any],
    control: Mapping[str, Any] | None = None,
    threshold: float = 0.95,
    *,
    name: str = "states",
    inputs: str | None = None,
    **keywords: Any,
) -> Result:
    """Measure arrays or tensors: by layer name, (rows, width) or (samples, rows, width).

    `control` has the same layers and samples. Runs with the same `inputs`, a name for what went
    into the model, are compared sample by sample and row by row.
    """
    if unknown := [each for each in keywords if each not in _KEYWORDS]:
        raise TypeError(f"from_states has no setting {unknown[0]!r}, only {', '.join(_KEYWORDS)}.")
    conditions = {"real": _stacked(states, "states")}
    samples, layers, rows, width = conditions["real"].shape
    if control is not None:
        conditions["control"] = _control(control, states, conditions["real"])
    settings = settings_from(
        {"views": ["raw"], "threshold": threshold, "count": samples} | keywords
    )
    settings.model.id, settings.dataset.source = name, inputs or "states"
    settings.check()
    settings.control.kind, settings.sample.length = "none" if control is None else "given", rows

    tallies = {x: [_tally(sample[None], settings) for sample in y] for x, y in conditions.items()}
    whole = _tally(conditions["real"], settings, whole_run=True)
    digests = [hashlib.sha256(each.data).hexdigest() for each in conditions.values()]
    rows_id = hashlib.sha256(f"{inputs or digests[0]} {samples} {rows}".encode()).hexdigest()
    subject = Subject(
        model=ModelRecord(
            name, None, f"sha256:{digests[0]}", "states", max(layers - 1, 1), width, None, [], []
        ),
        text=TextRecord(rows_id, rows_id, "", samples, samples * rows, rows, 0),
        layers=Layers(tuple(range(layers)), tuple(map(str, states)), max(layers - 1, 1)),
        inputs=[digests, list(map(str, states)), conditions["real"].shape],
        spell=lambda token: "",
        losses=[],
    )
    measurements = {x: [tally.found for tally in y] for x, y in tallies.items()}
    fields = assemble(settings, subject, measurements, {}, Journal())
    result = Result(**fields, kept=kept_arrays(whole.found, whole.windows, subject))
    for message in result.record.warnings:
        warnings.warn(message, EffdimWarning, stacklevel=2)
    return result


def _stacked(states: Any, what: str) -> np.ndarray:
    """(samples, layers, rows, width)."""
    if not isinstance(states, Mapping) or not states:
        raise EffdimError(f'{what} must map names to arrays, such as {{"layer 0": x}}.')
    arrays: list[np.ndarray] = []
    for name, value in states.items():
        array = real_array(value, f"Layer {name!r} of {what}")
        if array.ndim not in (2, 3) or not array.size or array.shape[-2] < 2:
            raise EffdimError(
                f"Layer {name!r} of {what} has the shape {array.shape}. It must be (rows, width) "
                "or (samples, rows, width), with 2 rows or more."
            )
        arrays.append(array if array.ndim == 3 else array[None])
        if arrays[-1].shape != arrays[0].shape:
            raise EffdimError(
                f"Layer {name!r} of {what} has the shape {arrays[-1].shape}, and the first "
                f"{arrays[0].shape}. Measure layers of different shapes in separate runs."
            )
    # float32 stays, since its precision sets the cut-off for round-off.
    is_single = all(each.dtype.kind == "f" and each.itemsize <= 4 for each in arrays)
    return np.ascontiguousarray(np.stack(arrays, 1, dtype=np.float32 if is_single else np.float64))


def _control(control: Any, states: Mapping[str, Any], real: np.ndarray) -> np.ndarray:
    if not isinstance(control, Mapping) or set(control) != set(states):
        raise EffdimError(
            f"control must map the same layers as states: {', '.join(map(str, states))}."
        )
    stacked = _stacked({name: control[name] for name in states}, "control")
    if stacked.shape != real.shape:
        ours, theirs = (each[:, 0].shape for each in (real, stacked))
        raise EffdimError(f"control has the shape {theirs}, and states {ours}. They must be equal.")
    return stacked


def _tally(samples: np.ndarray, settings: Settings, whole_run: bool = False) -> Tally:
    """Each sample goes in as one window, whose sinks are the rows of large norm."""
    _, layers, count, _ = samples.shape
    ids, none = np.full(count, NO_VALUE), np.zeros(count, bool)
    windows = [Window(ids, none, ~none)] * len(samples)
    tally = Tally("", windows, quantities_of(settings, whole_run), settings, Cache(None, print))
    tally.start(Stacks(layers, threads=min(os.cpu_count() or 1, 8)))
    for number, states in enumerate(samples if tally.missing else ()):
        norms = np.sqrt(np.einsum("lrw,lrw->lr", states, states, dtype=np.float64))
        sinks = find_sinks(norms, none)
        large = sinks.ratio > SINK_RATIO
        tally.update(
            Rows(states, ids, large, number, np.arange(count), norms, sinks.ratio, sinks.layer)
        )
    tally.finish()
    return tally
