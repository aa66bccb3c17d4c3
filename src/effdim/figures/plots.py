"""Drawing the plain-data plots that quantities and analyses declare."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from effdim.figures.colours import distinct_colour
from effdim.figures.style import finish_panel, panels, plain
from effdim.runs.display import Line, Plot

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
            legend[plain(line.name)] = draw_line(
                axes, line, distinct_colour(names.index(line.name))
            )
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
    if plot.log_x:
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:g}")
    if plot.log_y:
        axes.set_yscale("log")
    elif plot.from_zero:
        axes.set_ylim(bottom=0)
