"""The report's figures for a paper. They show effdim at each run's own threshold."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeAlias

from matplotlib.figure import Figure

from effdim.messages.wording import slug
from effdim.report import drawing
from effdim.report.dimensions import CURVES, Dimension, facets
from effdim.report.drawing import Facets
from effdim.report.runs import Run
from effdim.runs.display import Plot

FACETS_PER_FIGURE = 4
Draw: TypeAlias = Callable[[Facets], Figure]


def paper_figures(runs: list[Run], dims: list[Dimension]) -> dict[str, Callable[[], Figure]]:
    """How to draw each, by name. Every kind's first page comes before any second one."""
    pages = [
        (number, name, partial(draw, shown[start : start + FACETS_PER_FIGURE]))
        for name, draw, shown in _kinds(runs, dims)
        for number, start in enumerate(range(0, len(shown), FACETS_PER_FIGURE), 1)
    ]
    pages.sort(key=lambda page: page[0])
    return {name if number == 1 else f"{name}_{number}": draw for number, name, draw in pages}


def _kinds(runs: list[Run], dims: list[Dimension]) -> Iterator[tuple[str, Draw, Facets]]:
    def shown(dim: Dimension, usable: set[int], least: int = 1) -> Facets:
        groups = [(x, [at for at in y if at in usable]) for x, y in facets(dims, dim).items()]
        return [group for group in groups if len(group[1]) >= least]

    views: dict[str, set[int]] = defaultdict(set)
    for at, run in enumerate(runs):
        for view in run.values["views"]:
            views[view].add(at)
    for view, having in views.items():
        yield (
            f"profiles_{view}",
            partial(drawing.profiles, runs, dims[0], view),
            shown(dims[0], having),
        )
    declared: dict[str, dict[int, Plot]] = defaultdict(dict)
    for at, run in enumerate(runs):
        for plot in (plot for section in run.sections for plot in section.plots if plot.file):
            declared["_".join(filter(None, [plot.file, plot.view]))][at] = plot
    for name, plots in declared.items():
        yield name, partial(drawing.declared, runs, dims[0], plots), shown(dims[0], set(plots))
    for dim in dims:
        in_series = {at for at, label in enumerate(dim.labels) if label in dim.ordered}
        for view, having in views.items():
            name, groups = f"{slug(dim.key)}_{view}", shown(dim, having & in_series, least=2)
            if dim.key in CURVES:
                yield f"curves_{name}", partial(drawing.curves, runs, dim, view), groups
            yield f"heatmap_{name}", partial(drawing.heat_maps, runs, dim, view), groups
