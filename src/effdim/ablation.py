"""The projection experiment: how many of a layer's components does the model need?"""

from bisect import bisect_left
from collections.abc import Callable
from functools import cache

import numpy as np
import pandas as pd

from effdim.cache import Entry, key_of
from effdim.corpus.window import Window
from effdim.geometry.dimension import count_components
from effdim.inference import interval
from effdim.keys import model_key, windows_key
from effdim.projection import Projector
from effdim.workspace import Workspace

GRID_STEPS = 64


def run_ablation(work: Workspace, windows: list[Window]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The tables `ablation` and `functional`."""
    settings, options = work.settings, work.settings.ablation
    layers = sorted(options.layers or range(1, work.checkpoint.blocks + 1))
    fit, held_out = windows[: options.fit_windows], windows[options.fit_windows :]
    model = model_key(work.checkpoint.fingerprint, settings)
    fit_key, held_out_key = key_of("basis", model, windows_key(fit)), windows_key(held_out)
    # Made on first need, so that a warm run loads no weights.
    projector = cache(lambda: Projector(work.network(), fit, held_out, layers, settings.model.tf32))

    def cached(key: str, compute: Callable[[], Entry]) -> Entry:
        if entry := work.cache.get(key):
            return entry
        with work.cache.claim(key, wait=True), work.timed("ablation"):
            if not (entry := work.cache.get(key)):
                work.cache.put(key, entry := compute())
        return entry

    rows: dict[tuple[int, str, int], dict[str, float]] = {}
    planned = 0

    def damage(layer: int, subspace: str, k: int) -> float:
        seed = settings.seed if subspace == "random" else None
        key = key_of("damage", fit_key, held_out_key, layer, k, seed)
        entry = cached(key, lambda: projector().damage(layer, k, seed))
        rows[layer, subspace, k] = row = _summary(entry, "kl") | _summary(entry, "loss_rise")
        work.progress("projections", len(rows), max(planned, len(rows)))
        return row["kl"]

    functional = []
    for done, layer in enumerate(layers):
        basis = cached(key_of(fit_key, layer), lambda layer=layer: projector().basis(layer))
        width, ceiling = int(basis["width"]), len(basis["spectrum"])
        grid = search_grid(width)
        planned = len(rows) + (len(layers) - done) * (2 + (len(grid) - 1).bit_length())
        effdim = int(count_components(basis["spectrum"], settings.threshold))
        damage(layer, "top", effdim)
        damage(layer, "random", effdim)
        needed = smallest_within(
            grid, lambda k, layer=layer: damage(layer, "top", k) < options.tolerance
        )
        functional.append((layer, effdim, needed, grid[1], ceiling))
        if ceiling < width:
            work.warn(
                f"The ablation's basis spans only {ceiling} of {width} dimensions, so larger "
                "subspaces are arbitrary. Raise ablation.fit_windows."
            )
    work.progress("projections", len(rows), len(rows))

    order = sorted(rows, key=lambda key: (key[0], key[1] != "top", key[2]))
    keys = pd.DataFrame(order, columns=["layer", "subspace", "k"])
    columns = ["layer", "effdim", "functional_dim", "resolution", "ceiling"]
    return keys.join(pd.DataFrame(rows[key] for key in order)), pd.DataFrame(
        functional, columns=columns
    )


def search_grid(width: int) -> list[int]:
    """The sizes that are tried. They depend on no setting, so that runs share cached passes."""
    return [*range(0, width, max(1, width // GRID_STEPS)), width]


def smallest_within(grid: list[int], is_within: Callable[[int], bool]) -> int:
    """By bisection. The last size keeps everything and does no damage, so it is never tried."""
    return grid[bisect_left(grid, True, hi=len(grid) - 1, key=is_within)]


def _summary(entry: Entry, name: str) -> dict[str, float]:
    mean, low, high = (float(each[0]) for each in interval(entry[name][:, np.newaxis]))
    return {name: mean, f"{name}_low": low, f"{name}_high": high}
