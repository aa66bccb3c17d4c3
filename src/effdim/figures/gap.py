"""Real minus control, with the layers marked where that gap is reliable."""

from matplotlib.figure import Figure

from effdim.figures.colours import PALETTE
from effdim.figures.style import GUIDE, LEGEND_LINE, draw_series, layer_label, view_panels
from effdim.geometry.statistics import LEVEL, MIN_SAMPLES_FOR_P
from effdim.runs.data import RunData
from effdim.runs.labels import condition_names, heading
from effdim.runs.selection import series


def gap_figure(run: RunData) -> Figure:
    control = condition_names(run.settings)["control"]
    figure, by_view = view_panels(run.settings.views, heading(run.record), below=1.5 * LEGEND_LINE)
    tested = run.record.text.samples >= MIN_SAMPLES_FOR_P
    for view, axes in by_view.items():
        rows = series(run, "gap", view)
        axes.axhline(0, **GUIDE)
        draw_series(
            axes,
            rows["layer"],
            rows,
            run.layers.has_final_norm,
            color=PALETTE[2],
            marker="o",
            label="mean, 95% interval"
            if tested
            else f"mean (a test needs {MIN_SAMPLES_FOR_P} samples)",
        )
        if tested:
            reliable = rows[rows["p_adjusted"] < LEVEL]
            label = f"p < {LEVEL}, corrected across layers"
            axes.plot(
                reliable["layer"], reliable["mean"], "k*", markersize=9, label=label, zorder=5
            )
        axes.set_xlabel(layer_label(run.layers))
        axes.set_ylabel(f"effdim at {run.settings.threshold:g}: real − {control}")
    handles = next(iter(by_view.values())).get_legend_handles_labels()
    figure.legend(*handles, frameon=False, loc="lower center", ncols=2)
    return figure
