"""One sample in one view: its spectra, and the few other facts that need the hidden states."""

from dataclasses import dataclass

import numpy as np

from effdim.storage.cache import Entry

SINK_FIELDS = np.dtype(
    [("window", "<i8"), ("position", "<i8"), ("token", "<i8"), ("ratio", "<f8"), ("layer", "<i8")]
)


@dataclass(frozen=True)
class Measurement:
    spectrum: np.ndarray  # (layers, ceiling)
    rows: np.ndarray  # one number
    width: np.ndarray  # one number
    mean_cosine: np.ndarray  # (layers,)
    sinks: np.ndarray  # SINK_FIELDS, the same in every view
    shares: np.ndarray  # (2, layers): of a window's variance, in its largest token and its sinks
    twonn: np.ndarray | None = None

    def as_entry(self) -> Entry:
        return {name: value for name, value in vars(self).items() if value is not None}


# By condition, then sample, then view.
Measurements = dict[str, list[dict[str, Measurement]]]
