"""One run's spectra: of one layer, as cumulative curves, and of all layers at a glance."""

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from effdim.figures.style import (
    BAR,
    CONDITION_STYLES,
    GUIDE,
    cell_labels,
    cell_ticks,
    colour_bar,
    finish_panel,
    panels,
    whole_numbers,
)
from effdim.runs.data import RunData
from effdim.runs.labels import condition_names, heading
from effdim.runs.selection import mean_shares, series
from effdim.settings import FigureSettings

LEADING = 50  # components in the scree plot
LOWEST = -7  # in the map, smaller shares get the same colour


def scree_figure(run: RunData) -> Figure:
    """One layer's leading components, and its cumulative curve."""
    views = run.settings.views
    place = _scree_place(run)
    figure, grid = panels(len(views), 2, heading(run.record))
    for view, (scree, cumulative) in zip(views, grid, strict=True):
        for condition, label in condition_names(run.settings).items():
            percent = mean_shares(run, condition, view)[place]
            rank = np.arange(1, len(percent) + 1)
            style = CONDITION_STYLES[condition]
            effdim = series(run, condition, view)["mean"].iloc[place]
            scree.plot(
                rank[:LEADING], percent[:LEADING], markersize=3, linewidth=1, label=label, **style
            )
            curve = style | {"marker": "", "label": f"{label}: effdim {effdim:.4g}"}
            cumulative.plot(rank, percent.cumsum(), **curve)
            cumulative.axvline(effdim, color=style["color"], linestyle=":", linewidth=1)
        cumulative.axhline(100 * run.settings.threshold, **GUIDE)
        finish_panel(scree, f"{run.layers.names[place]}, {view}", "Component", "Variance (%)")
        cumulative.set(xlabel="Components", ylabel="Cumulative variance (%)", ylim=(0, 102))
        whole_numbers(scree.xaxis)
        scree.legend(frameon=False, loc="upper right")
        cumulative.legend(frameon=False, loc="lower right")
    return figure


def cumulative_figure(run: RunData) -> Figure:
    """Every layer's curve, coloured by depth, real beside control."""
    layers = run.layers
    views = run.settings.views
    conditions = condition_names(run.settings)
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


def spectrum_map_figure(run: RunData) -> Figure:
    """Layer by component, coloured by the log share of the variance."""
    views = run.settings.views
    conditions = condition_names(run.settings)
    figure, grid = panels(len(views), len(conditions), heading(run.record), right=BAR)
    for view, row in zip(views, grid, strict=True):
        for (condition, name), axes in zip(conditions.items(), row, strict=True):
            shares = mean_shares(run, condition, view) / 100
            image = axes.imshow(
                np.log10(np.maximum(shares, 10.0**LOWEST)).T,
                extent=(-0.5, len(shares) - 0.5, 0.5, shares.shape[1] + 0.5),
                origin="lower",
                aspect="auto",
                interpolation="nearest",
                cmap="magma",
                vmin=LOWEST,
                vmax=0,
            )
            effdim = series(run, condition, view)["mean"].to_numpy()
            axes.plot(effdim, "w_", markersize=8, markeredgewidth=1.5)
            finish_panel(axes, f"{name}, {view}", "Layer", "Component (white: effdim)")
            cell_ticks(axes.xaxis, cell_labels(run.layers))
    colour_bar(image, grid[0, -1], "log₁₀ share of variance", extend="min")
    return figure


def _scree_place(run: RunData) -> int:
    """Of the measured layer nearest to figures.layer. A final norm must be asked for by number."""
    wanted = run.settings.figures.layer
    numbers = run.layers.numbers
    if wanted in numbers and wanted != FigureSettings().layer:
        return numbers.index(wanted)
    blocks = [number for number in numbers if number <= run.layers.blocks] or numbers
    return numbers.index(min(blocks, key=lambda number: abs(number - wanted)))
