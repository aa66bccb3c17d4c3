"""What a run holds."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from effdim.runs.contents import Column, Contents, Note, contents_from
from effdim.runs.earlier_formats import earlier_contents, earlier_notes, record_in
from effdim.runs.layers import Layers
from effdim.runs.record import Record
from effdim.runs.tables import CORPUS_COUNT, NO_METRICS, metric_arrays
from effdim.settings import Settings


@dataclass(frozen=True, eq=False, repr=False)
class RunData:
    """Its tables and arrays are the files of the same names, which `contents` describes."""

    info: dict[str, Any]  # run.json
    tables: dict[str, pd.DataFrame]
    arrays: dict[str, Mapping[str, np.ndarray]]

    @property
    def samples(self) -> pd.DataFrame:
        return self.tables["samples"]

    @cached_property
    def values(self) -> dict[tuple[str, str], dict[str, np.ndarray]]:
        """By view and metric, then by condition: (samples, layers), without copies of samples."""
        distinct = self.samples[self.samples["sample"].isin(self.record.text.units)]
        return metric_arrays(distinct, ["rows", "ceiling"])

    @property
    def profile(self) -> pd.DataFrame:
        return self.tables["profile"]

    @property
    def sinks(self) -> pd.DataFrame:
        return self.tables["sinks"]

    @property
    def spectra(self) -> Mapping[str, np.ndarray]:
        """(layers, ceiling), by "condition/view/sample"."""
        return self.arrays["spectra"]

    @cached_property
    def record(self) -> Record:
        return record_in(self.info)

    @cached_property
    def contents(self) -> Contents:
        return contents_of(self.info)

    @cached_property
    def metrics(self) -> dict[str, Column]:
        columns = self.contents.tables["samples"].columns
        return {column.name: column for column in columns if column.name not in NO_METRICS}

    @cached_property
    def lead_count(self) -> str:
        """The count that depends least on the size of the sample, of those that the run has."""
        is_known = CORPUS_COUNT in self.metrics and self.samples[CORPUS_COUNT].notna().all()
        return CORPUS_COUNT if is_known else "effdim"

    @cached_property
    def remarks(self) -> list[Note]:
        """The warnings and then the notes, with their kinds."""
        if "remarks" in self.info:
            return [Note(**each) for each in self.info["remarks"]]
        return earlier_notes(self.record)

    @property
    def settings(self) -> Settings:
        return self.record.settings

    @cached_property
    def identity(self) -> str:
        """Equal for two runs only if they are the same run, or would be."""
        record = self.record
        if record.model.fingerprint or record.format_version > 1:
            return record.identity
        # Format 1 gave one identity to all the training steps of a loaded model.
        spectra = b"".join(array.tobytes() for _, array in sorted(self.spectra.items()))
        return hashlib.sha256(record.identity.encode() + spectra).hexdigest()

    @cached_property
    def layers(self) -> Layers:
        names = dict(zip(self.samples["layer"].tolist(), self.samples["layer_name"], strict=True))
        numbers = tuple(sorted(names))
        return Layers(numbers, tuple(names[each] for each in numbers), self.record.model.blocks)


def contents_of(info: dict[str, Any]) -> Contents:
    if info["format_version"] < 3:
        return earlier_contents(record_in(info))
    return contents_from(info["contents"])
