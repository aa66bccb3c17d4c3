"""The look that all figures share."""

from math import ceil
from textwrap import wrap
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from effdim.figures.colours import PALETTE
from effdim.geometry.statistics import LEVEL
from effdim.runs.layers import FINAL_NORM_DEPTH, Layers, model_layers

# Markers differ as well as colours, for print in grey.
CONDITION_STYLES: dict[str, dict[str, Any]] = {
    "real": {"color": PALETTE[0], "marker": "o", "linestyle": "-"},
    "control": {"color": PALETTE[1], "marker": "s", "linestyle": "--"},
}
GUIDE: dict[str, Any] = {"color": "0.45", "linestyle": "--", "linewidth": 0.9}
# Inches. A fixed layout draws several times faster than a computed one.
PANEL = (3.6, 2.5)
MARGINS = {"left": 0.8, "right": 0.25, "bottom": 0.55, "top": 0.35}
TITLE_LINE = 0.21
LEGEND_LINE = 0.24
BAR = 0.65
FINAL_NORM = "final\nnorm"  # its tick
_BESIDE_FINAL_NORM = 0.1  # of an axis; a tick any nearer would touch those words


def panels(
    rows: int,
    columns: int,
    title: str,
    left: float = 0,
    right: float = 0,
    top: float = 0,
    below: float = 0,
    **options: Any,
) -> tuple[Figure, np.ndarray]:
    """A figure and its axes, (rows, columns). Not through pyplot, which would keep it alive.

    `left`, `right` and `top` are more inches beside each panel, and `below` under them all.
    """
    left += MARGINS["left"]
    right += MARGINS["right"]
    top += MARGINS["top"]
    panel = PANEL[0] if columns > 1 else 1.5 * PANEL[0]
    width = columns * (left + panel + right)
    lines = wrap(title, int(11.5 * width))
    above = 0.1 + TITLE_LINE * len(lines)
    between = top + MARGINS["bottom"]
    height = above + rows * (PANEL[1] + between) + below
    figure = Figure(figsize=(width, height))
    figure.suptitle(plain("\n".join(lines)), fontsize=11, y=1 - 0.1 / height)
    places = {
        "left": left / width,
        "right": 1 - right / width,
        "top": 1 - (above + top) / height,
        "bottom": (below + MARGINS["bottom"]) / height,
        "wspace": (left + right) / panel,
        "hspace": between / PANEL[1],
    }
    grid = figure.subplots(rows, columns, squeeze=False, gridspec_kw=places, **options)
    for axes in grid.flat:
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelleft=True, labelbottom=True)
        axes.locator_params(nbins=5)
        # With no place of its own, a label has every tick's text measured once more.
        axes.xaxis.set_label_coords(0.5, -0.3 / PANEL[1])
        axes.yaxis.set_label_coords((0.25 - left) / panel, 0.5)
    return figure, grid


def colour_bar(mappable: Any, axes: Axes, label: str, **options: Any) -> Any:
    """Beside a panel that was given `right=BAR`."""
    place = axes.inset_axes((1.03, 0, 0.035, 1))
    bar = axes.figure.colorbar(mappable, cax=place, label=label, **options)
    place.set_title("", y=1)
    return bar


def view_panels(views: list[str], title: str, **room: float) -> tuple[Figure, dict[str, Axes]]:
    columns = len(views) if len(views) <= 3 else (len(views) + 1) // 2
    figure, grid = panels(ceil(len(views) / columns), columns, title, sharey=True, **room)
    for spare in grid.flat[len(views) :]:
        spare.remove()
    for view, axes in zip(views, grid.flat, strict=False):
        axes.set_title(view, y=1)
        whole_numbers(axes.xaxis)
    return figure, dict(zip(views, grid.flat, strict=False))


def draw_series(axes: Axes, x: Any, series: Any, detach_last: bool, **style: Any) -> None:
    """A line with its interval. The final norm is not a block, so it stands apart."""
    x = np.asarray(x)
    mean, low, high = (np.asarray(series[column]) for column in ("mean", "low", "high"))
    end = len(x) - 1 if detach_last else len(x)
    style = {"markersize": 3.5, "linewidth": 1.4} | style
    axes.plot(x[:end], mean[:end], **style)
    axes.fill_between(x[:end], low[:end], high[:end], color=style["color"], alpha=0.18, linewidth=0)
    # A band needs two neighbours with intervals, so one that stands alone gets a bar.
    known = np.pad(~np.isnan(low[:end]), 1)
    alone = np.flatnonzero(known[1:-1] & ~known[:-2] & ~known[2:])
    if len(alone):
        axes.vlines(x[alone], low[alone], high[alone], color=style["color"], alpha=0.4, linewidth=3)
    if detach_last:
        style |= {"label": None, "markerfacecolor": "none", "markersize": 5}
        axes.errorbar(
            x[end:], mean[end:], yerr=np.stack([mean - low, high - mean])[:, end:], **style
        )


def mark_reliable(axes: Axes, x: Any, series: Any, **style: Any) -> None:
    """A star on each point whose corrected p-value is under the level."""
    reliable = np.asarray(series["p_adjusted"]) < LEVEL
    style = {"markersize": 8} | style
    axes.plot(np.asarray(x)[reliable], np.asarray(series["mean"])[reliable], "*", zorder=5, **style)


def whole_numbers(axis: Any) -> None:
    axis.set_major_locator(_whole_numbers())


def layer_ticks(axis: Axis, layers: Layers) -> None:
    """For an axis of layers' numbers. The final norm gets its name."""
    numbers = range(layers.numbers[0], layers.numbers[-1] + 1)
    cell_ticks(axis, cell_labels(model_layers(layers.blocks, numbers)), first=numbers[0])


def depth_ticks(axis: Axis, has_final_norm: bool) -> None:
    ticks = {depth: f"{depth:g}" for depth in (0, 0.25, 0.5, 0.75, 1)}
    if has_final_norm:
        ticks[FINAL_NORM_DEPTH] = FINAL_NORM
    axis.set_ticks(list(ticks), list(ticks.values()))


def cell_labels(layers: Layers) -> list[str]:
    return [str(number) if number <= layers.blocks else FINAL_NORM for number in layers.numbers]


def cell_ticks(axis: Axis, labels: list[str], first: int = 0) -> None:
    """For an axis with a label at each whole number, such as a map with a cell for each layer."""
    last = first + len(labels) - 1
    ticks = _whole_numbers().tick_values(first, max(last, first + 1))
    places = [int(x) for x in ticks if first <= x <= last]
    if labels[-1] == FINAL_NORM:
        furthest = last - max(1, _BESIDE_FINAL_NORM * (last - first))
        places = [x for x in places if x <= furthest] + [last]
    axis.set_ticks(places, [labels[place - first] for place in places])


def _whole_numbers() -> MaxNLocator:
    return MaxNLocator(7, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1)


def finish_panel(axes: Axes, title: str, x: str, y: str) -> None:
    axes.set_title(plain(title), y=1, fontsize=11)
    axes.set(xlabel=plain(x), ylabel=plain(y))


def plain(text: str) -> str:
    """Users' text, kept from being read as mathematics."""
    return text.replace("$", r"\$")
