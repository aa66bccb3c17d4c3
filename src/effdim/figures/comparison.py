"""Two runs: their difference, their CKA and their overlap, a row for each view."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from effdim.figures.colours import PALETTE
from effdim.figures.style import (
    BAR,
    GUIDE,
    cell_labels,
    cell_ticks,
    colour_bar,
    draw_series,
    finish_panel,
    layer_ticks,
    mark_reliable,
    panels,
)
from effdim.geometry.statistics import LEVEL
from effdim.runs.layers import Layers


def comparison_figure(
    names: list[str],
    test: str,
    layers: Layers,
    difference: pd.DataFrame,
    similarity: pd.DataFrame | None,
    overlap: pd.DataFrame | None,
    layers_b: Layers,
) -> Figure:
    """`difference` holds one metric, and `layers` are the first run's."""
    views = list(difference["view"].unique())
    columns = 1 + (0 if similarity is None else 2) + (0 if overlap is None else 1)
    title = "a: {}; b: {}".format(*names)
    figure, grid = panels(len(views), columns, title, right=0 if similarity is None else BAR)
    for view, row in zip(views, grid, strict=True):
        differences = difference[difference["view"] == view]
        _difference(row[0], differences, layers, f"{view}: {test}")
        if similarity is not None:
            cells = similarity[similarity["view"] == view]
            draw_cka(row[1], cells, "cka", f"{view}: CKA of every two layers", layers, layers_b)
            matched = differences[["layer", "layer_b"]].rename(columns={"layer": "layer_a"})
            _diagonal(row[2], matched.merge(cells), layers, view)
        if overlap is not None:
            _overlap(row[-1], overlap[overlap["view"] == view], layers, view)
    return figure


def draw_cka(
    axes: Axes,
    rows: pd.DataFrame,
    column: str,
    title: str,
    layers_a: Layers,
    layers_b: Layers,
) -> None:
    cells = rows.pivot(index="layer_a", columns="layer_b", values=column)
    image = axes.imshow(cells, origin="lower", aspect="auto", vmin=0, vmax=1, cmap="magma")
    colour_bar(image, axes, "CKA")
    finish_panel(axes, title, "Layer of b", "Layer of a")
    cell_ticks(axes.xaxis, cell_labels(layers_b))
    cell_ticks(axes.yaxis, cell_labels(layers_a))


def _difference(axes: Axes, rows: pd.DataFrame, layers: Layers, title: str) -> None:
    detached = bool(rows["layer"].max() > layers.blocks)
    axes.axhline(0, **GUIDE)
    draw_series(
        axes, rows["layer"], rows, detached, color=PALETTE[2], marker="o", label="95% interval"
    )
    if rows["p_adjusted"].notna().any():
        mark_reliable(axes, rows["layer"], rows, color="k", label=f"p < {LEVEL}, corrected")
    _finish(axes, layers, title, f"{rows['metric'].iloc[0]}: a − b")


def _diagonal(axes: Axes, rows: pd.DataFrame, layers: Layers, view: str) -> None:
    x = rows["layer_a"]
    axes.plot(x, rows["cka"], "o-", color=PALETTE[0], markersize=3.5, label="a and b")
    if rows["cka_floor"].notna().any():
        axes.fill_between(x, 0, rows["cka_floor"], color="0.88", label="from position alone")
    axes.set_ylim(0, 1.03)
    _finish(axes, layers, f"{view}: CKA at equal depth", "CKA")


def _overlap(axes: Axes, rows: pd.DataFrame, layers: Layers, view: str) -> None:
    x = rows["layer"]
    axes.plot(x, rows["overlap"], "o-", color=PALETTE[0], markersize=3.5, label="a and b")
    # A band and not two lines, which would read as further runs.
    label = "from chance to a run with itself"
    axes.fill_between(x, rows["chance"], rows["within"], color="0.88", label=label)
    axes.set_ylim(0, 1.03)
    _finish(axes, layers, f"{view}: overlap, if coordinates are shared", "Subspace overlap")


def _finish(axes: Axes, layers: Layers, title: str, y: str) -> None:
    finish_panel(axes, title, "Layer of a", y)
    layer_ticks(axes.xaxis, layers)
    axes.legend(frameon=False, fontsize=9)
