"""What a run holds."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from effdim.runs.layers import Layers
from effdim.runs.record import Record, typed
from effdim.settings import Settings


@dataclass(frozen=True, eq=False, repr=False)
class RunData:
    """The tables are those of the CSV files of the same names."""

    samples: pd.DataFrame
    profile: pd.DataFrame
    sinks: pd.DataFrame
    spectra: dict[str, np.ndarray]  # "condition/view/sample" -> (layers, ceiling)
    info: dict[str, Any]  # run.json
    ablation: pd.DataFrame | None = None
    functional: pd.DataFrame | None = None
    halves: dict[str, np.ndarray] = field(default_factory=dict)  # "condition/view/sample/curve"
    kept: Mapping[str, np.ndarray] = field(default_factory=dict)  # read through `results.kept`

    @cached_property
    def record(self) -> Record:
        return typed(Record, self.info)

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
