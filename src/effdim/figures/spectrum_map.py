"""Every layer's whole spectrum at a glance: layer by component, log share of variance."""

import numpy as np
from matplotlib.figure import Figure

from effdim.figures.style import BAR, colour_bar, finish_panel, panels, whole_numbers
from effdim.runs.data import RunData
from effdim.runs.labels import condition_names, heading
from effdim.runs.selection import mean_shares, series

LOWEST = -7  # smaller shares get the same colour


def spectrum_map_figure(run: RunData) -> Figure:
    layers, views = np.array(run.layers.numbers), run.settings.views
    conditions = condition_names(run.settings)
    figure, grid = panels(len(views), len(conditions), heading(run.record), right=BAR)
    for view, row in zip(views, grid, strict=True):
        for (condition, name), axes in zip(conditions.items(), row, strict=True):
            shares = mean_shares(run, condition, view) / 100
            image = axes.imshow(
                np.log10(np.maximum(shares, 10.0**LOWEST)).T,
                extent=(layers[0] - 0.5, layers[-1] + 0.5, 0.5, shares.shape[1] + 0.5),
                origin="lower",
                aspect="auto",
                interpolation="nearest",
                cmap="magma",
                vmin=LOWEST,
                vmax=0,
            )
            effdim = series(run, condition, view)["mean"]
            axes.plot(layers, effdim, "w_", markersize=8, markeredgewidth=1.5)
            across = "Layer (last: final norm)" if run.layers.has_final_norm else "Layer"
            finish_panel(axes, f"{name}, {view}", across, "Component (white: effdim)")
            whole_numbers(axes.xaxis)
    colour_bar(image, grid[0, -1], "log₁₀ share of variance", extend="min")
    return figure
