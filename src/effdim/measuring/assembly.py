"""From measurements to a run's data. No model is needed any more."""

import json
import platform
from collections.abc import Callable
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd

from effdim.corpus.window import Window
from effdim.geometry.halves import CURVES
from effdim.measuring.extra import code_hash, extra_column, extra_metrics
from effdim.measuring.log import Journal
from effdim.measuring.quantities import quantities_of
from effdim.measuring.quantities.tokens import sinks_table
from effdim.measuring.quantity import Measurement, Measurements
from effdim.measuring.token_notes import token_notes
from effdim.runs.kept import NO_VALUE, by_layer
from effdim.runs.labels import flat_settings
from effdim.runs.layers import Layers
from effdim.runs.notes import ceiling_warnings, pool_warnings, profile_notes
from effdim.runs.record import ModelRecord, Record, TextRecord
from effdim.runs.tables import (
    SINK_COLUMNS,
    Columns,
    metric_names,
    profile_table,
    samples_table,
)
from effdim.settings import Settings
from effdim.storage.cache import METHOD_VERSION, key_of
from effdim.storage.version import FORMAT_VERSION, __version__

_LIBRARIES = ("torch", "transformers", "tokenizers", "numpy", "scipy", "pandas")


@dataclass(frozen=True)
class Subject:
    """What was measured."""

    model: ModelRecord
    text: TextRecord
    layers: Layers
    inputs: Any  # equal for two runs exactly when their weights and windows are
    spell: Callable[[int], str]  # a token id
    losses: list[list[float]]


def assemble(
    settings: Settings,
    subject: Subject,
    measurements: Measurements,
    analyses: dict[str, pd.DataFrame],
    journal: Journal,
) -> dict[str, Any]:
    """The fields of `RunData`."""
    by_key = {
        (condition, view, number): sample[view]
        for condition, samples in measurements.items()
        for view in settings.views
        for number, sample in enumerate(samples)
    }
    extra = extra_metrics(settings.metrics.extra)
    columns = {key: _columns(measurement, settings, extra) for key, measurement in by_key.items()}
    samples = samples_table(columns, subject.layers)
    profile = profile_table(samples, subject.layers, subject.model.width)
    sinks = sinks_table(measurements, subject.spell)
    tables = {"samples": samples, "profile": profile, "sinks": sinks[SINK_COLUMNS]} | analyses
    by_path = {"/".join(map(str, key)): measurement for key, measurement in by_key.items()}
    spectra = {path: each["spectrum"]["values"] for path, each in by_path.items()}
    curves = CURVES if settings.metrics.halves else ()
    halves = {f"{path}/{x}": each["halves"][x] for path, each in by_path.items() for x in curves}

    metrics = metric_names(samples)
    quantities = {name: each.version for name, each in quantities_of(settings).items()}
    code = {name: code_hash(metric) for name, metric in extra.items()}
    # By their values too, since a function can change through what it calls.
    values = [[f"{x:.5g}" for x in samples[name]] for name in extra]
    method = [__version__, metrics, quantities, code, values]
    record = Record(
        format_version=FORMAT_VERSION,
        method_version=METHOD_VERSION,
        identity=key_of(method, subject.inputs, flat_settings(settings)),
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        settings=settings.redacted(),
        model=subject.model,
        text=subject.text,
        versions=_versions(),
        device=journal.device,
        samples=journal.samples,
        timings={stage: round(seconds, 3) for stage, seconds in journal.seconds.items()},
        warnings=[
            *journal.warnings,
            *ceiling_warnings(samples),
            *pool_warnings(samples, settings, subject.model.width),
        ],
        notes=[
            *token_notes(measurements["real"], sinks, subject.layers, settings, subject.spell),
            *profile_notes(profile, subject.text.samples),
            *journal.notes,
        ],
        metrics=metrics,
        table_rows={name: len(table) for name, table in tables.items()},
        extra_code=code,
        training_loss=subject.losses,
    )
    return tables | {"spectra": spectra, "halves": halves, "info": asdict(record)}


def kept_arrays(
    whole_run: dict[str, Measurement], windows: list[Window], subject: Subject
) -> dict[str, np.ndarray]:
    """Under the names that `results.kept` reads, a layer to an array."""
    arrays: dict[str, np.ndarray] = {}
    for view, quantities in whole_run.items():
        for name, array in quantities.get("components", {}).items():
            arrays |= by_layer(f"components/{view}/{name}", array, subject.layers)
        if rows := dict(quantities.get("states", {})):
            arrays |= by_layer(f"states/{view}", rows.pop("states"), subject.layers)
            records = [windows[number].record for number in rows["window"]]
            rows["record"] = np.array([NO_VALUE if x is None else x for x in records], np.int64)
            tokens = [subject.spell(x) if x != NO_VALUE else "" for x in rows["token_id"].tolist()]
            rows["token"] = np.frombuffer(json.dumps(tokens).encode(), np.uint8)
            arrays |= {f"rows/{view}/{name}": array for name, array in rows.items()}
    return arrays


def _columns(measurement: Measurement, settings: Settings, extra: dict[str, Any]) -> Columns:
    columns: Columns = {}
    for name, quantity in quantities_of(settings).items():
        own = quantity.columns(measurement, settings) if quantity.columns else measurement[name]
        columns |= own
    spectra = measurement["spectrum"]["values"]
    return columns | {name: extra_column(name, metric, spectra) for name, metric in extra.items()}


@cache
def _versions() -> dict[str, str]:
    ours = {"effdim": __version__, "python": platform.python_version()}
    return ours | {name: version(name) for name in _LIBRARIES}
