"""The laminar profile: effdim across layers, real against control."""

from matplotlib.figure import Figure

from effdim.figures.style import CONDITION_STYLES, draw_series, layer_label, view_panels
from effdim.results.data import RunData
from effdim.results.labels import condition_names, heading
from effdim.results.selection import series


def profile_figure(run: RunData) -> Figure:
    figure, by_view = view_panels(run.settings.views, heading(run.record))
    for view, axes in by_view.items():
        for condition, name in condition_names(run.settings).items():
            rows = series(run, condition, view)
            style = CONDITION_STYLES[condition]
            draw_series(axes, rows["layer"], rows, run.layers.has_final_norm, label=name, **style)
        ceilings = run.samples.loc[run.samples["view"] == view, "ceiling"]
        ceiling = ceilings.mean()
        percent = axes.secondary_yaxis(
            "right",
            functions=(lambda k, top=ceiling: 100 * k / top, lambda p, top=ceiling: p * top / 100),  # type: ignore[misc]
        )
        kind = "ceiling" if ceilings.nunique() == 1 else "mean ceiling"
        percent.set_ylabel(f"% of {kind} ({ceiling:.0f})")
        axes.set_xlabel(layer_label(run.layers))
        if axes.get_subplotspec().is_first_col():  # type: ignore[union-attr]
            axes.set_ylabel(f"Components for {100 * run.settings.threshold:g}% of variance")
    first = next(iter(by_view.values()))
    first.set_ylim(bottom=0)
    has_interval = run.record.text.samples > 1
    first.legend(frameon=False, title="mean, 95% interval" if has_interval else None)
    return figure
