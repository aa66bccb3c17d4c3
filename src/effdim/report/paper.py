"""The report's figures for a paper, as PNG and PDF. They show effdim at each run's threshold."""

from collections.abc import Iterator
from pathlib import Path
from textwrap import fill

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from effdim.figures.saving import save_figure
from effdim.figures.style import GUIDE, draw_series, panels, plain, whole_numbers
from effdim.geometry.statistics import LEVEL
from effdim.report.dimensions import Dimension, facets
from effdim.report.runs import Run
from effdim.wording import slug

FACETS_A_FIGURE = 4
Facets = list[tuple[str, list[int]]]


def save_paper_figures(runs: list[Run], dims: list[Dimension], folder: Path) -> None:
    for kind in ("profiles_", "heatmap_", "functional"):  # an earlier report's would mislead
        for path in [*folder.glob(f"{kind}*.png"), *folder.glob(f"{kind}*.pdf")]:
            path.unlink()
    for name, figure in _figures(runs, dims):
        for suffix in ("png", "pdf"):
            save_figure(figure, folder / f"{name}.{suffix}")


def _figures(runs: list[Run], dims: list[Dimension]) -> Iterator[tuple[str, Figure]]:
    for view in dict.fromkeys(view for run in runs for view in run.values["views"]):
        has_view = {at for at, run in enumerate(runs) if view in run.values["views"]}
        for page, shown in _pages(dims, dims[0], has_view):
            yield f"profiles_{view}{page}", _profiles(runs, dims[0], shown, view)
        for dim in dims:
            in_series = {at for at in has_view if dim.labels[at] in dim.ordered}
            for page, shown in _pages(dims, dim, in_series, least=2):
                yield f"heatmap_{slug(dim.key)}_{view}{page}", _heat_maps(runs, dim, shown, view)
    if ablated := {at for at, run in enumerate(runs) if run.functional is not None}:
        for page, shown in _pages(dims, dims[0], ablated):
            yield f"functional{page}", _functional(runs, dims[0], shown)


def _pages(
    dims: list[Dimension], dim: Dimension, usable: set[int], least: int = 1
) -> Iterator[tuple[str, Facets]]:
    groups = [
        (name, [at for at in each if at in usable]) for name, each in facets(dims, dim).items()
    ]
    groups = [group for group in groups if len(group[1]) >= least]
    for number, start in enumerate(range(0, len(groups), FACETS_A_FIGURE), 1):
        yield f"_{number}" if number > 1 else "", groups[start : start + FACETS_A_FIGURE]


def _title(runs: list[Run], shown: Facets, what: str) -> str:
    """What is drawn, and the headline settings that all the drawn runs share."""
    drawn = [runs[at].values for _, members in shown for at in members]
    keys = ("model", "dataset", "control", "threshold")
    shared = [key for key in keys if len({values[key] for values in drawn}) == 1]
    return "; ".join([what, *(f"{key} {drawn[0][key]}" for key in shared)])


def _caption(text: str) -> str:
    return plain(fill(text, 48))


def _profiles(runs: list[Run], dim: Dimension, shown: Facets, view: str) -> Figure:
    has_gap = any(runs[at].effdim(view, "gap") for _, members in shown for at in members)
    figure, grid = panels(
        len(shown), 2 if has_gap else 1, _title(runs, shown, f"effdim, {view}"), sharex=True
    )
    for (caption, members), row in zip(shown, grid, strict=True):
        for at in members:
            run, colour = runs[at], dim.colours[dim.labels[at]]
            depth = np.array(run.layers) / run.blocks
            x, detached = np.where(depth > 1, 1.08, depth), run.layers[-1] > run.blocks
            lines = (("real", row[0], "-"), ("control", row[0], ":"), ("gap", row[-1], "-"))
            for condition, axes, dashes in lines:
                if series := run.effdim(view, condition):
                    marker = "s" if condition == "control" else "o"
                    style = {"color": colour, "linestyle": dashes, "marker": marker}
                    draw_series(axes, x, series, detached, markersize=0, **style)
                    reliable = series["p_adjusted"] < LEVEL
                    axes.plot(x[reliable], series["mean"][reliable], "*", color=colour, zorder=5)
        row[0].set_title(_caption(caption), fontsize=10)
        row[0].set(ylabel="effdim", ylim=(0, None))
        if has_gap:
            row[1].axhline(0, **GUIDE)
            row[1].set_ylabel("Gap: real − control")
    for axes in grid[-1]:
        axes.set_xlabel("Relative depth (detached: final norm)")
    keys = [("real", "-", ""), ("control", ":", ""), (f"p < {LEVEL}", "", "*")]
    _legend(figure, dim, shown, keys if has_gap else [])
    return figure


def _heat_maps(runs: list[Run], dim: Dimension, shown: Facets, view: str) -> Figure:
    has_gap = all(runs[at].effdim(view, "gap") for _, members in shown for at in members)
    figure, grid = panels(len(shown), 2 if has_gap else 1, _title(runs, shown, f"effdim, {view}"))
    for (caption, members), row in zip(shown, grid, strict=True):
        for condition, axes in zip(("real", "gap"), row, strict=False):
            cells = np.full((len(members), max(runs[at].layers[-1] for at in members) + 1), np.nan)
            for line, at in enumerate(members):
                series = runs[at].effdim(view, condition)
                assert series is not None
                cells[line, runs[at].layers] = series["mean"]
            reach = max(np.nanmax(np.abs(cells)), 1)
            scale = {"cmap": "RdBu", "vmin": -reach, "vmax": reach} if condition == "gap" else {}
            image = axes.imshow(cells, origin="lower", aspect="auto", **scale)
            axes.set_yticks(range(len(members)), [plain(dim.labels[at]) for at in members])
            axes.set(xlabel="Layer", ylabel=dim.key)
            whole_numbers(axes.xaxis)
            figure.colorbar(image, ax=axes, label=f"effdim, {condition}")
        row[0].set_title(_caption(caption), fontsize=10)
    return figure


def _functional(runs: list[Run], dim: Dimension, shown: Facets) -> Figure:
    figure, grid = panels(len(shown), 1, _title(runs, shown, "Components needed"), sharex=True)
    for (caption, members), (axes,) in zip(shown, grid, strict=True):
        for at in members:
            table, colour = runs[at].functional, dim.colours[dim.labels[at]]
            assert table is not None
            depth = table["layer"] / runs[at].blocks
            axes.plot(depth, table["functional_dim"], "D-", color=colour, markersize=4)
            axes.plot(depth, table["effdim"], "o:", color=colour, markersize=3)
        axes.set_title(_caption(caption), fontsize=10)
        axes.set(xlabel="Relative depth", ylabel="Components", ylim=(0, None))
    _legend(figure, dim, shown, [("functional", "-", "D"), ("effdim of the same basis", ":", "o")])
    return figure


def _legend(
    figure: Figure, dim: Dimension, shown: Facets, keys: list[tuple[str, str, str]]
) -> None:
    captions = {dim.labels[at]: dim.caption(at) for _, members in shown for at in members}
    entries = [
        (Line2D([], [], color=colour), plain(captions[level]))
        for level, colour in dim.colours.items()
        if level in captions
    ]
    entries += [
        (Line2D([], [], color="0.3", ls=line, marker=mark), key) for key, line, mark in keys
    ]
    columns = max(1, int(figure.get_figwidth() * 10) // (max(len(x) for _, x in entries) + 7))
    figure.set_figheight(figure.get_figheight() + 0.25 * -(-len(entries) // columns))
    handles, labels = zip(*entries, strict=True)
    figure.legend(handles, labels, loc="outside lower center", ncols=columns, frameon=False)
