"""The quantities, a file each."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from effdim.measuring.quantities import (
    components,
    cosine,
    dominance,
    entropy,
    halves,
    loss,
    shares,
    spectrum,
    states,
    tokens,
    twonn,
)
from effdim.measuring.quantity import Quantity
from effdim.runs.contents import Column
from effdim.runs.data import RunData
from effdim.settings import Settings

# In the order of their columns.
QUANTITIES: dict[str, Quantity] = {
    "spectrum": spectrum.QUANTITY,
    "mean_cosine": cosine.QUANTITY,
    "twonn": twonn.QUANTITY,
    "entropy": entropy.QUANTITY,
    "dominance": dominance.QUANTITY,
    "tokens": tokens.QUANTITY,
    "halves": halves.QUANTITY,
    "loss": loss.QUANTITY,
    "shares": shares.QUANTITY,
    "states": states.QUANTITY,
    "components": components.QUANTITY,
}


def quantities_of(settings: Settings, condition: str = "real") -> dict[str, Quantity]:
    """Return those that are switched on. A control has none of the whole run."""
    return {
        name: quantity
        for name, quantity in QUANTITIES.items()
        if quantity.is_on(settings) and (condition == "real" or not quantity.whole_run)
    }


def known_columns() -> dict[str, Column]:
    return {column.name: column for each in QUANTITIES.values() for column in each.columns}


def counts_at(
    run: RunData, condition: str, view: str, thresholds: Sequence[float]
) -> dict[str, np.ndarray]:
    """A stored run's metrics that follow the threshold, as (thresholds, samples, layers)."""
    levels = np.reshape(thresholds, (-1, 1, 1))
    found = defaultdict(list)
    for name, quantity in QUANTITIES.items():
        if quantity.recount is None or name not in run.contents.made_by:
            continue
        for sample in run.record.text.units:
            counts = quantity.recount(run, f"{condition}/{view}/{sample}", levels)
            for metric, values in counts.items():
                found[metric].append(values)
    return {metric: np.stack(values, 1, dtype=np.float64) for metric, values in found.items()}
