"""One layer's spectrum: its leading components, and the cumulative curve."""

import numpy as np
from matplotlib.figure import Figure

from effdim.figures.style import CONDITION_STYLES, GUIDE, finish_panel, panels, whole_numbers
from effdim.runs.data import RunData
from effdim.runs.labels import condition_names, heading
from effdim.runs.selection import mean_shares, series
from effdim.settings import FigureSettings

LEADING = 50


def scree_figure(run: RunData) -> Figure:
    layers, views = run.layers.numbers, run.settings.views
    layer = run.settings.figures.layer
    is_default = layer == FigureSettings().layer  # which means a block, never the final norm
    if layer not in layers or is_default:
        layer = max(layers[0], min(layer, run.layers.blocks, layers[-1]))
    name = run.layers.names[layers.index(layer)]
    figure, grid = panels(len(views), 2, heading(run.record))
    for view, (scree, cumulative) in zip(views, grid, strict=True):
        for condition, label in condition_names(run.settings).items():
            percent = mean_shares(run, condition, view)[layers.index(layer)]
            rank, style = np.arange(1, len(percent) + 1), CONDITION_STYLES[condition]
            effdim = series(run, condition, view)["mean"].iloc[layers.index(layer)]
            scree.plot(
                rank[:LEADING], percent[:LEADING], markersize=3, linewidth=1, label=label, **style
            )
            cumulative.plot(
                rank,
                percent.cumsum(),
                **style | {"marker": ""},
                label=f"{label}: effdim {effdim:.4g}",
            )
            cumulative.axvline(effdim, color=style["color"], linestyle=":", linewidth=1)
        cumulative.axhline(100 * run.settings.threshold, **GUIDE)
        finish_panel(scree, f"{name}, {view}", "Component", "Variance (%)")
        cumulative.set(xlabel="Components", ylabel="Cumulative variance (%)", ylim=(0, 102))
        whole_numbers(scree.xaxis)
        scree.legend(frameon=False, loc="upper right")
        cumulative.legend(frameon=False, loc="lower right")
    return figure
