"""Every layer's whole spectrum at a glance: layer by component, log share of variance."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure

from effdim.figures import content
from effdim.figures.style import panels, whole_numbers

if TYPE_CHECKING:
    from effdim.result import Result

LOWEST = -7  # smaller shares get the same colour


def spectrum_map_figure(result: "Result") -> Figure:
    layers, views = np.array(content.layers_of(result)), content.views_of(result)
    conditions = content.condition_names(result)
    figure, grid = panels(
        len(views), len(conditions), content.heading(result), sharex=True, sharey=True
    )
    for view, row in zip(views, grid, strict=True):
        for (condition, name), axes in zip(conditions.items(), row, strict=True):
            shares = content.mean_shares(result, condition, view) / 100
            image = axes.imshow(
                np.log10(np.maximum(shares, 10.0**LOWEST)).T,
                extent=(layers[0] - 0.5, layers[-1] + 0.5, 0.5, shares.shape[1] + 0.5),
                origin="lower",
                aspect="auto",
                interpolation="nearest",
                cmap="magma",
                vmin=LOWEST,
                vmax=0,
            )
            effdim = content.series(result, condition, view)["mean"]
            axes.plot(layers, effdim, "w_", markersize=8, markeredgewidth=1.5)
            axes.set_title(f"{name}, {view}")
        row[0].set_ylabel("Component (white: effdim)")
    for axes in grid[-1]:
        axes.set_xlabel("Layer (last: final norm)" if content.has_final_norm(result) else "Layer")
        whole_numbers(axes.xaxis)
    figure.colorbar(image, ax=grid, label="log₁₀ share of variance", aspect=30, extend="min")
    return figure
