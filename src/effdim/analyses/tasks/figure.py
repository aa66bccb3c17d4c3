"""A task's score by layer, and by width in the best layer."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from effdim.analyses.tasks import display
from effdim.figures.colours import PALETTE
from effdim.figures.style import GUIDE, LEGEND_LINE, finish_panel, panels, whole_numbers
from effdim.runs.data import RunData
from effdim.runs.labels import flat_settings

_STYLES: dict[str, dict[str, Any]] = {
    "none": {"color": "black", "marker": "o", "linestyle": "-", "label": "whole"},
    "pca": {"color": PALETTE[0], "marker": "s", "linestyle": "--", "label": "pca"},
    "whitened": {"color": PALETTE[1], "marker": "^", "linestyle": ":", "label": "whitened"},
    "leading": {"color": PALETTE[2], "marker": "D", "linestyle": "-.", "label": "leading"},
}


def task_figure(run: RunData) -> Figure:
    values = flat_settings(run.settings)
    views = run.settings.views
    title = f"{values['model']} on {values['dataset']}: test scores, with 95% intervals"
    figure, grid = panels(len(views), 2, title, below=LEGEND_LINE + 0.1)
    label = display.score_label(run)
    for view, (layers, widths) in zip(views, grid, strict=True):
        opening = f"{view}: " if len(views) > 1 else ""
        for basis, rows in display.by_layer(run, view).items():
            _draw(layers, rows["layer"], rows, basis)
        finish_panel(layers, f"{opening}Each basis at its best width", "Layer", label)
        whole_numbers(layers.xaxis)

        for basis, rows in display.by_width(run, view).items():
            _draw(widths, rows["k"], rows, basis)
        effdim = display.best_layers_effdim(run, view)
        if effdim:
            widths.axvline(effdim, label=f"the layer's effdim at {values['threshold']:g}", **GUIDE)
        widths.set_xscale("log", base=2)
        widths.xaxis.set_major_formatter("{x:g}")
        finish_panel(widths, f"{opening}Layer {display.best_layer(run)}", "Dimensions", label)
    handles, names = grid[0, 1].get_legend_handles_labels()
    figure.legend(handles, names, loc="lower center", ncols=len(names), frameon=False, fontsize=9)
    return figure


def _draw(axes: Axes, x: pd.Series, rows: pd.DataFrame, basis: str) -> None:
    style = _STYLES[basis]
    axes.plot(x, rows["score"], markersize=4, linewidth=1.4, **style)
    if len(rows) > 1:
        axes.fill_between(x, rows["low"], rows["high"], color=style["color"], alpha=0.12, lw=0)
    else:
        axes.vlines(x, rows["low"], rows["high"], color=style["color"], alpha=0.3, linewidth=3)
