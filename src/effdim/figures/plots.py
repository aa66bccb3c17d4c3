"""Drawing the plain-data plots that quantities and analyses declare."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from effdim.figures.colours import distinct_colour
from effdim.figures.style import GUIDE, depth_ticks, finish_panel, panels, plain
from effdim.runs.display import DEPTH, Line, Plot

LINE_STYLES: dict[str, dict[str, Any]] = {
    "solid": {"linestyle": "-", "marker": "o"},
    "dotted": {"linestyle": ":", "marker": "s"},
    "dashed": {"linestyle": "--", "marker": "^"},
    "dashdot": {"linestyle": "-.", "marker": "v"},
    "points": {"linestyle": "", "marker": "o"},
    "crosses": {"linestyle": "", "marker": "x"},
}


def plots_figure(title: str, plots: list[Plot]) -> Figure:
    """One run's plots side by side, with a colour for each name of a line."""
    figure, (row,) = panels(1, len(plots), title)
    for axes, plot in zip(row, plots, strict=True):
        names = list(dict.fromkeys(line.name for line in plot.lines))
        legend = {}
        for line in plot.lines:
            colour = distinct_colour(names.index(line.name))
            legend[plain(line.name)] = draw_line(axes, line, colour)
        finish_plot(axes, plot, ", ".join(filter(None, [plot.title, plot.view])))
        axes.legend(legend.values(), legend, frameon=False, fontsize=9)
    return figure


def draw_line(axes: Axes, line: Line, colour: str) -> Any:
    (drawn,) = axes.plot(line.x, line.y, color=colour, markersize=3.5, **LINE_STYLES[line.style])
    if line.low is not None and line.high is not None:
        axes.vlines(line.x, line.low, line.high, color=colour, alpha=0.4, linewidth=2)
    return drawn


def finish_plot(axes: Axes, plot: Plot, title: str) -> None:
    finish_panel(axes, title, plot.x, plot.y)
    if plot.x == DEPTH:
        depth_ticks(axes.xaxis, has_final_norm=axes.dataLim.xmax > 1)
    if plot.log_x:
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:g}")
    if plot.log_y:
        log_scale(axes)
    elif plot.from_zero:
        axes.set_ylim(bottom=0)


def log_scale(axes: Axes) -> None:
    """It would drop a value of 0 or less, so those are drawn on a floor that says so."""
    values = np.concatenate([np.empty(0), *(np.asarray(x.get_ydata(), float) for x in axes.lines)])
    if not (values > 0).any():
        return
    if (values <= 0).any():
        floor = values[values > 0].min() / 10
        for line in axes.lines:
            line.set_ydata(np.maximum(np.asarray(line.get_ydata(), float), floor))
        axes.axhline(floor, **GUIDE)
        place = axes.get_yaxis_transform()
        axes.text(0.01, floor, "0 or less", transform=place, va="bottom", color="0.45", fontsize=9)
        axes.relim()
    axes.set_yscale("log")
    # Plain numbers, since "6 × 10⁻²" would run into the axis's label.
    low, high = axes.get_ylim()
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter(NullFormatter())
