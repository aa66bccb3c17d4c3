"""One layer's spectrum: its leading components, and the cumulative curve."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure

from effdim.figures import content
from effdim.figures.style import CONDITION_STYLES, GUIDE, panels, whole_numbers
from effdim.settings import FigureSettings

if TYPE_CHECKING:
    from effdim.result import Result

LEADING = 50


def scree_figure(result: "Result") -> Figure:
    layers, views = content.layers_of(result), content.views_of(result)
    layer = result.info["settings"]["figures"]["layer"]
    is_default = layer == FigureSettings().layer  # which means a block, never the final norm
    if layer not in layers or is_default:
        layer = max(layers[0], min(layer, result.info["model"]["blocks"]))
    name = result.samples.loc[result.samples["layer"] == layer, "layer_name"].iloc[0]
    figure, grid = panels(len(views), 2, content.heading(result))
    for view, (scree, cumulative) in zip(views, grid, strict=True):
        for condition, label in content.condition_names(result).items():
            percent = content.mean_shares(result, condition, view)[layers.index(layer)]
            rank, style = np.arange(1, len(percent) + 1), CONDITION_STYLES[condition]
            effdim = content.series(result, condition, view)["mean"].iloc[layers.index(layer)]
            scree.plot(
                rank[:LEADING], percent[:LEADING], markersize=3, linewidth=1, label=label, **style
            )
            cumulative.plot(
                rank,
                percent.cumsum(),
                **style | {"marker": ""},
                label=f"{label}: effdim {effdim:.4g}",
            )
            cumulative.axvline(effdim, color=style["color"], linestyle=":", linewidth=1)
        cumulative.axhline(100 * content.threshold_of(result), **GUIDE)
        scree.set(title=f"{name}, {view}", xlabel="Component", ylabel="Variance (%)")
        cumulative.set(xlabel="Components", ylabel="Cumulative variance (%)", ylim=(0, 102))
        whole_numbers(scree.xaxis)
        scree.legend(frameon=False)
        cumulative.legend(frameon=False, loc="lower right")
    return figure
