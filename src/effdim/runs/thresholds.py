"""A stored run's counts at other thresholds than its own."""

from collections.abc import Sequence

import numpy as np

from effdim.geometry.dimension import count_components
from effdim.geometry.halves import CURVES, halves_counts
from effdim.runs.data import RunData
from effdim.runs.selection import sample_spectra


def counts_at(
    run: RunData, condition: str, view: str, thresholds: Sequence[float]
) -> dict[str, np.ndarray]:
    """Each metric that depends on the threshold, as (thresholds, samples, layers)."""
    levels, found = np.reshape(thresholds, (-1, 1, 1)), []
    for number, spectrum in enumerate(sample_spectra(run, condition, view)):
        counts = count_components(spectrum, levels)
        found.append({"effdim": counts, "effdim_fraction": counts / spectrum.shape[-1]})
        if run.settings.metrics.halves:
            curves = {name: run.halves[f"{condition}/{view}/{number}/{name}"] for name in CURVES}
            found[-1] |= halves_counts(spectrum, curves, levels, run.record.model.width)
    return {name: np.stack([x[name] for x in found], 1, dtype=np.float64) for name in found[0]}
