"""Cumulative variance in every layer, coloured by depth, real beside control."""

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from effdim.figures.style import BAR, GUIDE, colour_bar, finish_panel, panels, whole_numbers
from effdim.runs.data import RunData
from effdim.runs.labels import condition_names, heading
from effdim.runs.selection import mean_shares


def cumulative_figure(run: RunData) -> Figure:
    layers, views, conditions = run.layers, run.settings.views, condition_names(run.settings)
    depth = ScalarMappable(Normalize(0, layers.blocks), "viridis")
    blocks = np.array([layer for layer in layers.numbers if layer <= layers.blocks])
    figure, grid = panels(len(views), len(conditions), heading(run.record), right=BAR)
    for view, row in zip(views, grid, strict=True):
        for (condition, name), axes in zip(conditions.items(), row, strict=True):
            curves = mean_shares(run, condition, view).cumsum(1)
            rank = np.arange(1, curves.shape[1] + 1)
            lines = [np.column_stack([rank, curve]) for curve in curves[: len(blocks)]]
            axes.add_collection(LineCollection(lines, colors=depth.to_rgba(blocks), linewidths=1))
            if layers.has_final_norm:
                axes.plot(rank, curves[-1], "k:", linewidth=1)
            axes.axhline(100 * run.settings.threshold, **GUIDE)
            axes.set(xlim=(-0.03 * len(rank), 1.03 * len(rank)), ylim=(0, 102))
            finish_panel(axes, f"{name}, {view}", "Components", "Cumulative variance (%)")
    label = "Layer (dotted: final norm)" if layers.has_final_norm else "Layer"
    whole_numbers(colour_bar(depth, grid[0, -1], label).ax.yaxis)
    return figure
