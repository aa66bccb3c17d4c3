"""The laminar profile: effdim across layers, real against control."""

from typing import TYPE_CHECKING

from matplotlib.figure import Figure

from effdim.figures import content
from effdim.figures.style import CONDITION_STYLES, draw_series, view_panels

if TYPE_CHECKING:
    from effdim.result import Result


def profile_figure(result: "Result") -> Figure:
    figure, by_view = view_panels(content.views_of(result), content.heading(result))
    for view, axes in by_view.items():
        for condition, name in content.condition_names(result).items():
            rows = content.series(result, condition, view)
            style = CONDITION_STYLES[condition]
            draw_series(
                axes, rows["layer"], rows, content.has_final_norm(result), label=name, **style
            )
        ceilings = result.samples.loc[result.samples["view"] == view, "ceiling"]
        ceiling = ceilings.mean()
        percent = axes.secondary_yaxis(
            "right",
            functions=(lambda k, top=ceiling: 100 * k / top, lambda p, top=ceiling: p * top / 100),  # type: ignore[misc]
        )
        kind = "ceiling" if ceilings.nunique() == 1 else "mean ceiling"
        percent.set_ylabel(f"% of {kind} ({ceiling:.0f})")
        axes.set_xlabel(content.layer_label(result))
        if axes.get_subplotspec().is_first_col():  # type: ignore[union-attr]
            axes.set_ylabel(f"Components for {100 * content.threshold_of(result):g}% of variance")
    first = next(iter(by_view.values()))
    first.set_ylim(bottom=0)
    has_interval = result.info["text"]["samples"] > 1
    first.legend(frameon=False, title="mean, 95% interval" if has_interval else None)
    return figure
