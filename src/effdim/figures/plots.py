"""Drawing the plain-data plots that quantities and analyses declare."""

from dataclasses import replace
from math import ceil
from textwrap import fill
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter

from effdim.figures.colours import distinct_colour
from effdim.figures.style import (
    BAR,
    GUIDE,
    LEGEND_LINE,
    colour_bar,
    depth_ticks,
    draw_series,
    finish_panel,
    layer_ticks,
    mark_reliable,
    panels,
    plain,
    whole_numbers,
)
from effdim.geometry.statistics import LEVEL
from effdim.runs.data import RunData
from effdim.runs.display import DEPTH, Guide, Line, Plot
from effdim.runs.labels import heading

LINE_STYLES: dict[str, dict[str, Any]] = {
    "solid": {"linestyle": "-", "marker": "o"},
    "dotted": {"linestyle": ":", "marker": "s"},
    "dashed": {"linestyle": "--", "marker": "^"},
    "dashdot": {"linestyle": "-.", "marker": "v"},
    "points": {"linestyle": "", "marker": "o"},
    "crosses": {"linestyle": "", "marker": "x"},
}
LAYER = "Layer"
STARRED = f"p < {LEVEL}, corrected across layers"
ZERO = (Guide("", y=0),)


def plots_figure(run: RunData, plots: list[Plot], title: str = "") -> Figure:
    """Return one run's plots, with a row for each view and a colour for each name of a line."""
    views = list(dict.fromkeys(plot.view for plot in plots)) or [None]
    columns = max(1, len(plots) // len(views))
    shape = (len(views), columns) if columns > 1 else (ceil(len(views) / 3), min(len(views), 3))
    is_shaded = any(line.layer is not None for plot in plots for line in plot.lines)
    room: dict[str, Any] = {"right": BAR * is_shaded, "below": 2 * LEGEND_LINE}
    figure, grid = panels(*shape, title or heading(run.record), sharey=columns == 1, **room)
    depth = ScalarMappable(Normalize(0, run.layers.blocks), "viridis")
    names = list(dict.fromkeys(line.name for plot in plots for line in plot.lines))
    legend = {}
    plots = [_by_layer(plot) if plot.x == DEPTH else plot for plot in plots]
    for axes, plot in zip(grid.flat, plots, strict=False):
        for line in plot.lines:
            colour: Any = distinct_colour(names.index(line.name))
            if line.layer is not None:
                colour = depth.to_rgba(np.array(line.layer))
            is_apart = plot.x == LAYER and max(line.x, default=0) > run.layers.blocks
            draw_line(axes, line, colour, is_apart)
            shown = colour if line.layer is None else "0.2"
            legend[line.name] = Line2D([], [], ms=3.5, color=shown, **LINE_STYLES[line.style])
        legend |= annotate(axes, plot)
    for axes, plot in zip(grid.flat, plots, strict=False):  # only now, since they may share a scale
        words = ", ".join(filter(None, [plot.title, plot.view if len(views) > 1 else None]))
        finish_plot(axes, plot, fill(words, 48))
        if plot.x == LAYER and axes.dataLim.xmax > run.layers.blocks + 0.5:
            layer_ticks(axes.xaxis, run.layers)
        if any(line.layer is not None for line in plot.lines):
            whole_numbers(colour_bar(depth, axes, "Layer").ax.yaxis)
    for spare in grid.flat[len(plots) :]:
        spare.remove()
    labels = list(map(plain, legend))
    figure.legend(legend.values(), labels, loc="lower center", ncols=5, frameon=False, fontsize=9)
    return figure


def _by_layer(plot: Plot) -> Plot:
    return replace(plot, x=LAYER, lines=[replace(x, x=x.steps or []) for x in plot.lines])


def draw_line(axes: Axes, line: Line, colour: Any, is_last_apart: bool = False) -> None:
    """Draw a line with its interval as a band, or single points with theirs as bars."""
    unknown = np.full(len(line.y), np.nan)
    series = {"mean": line.y, "low": line.low or unknown, "high": line.high or unknown}
    draw_series(axes, line.x, series, is_last_apart, color=colour, **LINE_STYLES[line.style])
    if line.p:
        mark_reliable(axes, line.x, series | {"p_adjusted": line.p}, color=colour, markersize=9)


def annotate(axes: Axes, plot: Plot) -> dict[str, Any]:
    """Draw the guides, rings and labels, and return their entries in the legend."""
    legend = {guide.name: axes.axhline(guide.y, **GUIDE) for guide in plot.guides}
    if any(line.p for line in plot.lines):
        legend[STARRED] = Line2D([], [], color="0.2", linestyle="", marker="*")
    for line in plot.lines:
        if line.marked:
            places = np.take(line.x, line.marked), np.take(line.y, line.marked)
            (legend[plot.marks],) = axes.plot(*places, "ko", markerfacecolor="none", markersize=8)
    if plot.shows_labels:
        first = plot.lines[0]
        tops = np.max([line.y for line in plot.lines], 0)
        for label, at, top in zip(first.labels or [], first.x, tops, strict=True):
            axes.annotate(label, (at, top), (0, 5), textcoords="offset points", ha="center", size=8)
        axes.margins(0.12)
    return {name: handle for name, handle in legend.items() if name}


def finish_plot(axes: Axes, plot: Plot, title: str) -> None:
    finish_panel(axes, title, plot.x, plot.y)
    if plot.x == DEPTH:
        depth_ticks(axes.xaxis, has_final_norm=axes.dataLim.xmax > 1)
    elif all(float(x).is_integer() for line in plot.lines for x in line.steps or line.x):
        whole_numbers(axes.xaxis)
    if plot.log_x:
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:g}")
    if plot.ticks:
        axes.set_xticks(plot.ticks)
        axes.margins(0.1)
    if plot.log_y:
        log_scale(axes)
    elif plot.from_zero:
        axes.set_ylim(bottom=0)


def log_scale(axes: Axes) -> None:
    """It would drop a value of 0 or less, so those are drawn on a floor that says so."""
    lines = [line for line in axes.lines if line.get_transform() is axes.transData]  # not guides
    values = np.concatenate([np.empty(0), *(np.asarray(x.get_ydata(), float) for x in lines)])
    if not (values > 0).any():
        return
    if (values <= 0).any():
        floor = values[values > 0].min() / 10
        for line in lines:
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
