"""From measurements to a run's data. No model is needed any more."""

import platform
from collections.abc import Callable
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from typing import Any

import pandas as pd

from effdim.measuring.journal import Journal
from effdim.measuring.quantities import quantities_of
from effdim.measuring.quantities.tokens import sinks_table
from effdim.measuring.quantity import Measurement, Measurements
from effdim.measuring.token_notes import token_notes
from effdim.results.labels import flat_settings
from effdim.results.layers import Layers
from effdim.results.notes import ceiling_warnings, profile_notes
from effdim.results.record import ModelRecord, Record, TextRecord
from effdim.results.tables import (
    SINK_COLUMNS,
    Columns,
    metric_names,
    profile_table,
    samples_table,
)
from effdim.settings import Settings
from effdim.storage.cache import METHOD_VERSION, key_of
from effdim.storage.version import FORMAT_VERSION
from effdim.version import __version__

_LIBRARIES = ("torch", "transformers", "tokenizers", "numpy", "scipy", "pandas")


@dataclass(frozen=True)
class Subject:
    """What was measured."""

    model: ModelRecord
    text: TextRecord
    layers: Layers
    inputs: Any  # equal for two runs exactly when their weights and windows are
    spell: Callable[[int], str]  # a token id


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
    columns = {key: _columns(measurement, settings) for key, measurement in by_key.items()}
    samples = samples_table(columns, subject.layers)
    profile = profile_table(samples, subject.layers)
    sinks = sinks_table(measurements, subject.spell)
    tables = {"samples": samples, "profile": profile, "sinks": sinks[SINK_COLUMNS]} | analyses
    spectra = {"/".join(map(str, key)): x["spectrum"]["values"] for key, x in by_key.items()}

    metrics = metric_names(samples)
    quantities = {name: each.version for name, each in quantities_of(settings).items()}
    record = Record(
        format_version=FORMAT_VERSION,
        method_version=METHOD_VERSION,
        identity=key_of(__version__, subject.inputs, flat_settings(settings), metrics, quantities),
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        settings=settings.redacted(),
        model=subject.model,
        text=subject.text,
        versions=_versions(),
        device=journal.device,
        samples=journal.samples,
        timings={stage: round(seconds, 3) for stage, seconds in journal.seconds.items()},
        warnings=[*journal.warnings, *ceiling_warnings(samples)],
        notes=[
            *token_notes(measurements["real"], sinks, subject.layers, settings, subject.spell),
            *profile_notes(profile, subject.text.samples),
            *journal.notes,
        ],
        metrics=metrics,
        table_rows={name: len(table) for name, table in tables.items()},
    )
    return tables | {"spectra": spectra, "info": asdict(record)}


def _columns(measurement: Measurement, settings: Settings) -> Columns:
    columns: Columns = {}
    for name, quantity in quantities_of(settings).items():
        own = quantity.columns(measurement, settings) if quantity.columns else measurement[name]
        columns |= own
    return columns


@cache
def _versions() -> dict[str, str]:
    ours = {"effdim": __version__, "python": platform.python_version()}
    return ours | {name: version(name) for name in _LIBRARIES}
