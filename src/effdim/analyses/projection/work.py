"""The search for the fewest components that leave a model's predictions intact."""

from bisect import bisect_left
from collections.abc import Callable
from functools import cached_property, partial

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
    trials = _Trials(context)
    grid = search_grid(context.width)
    steps = context.log.steps("layers projected", len(trials.layers))
    functional = []
    for layer in trials.layers:
        spectrum = trials.basis(layer)["spectrum"]
        rank = int(np.count_nonzero(spectrum))  # beyond it, components would be arbitrary

        effdim = int(count_components(spectrum, context.settings["threshold"]))
        for subspace in ("top", "random"):
            trials.measure(layer, subspace, effdim)
        damage = partial(trials.measure, layer, "top")
        tolerance = context.settings["ablation.tolerance"]
        needed: float = smallest_within([*(k for k in grid if k < rank), rank], damage, tolerance)
        if needed == rank < context.width and damage(rank) >= tolerance:
            needed = np.nan
        functional.append((layer, effdim, needed, grid[1], rank))
        steps.advance(1)
    tables = {
        TRIALS.name: pd.DataFrame(trials.rows.values()),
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


class _Trials:
    """Projections through the cache, and the record of those that were asked for."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.layers = sorted(
            context.settings["ablation.layers"] or range(1, context.layers.blocks + 1)
        )
        self.rows: dict[tuple[int, str, int], dict[str, float | str]] = {}

    @cached_property
    def projector(self) -> Projector:
        """Made on first need, so that a warm run loads no weights."""
        context = self.context
        count = context.settings["ablation.fit_windows"]
        fit = context.inputs.windows[:count]
        held_out = context.inputs.windows[count:]
        return Projector(
            context.network(), fit, held_out, self.layers, context.settings["model.tf32"]
        )

    def basis(self, layer: int) -> Entry:
        return self.context.cached(
            ["basis", layer], lambda: {"spectrum": self.projector.bases[layer]["spectrum"]}
        )

    def measure(self, layer: int, subspace: str, k: int) -> float:
        """Adds a projection to the table, and returns its KL divergence."""
        key = layer, subspace, k
        if key not in self.rows:
            seed = self.context.settings["seed"] if subspace == "random" else None
            parts = ["damage", *key]
            entry = self.context.cached(parts, lambda: self.projector.damage(layer, k, seed))
            self.rows[key] = {"layer": layer, "subspace": subspace, "k": k, **damage_values(entry)}
        return float(self.rows[key]["kl"])
