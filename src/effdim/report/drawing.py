"""Drawing many runs: a row of panels for each group of runs that differ in one setting."""

from math import ceil
from textwrap import fill
from typing import Any, TypeAlias

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from effdim.figures.plots import LINE_STYLES, draw_line, finish_plot
from effdim.figures.style import (
    BAR,
    GUIDE,
    LEGEND_LINE,
    TITLE_LINE,
    colour_bar,
    draw_series,
    finish_panel,
    panels,
    plain,
    whole_numbers,
)
from effdim.geometry.statistics import LEVEL
from effdim.report.dimensions import Dimension
from effdim.report.runs import Run
from effdim.runs.display import Plot

MAX_LINES = 12  # in a panel; a longer series is thinned out
Facets: TypeAlias = list[tuple[str, list[int]]]  # a caption, and its runs
_DEPTH = "Relative depth (detached: final norm)"


def profiles(runs: list[Run], dim: Dimension, view: str, shown: Facets) -> Figure:
    title, shown = _title(runs, shown, f"effdim, {view}", thinned=True), _thinned(shown)
    has_gap = [any(runs[at].effdim(view, "gap") for at in members) for _, members in shown]
    keys = (
        [("real", "-", ""), ("control", ":", ""), (f"p < {LEVEL}", "", "*")] if any(has_gap) else []
    )
    figure, grid = _with_legend(dim, shown, keys, 2 if any(has_gap) else 1, title)
    for (caption, members), row, is_controlled in zip(shown, grid, has_gap, strict=True):
        for at in members:
            layers, colour = runs[at].layers, dim.colours[dim.labels[at]]
            lines = (("real", row[0], "-"), ("control", row[0], ":"), ("gap", row[-1], "-"))
            for condition, axes, dashes in lines:
                if series := runs[at].effdim(view, condition):
                    marker = "s" if condition == "control" else "o"
                    style = {
                        "color": colour,
                        "linestyle": dashes,
                        "marker": marker,
                        "markersize": 0,
                    }
                    draw_series(axes, layers.depths, series, layers.has_final_norm, **style)
                    if (reliable := series["p_adjusted"] < LEVEL).any():
                        axes.plot(
                            layers.depths[reliable], series["mean"][reliable], "*", color=colour
                        )
        finish_panel(row[0], _caption(caption), _DEPTH, "effdim")
        if is_controlled:
            row[1].axhline(0, **GUIDE)
            finish_panel(row[1], "", _DEPTH, "Gap: real − control")
        elif any(has_gap):
            row[1].set_visible(False)
    grid[0, 0].set_ylim(bottom=0)
    return figure


def heat_maps(runs: list[Run], dim: Dimension, view: str, shown: Facets) -> Figure:
    tables = {
        x: [_by_layer(runs, members, view, x) for _, members in shown] for x in ("real", "gap")
    }
    tables = {x: each for x, each in tables.items() if not all(np.isnan(y).all() for y in each)}
    room = 0.075 * min(40, max(len(dim.labels[at]) for _, members in shown for at in members))
    title = _title(runs, shown, f"effdim, {view}")
    figure, grid = _panels(shown, len(tables), title, left=max(0, room - 0.3), right=BAR)
    for (condition, each), column in zip(tables.items(), grid.T, strict=True):
        every = np.concatenate([cells.ravel() for cells in each])
        reach = max(np.nanmax(np.abs(every)), 1)
        scale: dict[str, Any] = (
            {"cmap": "RdBu", "vmin": -reach} if condition == "gap" else {"vmin": np.nanmin(every)}
        )
        for (caption, members), cells, axes in zip(shown, each, column, strict=True):
            axes.set_visible(not np.isnan(cells).all())
            image = axes.imshow(cells, origin="lower", aspect="auto", vmax=reach, **scale)
            ticks = range(0, len(members), ceil(len(members) / MAX_LINES))
            axes.set_yticks(ticks, [plain(dim.labels[members[line]]) for line in ticks])
            finish_panel(axes, _caption(caption) if condition == "real" else "", "Layer", dim.title)
            whole_numbers(axes.xaxis)
            colour_bar(image, axes, f"effdim, {condition}")
    return figure


def curves(runs: list[Run], dim: Dimension, view: str, shown: Facets) -> Figure:
    """A line a layer. Training steps get their loss beside them."""
    logs = [sorted(x for at in each for x in runs[at].record.training_loss) for _, each in shown]
    losses = [{step: loss for step, loss in log} for log in logs]
    has_loss = dim.key == "model.step" and any(losses)
    title = _title(runs, shown, f"effdim, {view}")
    figure, grid = _panels(shown, 2 if has_loss else 1, title, right=BAR, sharey="col")
    for (caption, members), loss, row in zip(shown, losses, grid, strict=True):
        x, blocks = (
            [int(dim.labels[at]) for at in members],
            max(runs[at].layers.blocks for at in members),
        )
        depth = ScalarMappable(Normalize(0, blocks), "viridis")
        for layer, line in enumerate(_by_layer(runs, members, view, "real").T[: blocks + 1]):
            row[0].plot(x, line, ".-", color=depth.to_rgba(np.array(layer)), linewidth=1)
        if dim.key != "model.step":
            row[0].set_xscale("log", base=2)
            row[0].xaxis.set_major_formatter("{x:g}")
        finish_panel(row[0], _caption(caption), dim.title, "effdim")
        whole_numbers(colour_bar(depth, row[0], "Layer").ax.yaxis)
        if has_loss:
            row[1].plot(
                list(loss), list(loss.values()), color="0.2", marker="." if len(loss) < 50 else ""
            )
            row[1].set(xlim=row[0].get_xlim(), visible=bool(loss))
            finish_panel(row[1], "", dim.key, "Training loss")
    grid[0, 0].set_ylim(bottom=0)
    return figure


def declared(runs: list[Run], dim: Dimension, plots: dict[int, Plot], shown: Facets) -> Figure:
    """A plot that a quantity or an analysis declares. `plots` holds each run's."""
    first = next(iter(plots.values()))
    title = _title(runs, shown, first.title, thinned=True)
    shown = _thinned(shown)
    styles = {line.name: LINE_STYLES[line.style] for x in plots.values() for line in x.lines}
    keys = [(plain(name), style["linestyle"], style["marker"]) for name, style in styles.items()]
    figure, grid = _with_legend(dim, shown, keys, 1, title)
    for (_, members), (axes,) in zip(shown, grid, strict=True):
        for at in members:
            for line in plots[at].lines:
                draw_line(axes, line, dim.colours[dim.labels[at]])
    for (caption, _), (axes,) in zip(shown, grid, strict=True):
        finish_plot(axes, first, _caption(caption))
    return figure


def _by_layer(runs: list[Run], members: list[int], view: str, condition: str) -> np.ndarray:
    cells = np.full((len(members), max(runs[at].layers.numbers[-1] for at in members) + 1), np.nan)
    for line, at in enumerate(members):
        if series := runs[at].effdim(view, condition):
            cells[line, list(runs[at].layers.numbers)] = series["mean"]
    return cells


def _thinned(shown: Facets) -> Facets:
    def spread(members: list[int]) -> list[int]:
        places = np.linspace(0, len(members) - 1, min(len(members), MAX_LINES))
        return [members[round(place)] for place in places]

    return [(caption, spread(members)) for caption, members in shown]


def _title(runs: list[Run], shown: Facets, what: str, thinned: bool = False) -> str:
    """What is drawn, and the headline settings that all the drawn runs share."""
    drawn = [runs[at].values for _, members in shown for at in members]
    keys = ("model", "dataset", "control", "threshold")
    shared = [f"{key} {drawn[0][key]}" for key in keys if len({x[key] for x in drawn}) == 1]
    if thinned and any(len(members) > MAX_LINES for _, members in shown):
        shared.append(f"only {MAX_LINES} runs a panel are drawn")
    return "; ".join([what, *shared])


def _caption(text: str) -> str:
    return fill(text, 52)


def _with_legend(
    dim: Dimension, shown: Facets, keys: list[tuple[str, str, str]], columns: int, title: str
) -> tuple[Figure, np.ndarray]:
    captions = {dim.labels[at]: dim.caption(at) for _, members in shown for at in members}
    levels = [level for level in dim.levels if level in captions]
    handles = [Line2D([], [], color=dim.colours[x], label=plain(captions[x])) for x in levels]
    handles += [
        Line2D([], [], color="0.3", ls=line, marker=mark, label=x) for x, line, mark in keys
    ]
    across = max(
        1, (60 if columns == 1 else 90) // (max(len(str(x.get_label())) for x in handles) + 7)
    )
    below = LEGEND_LINE * (ceil(len(handles) / across) + 0.5)
    figure, grid = _panels(shown, columns, title, below=below, sharey="col")
    labels = [str(each.get_label()) for each in handles]
    figure.legend(handles, labels, loc="lower center", ncols=across, frameon=False)
    return figure, grid


def _panels(shown: Facets, columns: int, title: str, **options: Any) -> tuple[Figure, np.ndarray]:
    top = TITLE_LINE * max(_caption(caption).count("\n") for caption, _ in shown)
    return panels(len(shown), columns, title, top=top, **options)
