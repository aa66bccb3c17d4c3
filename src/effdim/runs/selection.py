"""Picking one view and condition out of a run."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from effdim.geometry.metrics import shares
from effdim.runs.data import RunData


def lead_view(views: Iterable[str]) -> str:
    """Return no_sinks, since one sink can decide a raw count, or else the first view."""
    return min(views, key=lambda view: view != "no_sinks")


def series(run: RunData, condition: str, view: str, metric: str = "effdim") -> pd.DataFrame:
    """The rows of the profile, by layer."""
    table = run.profile
    chosen = (table["condition"] == condition) & (table["view"] == view)
    return table[chosen & (table["metric"] == metric)].sort_values("layer")


def mean_shares(run: RunData, condition: str, view: str) -> np.ndarray:
    """Each component's percent of the variance, averaged over samples: (layers, components)."""
    spectra = [run.spectra[f"{condition}/{view}/{at}"] for at in run.record.text.units]
    total = np.zeros((len(run.layers), max(each.shape[1] for each in spectra)))
    for spectrum in spectra:
        total[:, : spectrum.shape[1]] += shares(spectrum)
    return 100 * total / len(spectra)


def spread_ranks(ceiling: int, count: int = 48) -> list[int]:
    """Enough ranks to draw a spectrum, on a logarithmic axis or a linear one."""
    ranks = [*np.geomspace(1, ceiling, 2 * count // 3), *np.linspace(1, ceiling, count // 3)]
    return sorted({round(rank) for rank in ranks})
