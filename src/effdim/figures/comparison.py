"""Two runs: their difference, their CKA and their overlap, a row for each view."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from effdim.figures.colours import PALETTE
from effdim.figures.style import (
    BAR,
    GUIDE,
    colour_bar,
    draw_series,
    finish_panel,
    layer_label,
    panels,
    whole_numbers,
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
) -> Figure:
    """`difference` holds one metric, and `layers` are the first run's."""
    views = list(difference["view"].unique())
    columns = 1 + (0 if similarity is None else 2) + (0 if overlap is None else 1)
    title = "a: {}; b: {}".format(*names)
    figure, grid = panels(len(views), columns, title, right=0 if similarity is None else BAR)
    for view, row in zip(views, grid, strict=True):
        _difference(row[0], difference[difference["view"] == view], layers, f"{view}: {test}")
        if similarity is not None:
            rows = similarity[similarity["view"] == view]
            draw_cka(row[1], rows, "cka", f"{view}: CKA")
            draw_cka(row[2], rows, "cka_floor", f"{view}: CKA from position alone")
        if overlap is not None:
            _overlap(row[-1], overlap[overlap["view"] == view], view)
    return figure


def draw_cka(axes: Axes, rows: pd.DataFrame, column: str, title: str) -> None:
    cells = rows.pivot(index="layer_a", columns="layer_b", values=column)
    image = axes.pcolormesh(cells.columns, cells.index, cells, vmin=0, vmax=1, cmap="magma")
    colour_bar(image, axes, "CKA")
    finish_panel(axes, title, "Layer of b", "Layer of a")
    whole_numbers(axes.xaxis)
    whole_numbers(axes.yaxis)


def _difference(axes: Axes, rows: pd.DataFrame, layers: Layers, title: str) -> None:
    detached = bool(rows["layer"].max() > layers.blocks)
    axes.axhline(0, **GUIDE)
    draw_series(
        axes, rows["layer"], rows, detached, color=PALETTE[2], marker="o", label="95% interval"
    )
    reliable = rows[rows["p_adjusted"] < LEVEL]
    if rows["p_adjusted"].notna().any():
        axes.plot(reliable["layer"], reliable["mean"], "k*", label=f"p < {LEVEL}, corrected")
    finish_panel(axes, title, layer_label(layers), f"{rows['metric'].iloc[0]}: a − b")
    whole_numbers(axes.xaxis)
    axes.legend(frameon=False, fontsize=9)


def _overlap(axes: Axes, rows: pd.DataFrame, view: str) -> None:
    axes.plot(
        rows["layer"], rows["overlap"], "o-", color=PALETTE[0], markersize=3.5, label="a and b"
    )
    axes.plot(rows["layer"], rows["within"], "--", color=PALETTE[1], label="a run's own halves")
    axes.plot(rows["layer"], rows["chance"], ":", color="0.4", label="chance")
    axes.set_ylim(0, 1.03)
    finish_panel(axes, f"{view}: overlap, if coordinates are shared", "Layer", "Subspace overlap")
    whole_numbers(axes.xaxis)
    axes.legend(frameon=False, fontsize=9)
