"""The search for the fewest components that leave a model's predictions intact."""

from bisect import bisect_left
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from effdim.analyses.analysis import Context
from effdim.analyses.damage import damage_values
from effdim.analyses.projection.projector import Projector
from effdim.analyses.projection.tables import FUNCTIONAL, TRIALS
from effdim.geometry.dimension import count_components
from effdim.messages.wording import layer_list
from effdim.runs.contents import Outputs, warning
from effdim.storage.cache import Entry

GRID_STEPS = 64


def find_functional_dimensions(context: Context) -> Outputs:
    layers = sorted(context.settings["ablation.layers"] or range(1, context.layers.blocks + 1))
    projector = cache(partial(Projector, context, layers))  # so that a warm run loads no weights
    trials: list[dict[str, Any]] = []

    def basis(layer: int) -> Entry:
        return {"spectrum": projector().bases[layer]["spectrum"]}

    @cache
    def measure(layer: int, subspace: str, k: int) -> float:
        """Add a projection to the table, and return its KL divergence."""
        seed = context.settings["seed"] if subspace == "random" else None
        entry = context.cached(
            ["damage", layer, subspace, k], lambda: projector().damage(layer, k, seed)
        )
        trials.append({"layer": layer, "subspace": subspace, "k": k, **damage_values(entry)})
        return trials[-1]["kl"]

    grid = search_grid(context.width)
    steps = context.log.steps("layers projected", len(layers))
    functional = []
    for layer in layers:
        spectrum = context.cached(["basis", layer], partial(basis, layer))["spectrum"]
        rank = int(np.count_nonzero(spectrum))  # beyond it, components would be arbitrary
        effdim = int(count_components(spectrum, context.settings["threshold"]))
        for subspace in ("top", "random"):
            measure(layer, subspace, effdim)
        damage = partial(measure, layer, "top")
        tolerance = context.settings["ablation.tolerance"]
        needed: float = smallest_within([*(k for k in grid if k < rank), rank], damage, tolerance)
        if needed == rank < context.width and damage(rank) >= tolerance:
            needed = np.nan
        functional.append((layer, effdim, needed, grid[1], rank))
        steps.advance(1)
    tables = {
        TRIALS.name: pd.DataFrame(trials),
        FUNCTIONAL.name: pd.DataFrame(functional, columns=FUNCTIONAL.names),
    }
    unknown = [layer for layer, _, needed, *_ in functional if np.isnan(needed)]
    if not unknown:
        return Outputs(tables)
    text = (
        f"functional_dim is empty in {layer_list(unknown)}, where all the components of the fit "
        "windows are too few. Raise ablation.fit_windows."
    )
    return Outputs(tables, notes=[warning("projection", text)])


def search_grid(width: int) -> list[int]:
    """The sizes that are tried. They depend on no setting, so that runs share cached passes."""
    return [*range(0, width, max(1, width // GRID_STEPS)), width]


def smallest_within(grid: list[int], damage: Callable[[int], float], tolerance: float) -> int:
    """By bisection. The last size is never tried: it is what remains if all others fail."""
    return grid[bisect_left(grid, True, hi=len(grid) - 1, key=lambda k: damage(k) < tolerance)]
