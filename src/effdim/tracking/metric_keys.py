"""A result as MLflow metrics. The text before a key's last slash is its section of charts."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from effdim.findings.displays import displays_of
from effdim.runs.data import RunData
from effdim.runs.display import Point
from effdim.runs.layers import first_layer
from effdim.runs.selection import mean_shares, spread_ranks

SPECTRUM_DEPTHS = (25, 50, 75, 100)  # percent
# MLflow sorts its sections and capitals come first, as does no_sinks among the views.
_FIRST_SECTIONS = {
    ("effdim", "real"): "Effdim by layer",
    ("effdim_extrapolated", "real"): "Extrapolated effdim by layer",
    ("effdim", "gap"): "Gap by layer",
    ("score_by_layer", "none"): "Task score by layer",
}


def metric_points(result: RunData) -> list[Point]:
    points = [*_profile_points(result), *_spectrum_points(result)]
    for display in displays_of(result):
        points += display.points(result)
    return [(key, float(value), int(step)) for key, value, step in points if np.isfinite(value)]


def first_charts(points: list[Point]) -> list[Point]:
    """The profiles among these points once more, under names that MLflow shows first."""
    copies = []
    for key, value, step in points:
        metric, _, rest = key.partition("/")
        view, _, condition = rest.partition("/")
        section = _FIRST_SECTIONS.get((metric, condition))
        if section:  # one for each chart, because MLflow cuts a chart's own title short
            copies.append((f"{section} - {view}/{condition}", value, step))
    return copies


def _profile_points(result: RunData) -> Iterator[Point]:
    """A step is the layer's own number, also where only some layers were measured."""
    blocks = result.layers.blocks
    curves: dict[tuple[str, str, str], dict[int, float]] = defaultdict(dict)
    rows = result.profile[["metric", "view", "condition", "layer", "mean"]]
    for metric, view, condition, layer, mean in rows.itertuples(index=False):
        curves[metric, view, condition][layer] = mean
    for (metric, view, condition), means in curves.items():
        final_norm = means.pop(blocks + 1, np.nan)
        for layer, mean in means.items():
            yield f"{metric}/{view}/{condition}", mean, layer
        if metric != "effdim":
            continue
        by_depth = {round(100 * layer / blocks): mean for layer, mean in means.items()}
        for depth, mean in by_depth.items():
            yield f"by_depth/{view}/{condition}", mean, depth
        summary = f"summary/{view}/{condition}"
        yield f"{summary}_final_norm", final_norm, 0
        if means:
            yield f"{summary}_mean", float(np.mean(list(means.values()))), 0
            yield f"{summary}_peak", max(means.values(), key=abs), 0  # a gap's may be negative


def _spectrum_points(result: RunData) -> Iterator[Point]:
    """The cumulative share of variance by rank, which MLflow can then overlay between runs."""
    layers = result.layers
    every = np.array(layers.numbers)
    if result.settings.layers:
        every = np.arange(first_layer(result.settings.site), layers.blocks + 1)
    for view in result.settings.views:
        curves = mean_shares(result, "real", view).cumsum(1) / 100
        for depth in SPECTRUM_DEPTHS:
            nearest = every[np.abs(every / layers.blocks - depth / 100).argmin()]
            if nearest not in layers.numbers:
                continue  # another in its place would be overlaid on other runs' curves of it
            curve = curves[layers.numbers.index(nearest)]
            for rank in spread_ranks(len(curve)):
                yield f"spectrum/{view}/depth_{depth}", curve[rank - 1], rank
