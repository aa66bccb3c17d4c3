"""Cumulative variance in every layer, coloured by depth, real beside control."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from effdim.figures import content
from effdim.figures.style import GUIDE, panels, whole_numbers

if TYPE_CHECKING:
    from effdim.result import Result


def cumulative_figure(result: "Result") -> Figure:
    layers, views = content.layers_of(result), content.views_of(result)
    conditions = content.condition_names(result)
    depth = ScalarMappable(Normalize(0, result.info["model"]["blocks"]), "viridis")
    figure, grid = panels(
        len(views), len(conditions), content.heading(result), sharex=True, sharey=True
    )
    for view, row in zip(views, grid, strict=True):
        for (condition, name), axes in zip(conditions.items(), row, strict=True):
            curves = content.mean_shares(result, condition, view).cumsum(1)
            for layer, curve in zip(layers, curves, strict=True):
                is_norm = layer > result.info["model"]["blocks"]
                axes.plot(
                    np.arange(1, len(curve) + 1),
                    curve,
                    color="black" if is_norm else depth.to_rgba(np.array(layer)),
                    linewidth=1,
                    linestyle=":" if is_norm else "-",
                )
            axes.axhline(100 * content.threshold_of(result), **GUIDE)
            axes.set(title=f"{name}, {view}", ylim=(0, 102))
        row[0].set_ylabel("Cumulative variance (%)")
    for axes in grid[-1]:
        axes.set_xlabel("Components")
    label = "Layer (dotted: final norm)" if content.has_final_norm(result) else "Layer"
    whole_numbers(figure.colorbar(depth, ax=grid, label=label, aspect=30).ax.yaxis)
    return figure
