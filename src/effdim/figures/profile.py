"""The laminar profile: a metric across layers, real against control."""

from typing import Any, cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from effdim.errors import EffdimError
from effdim.figures.style import (
    CONDITION_STYLES,
    draw_series,
    layer_label,
    view_panels,
    whole_numbers,
)
from effdim.runs.contents import Column
from effdim.runs.data import RunData
from effdim.runs.labels import condition_names, heading
from effdim.runs.selection import series


def profile_figure(
    run: RunData, metric: str = "effdim", views: list[str] | None = None, given: Any = None
) -> Figure:
    """`given` is the caller's own Axes: one for all the views, or one for each."""
    views = views or run.settings.views
    if given is None:
        by_view = view_panels(views, heading(run.record), right=0.5 if metric == "effdim" else 0)[1]
    elif np.size(given) in (1, len(views)):
        by_view = dict(zip(views, np.resize(given, len(views)), strict=True))
    else:
        raise EffdimError(f"ax= must be one Axes, or one for each of the {len(views)} views.")
    is_shared = len(set(by_view.values())) < len(views)
    for view, axes in by_view.items():
        for condition, name in condition_names(run.settings).items():
            rows, style = series(run, condition, view, metric), CONDITION_STYLES[condition]
            if is_shared:
                name, style = f"{name}, {view}", style | {"color": f"C{views.index(view)}"}
            draw_series(axes, rows["layer"], rows, run.layers.has_final_norm, label=name, **style)
        axes.set(
            xlabel=layer_label(run.layers),
            ylabel=_label(run.metrics[metric], run.settings.threshold),
        )
        whole_numbers(axes.xaxis)
        if metric == "effdim" and given is None:
            _add_percent_axis(axes, run, view)
    first = by_view[views[0]]
    if run.metrics[metric].follows_threshold and given is None:
        first.set_ylim(bottom=0)
    first.legend(frameon=False, title="mean, 95% interval" if run.record.text.samples > 1 else None)
    return cast(Figure, first.get_figure(root=True))


def _label(metric: Column, threshold: float) -> str:
    if metric.name == "effdim":
        return f"Components for {100 * threshold:g}% of variance"
    return f"{metric.label}, at {threshold:g}" if metric.follows_threshold else metric.label


def _add_percent_axis(axes: Axes, run: RunData, view: str) -> None:
    ceilings = run.samples.loc[run.samples["view"] == view, "ceiling"]
    top = ceilings.mean()
    scale: Any = (lambda k: 100 * k / top, lambda p: p * top / 100)
    percent = axes.secondary_yaxis("right", functions=scale)
    percent.set_ylabel(
        f"% of {'ceiling' if ceilings.nunique() == 1 else 'mean ceiling'} ({top:.0f})"
    )
