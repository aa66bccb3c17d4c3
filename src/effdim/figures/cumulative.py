"""Cumulative variance in every layer, coloured by depth, real beside control."""

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from effdim.figures.style import GUIDE, panels, whole_numbers
from effdim.results.data import RunData
from effdim.results.labels import condition_names, heading
from effdim.results.selection import mean_shares


def cumulative_figure(run: RunData) -> Figure:
    layers, views = run.layers.numbers, run.settings.views
    conditions = condition_names(run.settings)
    depth = ScalarMappable(Normalize(0, run.layers.blocks), "viridis")
    figure, grid = panels(
        len(views), len(conditions), heading(run.record), sharex=True, sharey=True
    )
    for view, row in zip(views, grid, strict=True):
        for (condition, name), axes in zip(conditions.items(), row, strict=True):
            curves = mean_shares(run, condition, view).cumsum(1)
            for layer, curve in zip(layers, curves, strict=True):
                is_norm = layer > run.layers.blocks
                axes.plot(
                    np.arange(1, len(curve) + 1),
                    curve,
                    color="black" if is_norm else depth.to_rgba(np.array(layer)),
                    linewidth=1,
                    linestyle=":" if is_norm else "-",
                )
            axes.axhline(100 * run.settings.threshold, **GUIDE)
            axes.set(title=f"{name}, {view}", ylim=(0, 102))
        row[0].set_ylabel("Cumulative variance (%)")
    for axes in grid[-1]:
        axes.set_xlabel("Components")
    label = "Layer (dotted: final norm)" if run.layers.has_final_norm else "Layer"
    whole_numbers(figure.colorbar(depth, ax=grid, label=label, aspect=30).ax.yaxis)
    return figure
