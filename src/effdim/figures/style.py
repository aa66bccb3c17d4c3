"""The look that all figures share."""

import warnings
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from effdim.figures.colours import PALETTE
from effdim.results.layers import Layers
from effdim.storage.atomic import atomic_file

# Markers differ as well as colours, for print in grey.
CONDITION_STYLES: dict[str, dict[str, Any]] = {
    "real": {"color": PALETTE[0], "marker": "o", "linestyle": "-"},
    "control": {"color": PALETTE[1], "marker": "s", "linestyle": "--"},
}
GUIDE: dict[str, Any] = {"color": "0.45", "linestyle": "--", "linewidth": 0.9}
DPI = 200


def panels(rows: int, columns: int, title: str, **options: Any) -> tuple[Figure, np.ndarray]:
    """A figure and its axes, (rows, columns). Not through pyplot, which would keep it alive."""
    size = (max(6.4, 4.6 * columns), 0.6 + 3.1 * rows)
    figure = Figure(figsize=size, layout="constrained")
    figure.suptitle(plain(title), fontsize=11, wrap=True)
    grid = figure.subplots(rows, columns, squeeze=False, **options)
    for axes in grid.flat:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, grid


def view_panels(views: list[str], title: str) -> tuple[Figure, dict[str, Axes]]:
    columns = len(views) if len(views) <= 3 else (len(views) + 1) // 2
    figure, grid = panels(ceil(len(views) / columns), columns, title, sharey=True)
    for spare in grid.flat[len(views) :]:
        spare.remove()
    for view, axes in zip(views, grid.flat, strict=False):
        axes.set(title=view, xlabel="Layer")
        whole_numbers(axes.xaxis)
    return figure, dict(zip(views, grid.flat, strict=False))


def draw_series(axes: Axes, x: Any, series: Any, detach_last: bool, **style: Any) -> None:
    """A line with its interval. The final norm is not a block, so it stands apart."""
    x, mean, low, high = (
        np.asarray(each) for each in (x, *(series[k] for k in ("mean", "low", "high")))
    )
    end = len(x) - 1 if detach_last else len(x)
    style = {"markersize": 3.5, "linewidth": 1.4} | style
    axes.plot(x[:end], mean[:end], **style)
    axes.fill_between(x[:end], low[:end], high[:end], color=style["color"], alpha=0.18, linewidth=0)
    if detach_last:
        style |= {"label": None, "markerfacecolor": "none", "markersize": 5}
        axes.errorbar(x[end:], mean[end:], yerr=(high - mean)[end:], **style)


def whole_numbers(axis: Any) -> None:
    axis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))


def plain(text: str) -> str:
    """Users' text, kept from being read as mathematics."""
    return text.replace("$", r"\$")


def save_figure(figure: Figure, path: Path) -> None:
    # TrueType, because many journals refuse the default Type 3 fonts.
    with atomic_file(path) as file, warnings.catch_warnings(), rc_context({"pdf.fonttype": 42}):
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(file, format=path.suffix[1:], dpi=DPI)


def layer_label(layers: Layers) -> str:
    return "Layer (detached: final norm)" if layers.has_final_norm else "Layer"
