"""One run across its layers: a metric, its gap to the control, and how far it has converged."""

from typing import Any, cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import is_color_like
from matplotlib.figure import Figure

from effdim.errors import EffdimError
from effdim.figures.plots import ZERO, plots_figure
from effdim.figures.style import (
    CONDITION_STYLES,
    draw_series,
    layer_ticks,
    plain,
    view_panels,
    whole_numbers,
)
from effdim.geometry.statistics import MIN_SAMPLES_FOR_P
from effdim.runs.contents import Column
from effdim.runs.data import RunData
from effdim.runs.display import DEPTH, Plot, layer_line
from effdim.runs.labels import condition_names, heading
from effdim.runs.selection import series

_VIEW_MARKERS = "o^DvP*"  # where views share their axes and their colour


def profile_figure(
    run: RunData,
    metric: str = "effdim",
    views: list[str] | None = None,
    given: Any = None,
    label: str | None = None,
    colour: Any = None,
) -> Figure:
    """`given` is the caller's own Axes: one for all the views, or one for each."""
    if colour is not None and not is_color_like(colour):
        raise EffdimError(f'color= must be a colour, such as "C1" or "#0072B2"; got {colour!r}.')
    views = views or run.settings.views
    column = run.metrics[metric]
    by_view = _axes_by_view(run, metric, views, given)
    first = by_view[views[0]]
    if given is not None and label is None and run.settings.name is not None:
        label = plain(run.settings.name)
    if given is not None and label is not None and colour is None:
        colour = _next_colour(first)

    is_shared = len(set(by_view.values())) < len(views)
    for number, (view, axes) in enumerate(by_view.items()):
        for condition, name in condition_names(run.settings).items():
            style = dict(CONDITION_STYLES[condition])
            words = [name] if label is None else [str(label)]
            if label is not None and condition == "control":
                words.append(name)
            if is_shared:
                words.append(view)
                style["color"] = f"C{number}"
            if colour is not None:
                style["color"] = colour
            if is_shared and colour is not None:
                style["marker"] = _VIEW_MARKERS[number % len(_VIEW_MARKERS)]
            rows = series(run, condition, view, metric)
            style["label"] = ", ".join(words)
            draw_series(axes, rows["layer"], rows, run.layers.has_final_norm, **style)
        axes.set(
            xlabel="Layer" + " (detached: final norm)" * run.layers.has_final_norm,
            ylabel=_label(column, run.settings.threshold),
        )
        if given is None:
            layer_ticks(axes.xaxis, run.layers)
        else:
            whole_numbers(axes.xaxis)  # another run on these axes may have more blocks
        if metric == "effdim" and given is None:
            _add_percent_axis(axes, run, view)
    if column.follows_threshold and given is None:
        first.set_ylim(bottom=0)
    first.legend(
        frameon=False, title="mean, 95% interval" if len(run.record.text.units) > 1 else None
    )
    return cast(Figure, first.figure.figure)  # the whole one, if the axes are in a subfigure


def gap_figure(run: RunData) -> Figure:
    """Return real minus control, with a star where that gap is reliable."""
    y = f"effdim at {run.settings.threshold:g}: real − {condition_names(run.settings)['control']}"
    is_tested = len(run.record.text.units) >= MIN_SAMPLES_FOR_P
    name = "mean, 95% interval" if is_tested else f"mean (a test needs {MIN_SAMPLES_FOR_P} samples)"
    lines = {x: layer_line(name, run, series(run, "gap", x), "mean") for x in run.settings.views}
    plots = [Plot("", DEPTH, y, [line], view=view, guides=ZERO) for view, line in lines.items()]
    return plots_figure(run, plots)


def _axes_by_view(run: RunData, metric: str, views: list[str], given: Any) -> dict[str, Axes]:
    if given is None:
        return view_panels(views, heading(run.record), right=0.5 if metric == "effdim" else 0)[1]
    if np.size(given) not in (1, len(views)):
        raise EffdimError(f"ax= must be one Axes, or one for each of the {len(views)} views.")
    return dict(zip(views, np.resize(given, len(views)), strict=True))


def _next_colour(axes: Axes) -> Any:
    """From the axes' own cycle, so that it differs from the caller's lines too."""
    (probe,) = axes.plot([], [])
    probe.remove()
    return probe.get_color()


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
