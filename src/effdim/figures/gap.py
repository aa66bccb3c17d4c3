"""Real minus control, with the layers marked where that gap is reliable."""

from typing import TYPE_CHECKING

from matplotlib.figure import Figure

from effdim.figures import content
from effdim.figures.colours import PALETTE
from effdim.figures.style import GUIDE, draw_series, view_panels
from effdim.geometry.statistics import LEVEL, MIN_SAMPLES_FOR_P

if TYPE_CHECKING:
    from effdim.result import Result


def gap_figure(result: "Result") -> Figure | None:
    control = content.condition_names(result).get("control")
    if control is None:
        return None
    figure, by_view = view_panels(content.views_of(result), content.heading(result))
    tested = result.info["text"]["samples"] >= MIN_SAMPLES_FOR_P
    for view, axes in by_view.items():
        rows = content.series(result, "gap", view)
        axes.axhline(0, **GUIDE)
        draw_series(
            axes,
            rows["layer"],
            rows,
            content.has_final_norm(result),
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
        axes.set_xlabel(content.layer_label(result))
        if axes.get_subplotspec().is_first_col():  # type: ignore[union-attr]
            axes.set_ylabel(f"effdim at {content.threshold_of(result):g}: real − {control}")
    handles = next(iter(by_view.values())).get_legend_handles_labels()
    figure.legend(*handles, frameon=False, loc="outside lower center", ncols=2)
    return figure
