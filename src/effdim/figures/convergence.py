"""How far the count has converged: the plain and the held-out count, and the estimate between."""

from matplotlib.figure import Figure

from effdim.figures.colours import PALETTE
from effdim.figures.style import LEGEND_LINE, draw_series, layer_label, view_panels
from effdim.runs.data import RunData
from effdim.runs.labels import heading
from effdim.runs.selection import series


def convergence_figure(run: RunData) -> Figure:
    figure, by_view = view_panels(run.settings.views, heading(run.record), below=2 * LEGEND_LINE)
    layers = run.layers.numbers
    detached = run.layers.has_final_norm
    end = len(layers) - 1 if detached else len(layers)
    for view, axes in by_view.items():
        plain = series(run, "real", view, "effdim")
        estimate = series(run, "real", view, "effdim_extrapolated")
        held_out = series(run, "real", view, "effdim_held_out")
        # Where the halves cannot bound it, only the width does.
        high = held_out["mean"].fillna(run.record.model.width).to_numpy()
        low = plain["mean"].to_numpy()
        axes.fill_between(layers[:end], low[:end], high[:end], color="0.9", linewidth=0)
        axes.vlines(layers[end:], low[end:], high[end:], color="0.9", linewidth=8)
        bounds = [(held_out, "v", "held out (too high)"), (plain, "^", "plain (too low)")]
        for rows, marker, label in bounds:
            axes.plot(layers, rows["mean"], marker, color="0.4", markersize=3.5, label=label)
        style = {"color": PALETTE[0], "marker": "o", "label": "extrapolated, 95% interval"}
        draw_series(axes, layers, estimate, detached, **style)
        label = f"Components for {100 * run.settings.threshold:g}% of variance"
        axes.set(xlabel=layer_label(run.layers), ylabel=label)
    axes.set_ylim(bottom=0)
    figure.legend(*axes.get_legend_handles_labels(), frameon=False, loc="lower center", ncols=3)
    return figure
