"""The shares of the variance between tokens, positions, windows and labels, by depth."""

import pandas as pd
from matplotlib.artist import Artist
from matplotlib.figure import Figure

from effdim.figures.colours import PALETTE
from effdim.figures.style import (
    GUIDE,
    LEGEND_LINE,
    draw_series,
    layer_label,
    layer_ticks,
    view_panels,
)
from effdim.runs.data import RunData
from effdim.runs.labels import heading

STYLES = {
    "token": {"color": PALETTE[0], "marker": "o"},
    "position": {"color": PALETTE[1], "marker": "s"},
    "window": {"color": PALETTE[2], "marker": "^"},
    "label": {"color": PALETTE[3], "marker": "D"},
}


def shares_figure(run: RunData, profiles: dict[str, dict[str, pd.DataFrame]]) -> Figure:
    """`profiles` are by view, and then by factor."""
    figure, by_view = view_panels(run.settings.views, heading(run.record), below=1.5 * LEGEND_LINE)
    lines: dict[str, Artist] = {}
    lowest = 0.0
    for view, axes in by_view.items():
        axes.axhline(0, **GUIDE)
        for factor, rows in profiles[view].items():
            style = STYLES[factor] | {"label": f"between {factor}s"}
            draw_series(axes, rows["layer"], rows, run.layers.has_final_norm, **style)
            lowest = min(lowest, rows["mean"].min())
        handles, labels = axes.get_legend_handles_labels()
        lines |= dict(zip(labels, handles, strict=True))
        axes.set(xlabel=layer_label(run.layers), ylabel="Share of the variance")
        layer_ticks(axes.xaxis, run.layers)
    axes.set_ylim(lowest - 0.05, 1.05)  # an interval over a few samples can be far wider
    if lines:
        figure.legend(
            list(lines.values()), list(lines), frameon=False, loc="lower center", ncols=len(lines)
        )
    return figure
