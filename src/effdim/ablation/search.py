"""The projection experiment: how many of a layer's components does the model need?"""

from bisect import bisect_left
from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
import pandas as pd

from effdim.ablation.projection import Projector
from effdim.corpus.window import Window
from effdim.geometry.dimension import count_components
from effdim.geometry.statistics import interval
from effdim.measuring.keys import model_key, windows_key
from effdim.measuring.workspace import Workspace
from effdim.storage.cache import Entry, key_of

GRID_STEPS = 64
_FUNCTIONAL = ["layer", "effdim", "functional_dim", "resolution", "ceiling"]


def run_ablation(work: Workspace, windows: list[Window]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The tables `ablation` and `functional`."""
    trials, functional = _Trials(work, windows), []
    for done, layer in enumerate(trials.layers):
        basis = trials.basis(layer)
        width, ceiling = int(basis["width"]), len(basis["spectrum"])
        if ceiling < width:
            work.warn(
                f"The ablation's basis spans only {ceiling} of {width} dimensions, so larger "
                "subspaces are arbitrary. Raise ablation.fit_windows."
            )
        grid = search_grid(width)
        a_layer = 2 + (len(grid) - 1).bit_length()
        trials.planned = len(trials.rows) + (len(trials.layers) - done) * a_layer

        effdim = int(count_components(basis["spectrum"], work.settings.threshold))
        for subspace in ("top", "random"):
            trials.is_harmless(layer, subspace, effdim)
        needed = smallest_within(grid, partial(trials.is_harmless, layer, "top"))
        functional.append((layer, effdim, needed, grid[1], ceiling))
    return trials.table(), pd.DataFrame(functional, columns=_FUNCTIONAL)


def search_grid(width: int) -> list[int]:
    """The sizes that are tried. They depend on no setting, so that runs share cached passes."""
    return [*range(0, width, max(1, width // GRID_STEPS)), width]


def smallest_within(grid: list[int], is_within: Callable[[int], bool]) -> int:
    """By bisection. The last size keeps everything and does no damage, so it is never tried."""
    return grid[bisect_left(grid, True, hi=len(grid) - 1, key=is_within)]


class _Trials:
    """Projections through the cache, and the record of those that were asked for."""

    def __init__(self, work: Workspace, windows: list[Window]) -> None:
        self.work, self.options = work, work.settings.ablation
        self.layers = sorted(self.options.layers or range(1, work.checkpoint.blocks + 1))
        self.fit = windows[: self.options.fit_windows]
        self.held_out = windows[self.options.fit_windows :]
        model = model_key(work.checkpoint.fingerprint, work.settings)
        self.fit_key = key_of("basis", model, windows_key(self.fit))
        self.rows: dict[tuple[int, str, int], dict[str, float]] = {}
        self.planned = 0

    @cached_property
    def projector(self) -> Projector:
        """Made on first need, so that a warm run loads no weights."""
        tf32 = self.work.settings.model.tf32
        return Projector(self.work.network(), self.fit, self.held_out, self.layers, tf32)

    def basis(self, layer: int) -> Entry:
        return self._cached(key_of(self.fit_key, layer), lambda: self.projector.basis(layer))

    def is_harmless(self, layer: int, subspace: str, k: int) -> bool:
        if (layer, subspace, k) not in self.rows:
            seed = self.work.settings.seed if subspace == "random" else None
            key = key_of("damage", self.fit_key, windows_key(self.held_out), layer, k, seed)
            entry = self._cached(key, lambda: self.projector.damage(layer, k, seed))
            self.rows[layer, subspace, k] = _summary(entry, "kl") | _summary(entry, "loss_rise")
            self.work.progress("projections", len(self.rows), self.planned)
        return self.rows[layer, subspace, k]["kl"] < self.options.tolerance

    def table(self) -> pd.DataFrame:
        order = sorted(self.rows, key=lambda key: (key[0], key[1] != "top", key[2]))
        keys = pd.DataFrame(order, columns=["layer", "subspace", "k"])
        return keys.join(pd.DataFrame(self.rows[key] for key in order))

    def _cached(self, key: str, compute: Callable[[], Entry]) -> Entry:
        cache = self.work.cache
        if entry := cache.get(key):
            return entry
        with cache.claim(key, wait=True), self.work.timed("ablation"):
            if not (entry := cache.get(key)):  # another job may have got there first
                cache.put(key, entry := compute())
        return entry


def _summary(entry: Entry, name: str) -> dict[str, float]:
    mean, low, high = (float(each[0]) for each in interval(entry[name][:, np.newaxis]))
    return {name: mean, f"{name}_low": low, f"{name}_high": high}
