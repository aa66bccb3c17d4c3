"""The projection experiment: how many of a layer's components does the model need?"""

from bisect import bisect_left
from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
import pandas as pd

from effdim.analyses.projection.projector import Projector
from effdim.geometry.dimension import count_components
from effdim.geometry.statistics import interval
from effdim.measuring.keys import windows_key
from effdim.measuring.log import Journal
from effdim.measuring.plan import Plan
from effdim.models.network import Network
from effdim.storage.cache import Cache, Entry, key_of

GRID_STEPS = 64
_FUNCTIONAL = ["layer", "effdim", "functional_dim", "resolution", "ceiling"]


def run_ablation(
    plan: Plan, load: Callable[[], Network], cache: Cache, journal: Journal
) -> dict[str, pd.DataFrame]:
    """The tables `ablation` and `functional`."""
    trials, functional = _Trials(plan, load, cache, journal), []
    for done, layer in enumerate(trials.layers):
        basis = trials.basis(layer)
        width, ceiling = int(basis["width"]), len(basis["spectrum"])
        if ceiling < width:
            journal.warn(
                f"The ablation's basis spans only {ceiling} of {width} dimensions, so larger "
                "subspaces are arbitrary. Raise ablation.fit_windows."
            )
        grid = search_grid(width)
        passes_per_layer = 2 + (len(grid) - 1).bit_length()
        trials.planned = len(trials.rows) + (len(trials.layers) - done) * passes_per_layer

        effdim = int(count_components(basis["spectrum"], plan.settings.threshold))
        for subspace in ("top", "random"):
            trials.measure(layer, subspace, effdim)
        needed = smallest_within(
            grid, partial(trials.measure, layer, "top"), trials.options.tolerance
        )
        functional.append((layer, effdim, needed, grid[1], ceiling))
    return {"ablation": trials.table(), "functional": pd.DataFrame(functional, columns=_FUNCTIONAL)}


def search_grid(width: int) -> list[int]:
    """The sizes that are tried. They depend on no setting, so that runs share cached passes."""
    return [*range(0, width, max(1, width // GRID_STEPS)), width]


def smallest_within(grid: list[int], damage: Callable[[int], float], tolerance: float) -> int:
    """By bisection. The last size keeps everything and does no damage, so it is never tried."""
    return grid[bisect_left(grid, True, hi=len(grid) - 1, key=lambda k: damage(k) < tolerance)]


class _Trials:
    """Projections through the cache, and the record of those that were asked for."""

    def __init__(
        self, plan: Plan, load: Callable[[], Network], cache: Cache, journal: Journal
    ) -> None:
        self.settings, self.options = plan.settings, plan.settings.ablation
        self.load, self.cache, self.journal = load, cache, journal
        self.layers = sorted(self.options.layers or range(1, plan.checkpoint.blocks + 1))
        self.fit = plan.ablation_windows[: self.options.fit_windows]
        self.held_out = plan.ablation_windows[self.options.fit_windows :]
        model = plan.conditions[0].weights.key
        self.fit_key = key_of("basis", model, windows_key(self.fit))
        self.rows: dict[tuple[int, str, int], dict[str, float]] = {}
        self.planned = 0

    @cached_property
    def projector(self) -> Projector:
        """Made on first need, so that a warm run loads no weights."""
        tf32 = self.settings.model.tf32
        return Projector(self.load(), self.fit, self.held_out, self.layers, tf32)

    def basis(self, layer: int) -> Entry:
        return self._cached(key_of(self.fit_key, layer), lambda: self.projector.basis(layer))

    def measure(self, layer: int, subspace: str, k: int) -> float:
        """Adds a projection to the table, and returns its KL divergence."""
        if (layer, subspace, k) not in self.rows:
            seed = self.settings.seed if subspace == "random" else None
            key = key_of("damage", self.fit_key, windows_key(self.held_out), layer, k, seed)
            entry = self._cached(key, lambda: self.projector.damage(layer, k, seed))
            self.rows[layer, subspace, k] = _summary(entry, "kl") | _summary(entry, "loss_rise")
            self.journal.progress("projections", len(self.rows), self.planned)
        return self.rows[layer, subspace, k]["kl"]

    def table(self) -> pd.DataFrame:
        order = sorted(self.rows, key=lambda key: (key[0], key[1] != "top", key[2]))
        keys = pd.DataFrame(order, columns=["layer", "subspace", "k"])
        return keys.join(pd.DataFrame(self.rows[key] for key in order))

    def _cached(self, key: str, compute: Callable[[], Entry]) -> Entry:
        cache = self.cache
        if entry := cache.get(key):
            return entry
        with cache.claim(key, wait=True), self.journal.timed("ablation"):
            if not (entry := cache.get(key)):  # another job may have got there first
                cache.put(key, entry := compute())
        return entry


def _summary(entry: Entry, name: str) -> dict[str, float]:
    mean, low, high = (float(each[0]) for each in interval(entry[name][:, np.newaxis]))
    return {name: mean, f"{name}_low": low, f"{name}_high": high}
