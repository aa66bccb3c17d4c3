"""From the quantities' entries to a run. No model is needed any more."""

import platform
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, replace
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from effdim.corpus.window import Window
from effdim.figures import basic_figures
from effdim.measuring.extra import code_hash, extra_column, extra_metrics
from effdim.measuring.log import RunLog
from effdim.measuring.loop import Entries
from effdim.measuring.quantities import quantities_of
from effdim.measuring.quantity import Measured, Measurement, Quantity
from effdim.runs.contents import Column, Contents, Outputs, Table, described, in_order
from effdim.runs.data import RunData
from effdim.runs.labels import flat_settings
from effdim.runs.layers import Layers
from effdim.runs.notes import ceiling_warnings, profile_notes, unequal_rows
from effdim.runs.record import ModelRecord, Record, TextRecord
from effdim.runs.tables import (
    ORIGIN,
    PROFILE,
    SAMPLES,
    Columns,
    metric_names,
    profile_table,
    samples_table,
)
from effdim.settings import Settings
from effdim.storage.cache import METHOD_VERSION, key_of
from effdim.storage.version import FORMAT_VERSION, __version__

if TYPE_CHECKING:
    from effdim.analyses.analysis import Analysis

_LIBRARIES = ("torch", "transformers", "tokenizers", "numpy", "scipy", "pandas")


def gathered(
    entries: dict[str, Entries],
    windows: list[Window],
    settings: Settings,
    layers_of: Callable[[list[int]], Layers],
    spell: Callable[[int], str],
) -> Measured:
    """`entries` are by condition. They show which layers there were, and how wide."""
    samples = {
        (condition, view, number): sample[view]
        for condition, each in entries.items()
        for view in settings.views
        for number, sample in enumerate(each.samples)
    }
    spectrum = samples["real", settings.views[0], 0]["spectrum"]
    layers = layers_of(spectrum["layers"].tolist())
    whole_run = entries["real"].whole_run
    return Measured(settings, layers, int(spectrum["width"]), windows, spell, samples, whole_run)


class RunBuilder:
    """Takes the quantities' outputs and then the analyses', and checks each against its list."""

    def __init__(self, measured: Measured, text: TextRecord, log: RunLog) -> None:
        self.text = text
        self.settings = measured.settings
        self.layers = measured.layers
        self.log = log
        self.tables: dict[str, pd.DataFrame] = {}
        self.arrays: dict[str, Mapping[str, np.ndarray]] = {}
        self.contents = Contents({}, {}, basic_figures(self.settings), {})
        self.extra = extra_metrics(self.settings)

        quantities = quantities_of(self.settings)
        self._add_metrics(measured, quantities)
        for name, quantity in quantities.items():
            self.add(name, quantity, _outputs_of(name, quantity, measured))
        for note in profile_notes(self.tables[PROFILE.name], self.layers, text):
            if note.kind != "few_samples" or not self.settings.task.has_own_intervals:
                log.add(note)

    def add(self, name: str, maker: "Quantity | Analysis", outputs: Outputs) -> None:
        declared = [each.name for each in maker.tables], [each.name for each in maker.arrays]
        given = list(outputs.tables), list(outputs.arrays)
        if list(map(set, declared)) != list(map(set, given)):
            raise ValueError(f"{name} declares the tables and arrays {declared}, but gave {given}")
        for table in maker.tables:
            self._add_table(table, outputs.tables[table.name])
        for arrays in maker.arrays:
            found = outputs.arrays[arrays.name]
            if arrays.name in self.arrays:  # several may share a file
                found = {**self.arrays[arrays.name], **found}
            self.arrays[arrays.name] = found
            self.contents.arrays[arrays.name] = replace(arrays, count=len(found))
        self.contents.figures.extend(filter(None, [maker.display.figure]))
        self.contents.made_by[name] = maker.version
        for note in outputs.notes:
            self.log.add(note)

    def finish(
        self, model: ModelRecord, inputs: Any, entries: Iterable[Entries], **more: Any
    ) -> RunData:
        """`inputs` are equal exactly when the weights and windows are. `more` joins the record."""
        settings = self.settings
        samples = self.tables[SAMPLES.name]
        metrics = metric_names(samples)
        code = {name: code_hash(metric) for name, metric in self.extra.items()}
        # By their values too, since a function can change through what it calls.
        values = [samples[name].map(repr).tolist() for name in self.extra]
        method = [__version__, metrics, self.contents.made_by, code, values]
        counts = {"measured": 0, "cached": 0}
        for each in entries:
            counts["measured"] += each.measured
            counts["cached"] += len(each.samples) - each.measured
        notes = sorted(self.log.notes, key=lambda note: not note.is_warning)
        record = Record(
            format_version=FORMAT_VERSION,
            method_version=METHOD_VERSION,
            identity=key_of(method, inputs, flat_settings(settings), settings.name),
            created=datetime.now(UTC).isoformat(timespec="microseconds"),
            settings=settings.redacted(),
            model=model,
            text=self.text,
            versions=_versions(),
            device=self.log.device,
            samples=counts,
            timings={stage: round(seconds, 3) for stage, seconds in self.log.seconds.items()},
            warnings=[note.text for note in notes if note.is_warning],
            notes=[note.text for note in notes if not note.is_warning],
            metrics=metrics,
            table_rows={name: len(table) for name, table in self.tables.items()},
            extra_code=code,
            **more,
        )
        info = asdict(record)
        info["remarks"] = [asdict(note) for note in notes]
        info["contents"] = self.contents.as_json()
        return RunData(info, self.tables, self.arrays)

    def _add_metrics(self, measured: Measured, quantities: dict[str, Quantity]) -> None:
        values = {}
        for key, measurement in measured.samples.items():
            values[key] = _values(measurement, quantities, self.settings)
            for name, metric in self.extra.items():
                values[key][name] = extra_column(name, metric, measurement["spectrum"]["values"])
        samples = samples_table(values, measured.layers)
        columns = [x for each in quantities.values() for x in each.columns if x.name in samples]
        columns += [Column(name, name, "A metric of your own.") for name in self.extra]
        most = {column.name: measured.width for column in columns if column.is_count}
        alone = dict(enumerate(measured.windows)) if self.settings.sample.pool == 1 else {}
        records = {at: x for at, x in alone.items() if x.record is not None}
        samples["record"] = samples["sample"].map({at: x.record for at, x in records.items()})
        samples["label"] = [(at in records and records[at].label) or "" for at in samples["sample"]]
        self._add_table(replace(SAMPLES, columns=(*SAMPLES.columns, *columns, *ORIGIN)), samples)
        units = samples[samples["sample"].isin(self.text.units)]
        self._add_table(PROFILE, profile_table(units, measured.layers, most))
        for note in (*ceiling_warnings(samples, self.layers), *unequal_rows(samples)):
            self.log.add(note)

    def _add_table(self, table: Table, rows: pd.DataFrame) -> None:
        table = described(table, rows)
        self.contents.tables[table.name] = table
        self.tables[table.name] = in_order(table, rows)


def _values(
    measurement: Measurement, quantities: dict[str, Quantity], settings: Settings
) -> Columns:
    values: Columns = {}
    for name, quantity in quantities.items():
        if quantity.values:
            values |= quantity.values(measurement, settings)
        else:
            values |= {column.name: measurement[name][column.name] for column in quantity.columns}
    return values


def _outputs_of(name: str, quantity: Quantity, measured: Measured) -> Outputs:
    if quantity.outputs:
        return quantity.outputs(measured)
    if not quantity.arrays:
        return Outputs()
    places: dict[str, Measurement] = measured.whole_run
    if not quantity.whole_run:
        places = {"/".join(map(str, key)): each for key, each in measured.samples.items()}
    arrays = {
        f"{place}/{part}": array
        for place, measurement in places.items()
        for part, array in measurement.get(name, {}).items()
    }
    return Outputs(arrays={quantity.arrays[0].name: arrays})


@cache
def _versions() -> dict[str, str]:
    ours = {"effdim": __version__, "python": platform.python_version()}
    return ours | {name: version(name) for name in _LIBRARIES}
