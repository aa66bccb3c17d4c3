"""A result as MLflow metrics. The text before a key's last slash is its section of charts."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from effdim.findings.displays import displays_of
from effdim.runs.data import RunData
from effdim.runs.display import Point
from effdim.runs.selection import mean_shares, spread_ranks

SPECTRUM_DEPTHS = (25, 50, 75, 100)  # percent


def metric_points(result: RunData) -> list[Point]:
    points = [*_profile_points(result), *_spectrum_points(result)]
    for display in displays_of(result):
        points += display.points(result)
    return [(key, float(value), int(step)) for key, value, step in points if np.isfinite(value)]


def _profile_points(result: RunData) -> Iterator[Point]:
    blocks = result.layers.blocks
    curves: dict[tuple[str, str, str], dict[int, float]] = defaultdict(dict)
    columns = (result.profile[x].tolist() for x in ("metric", "view", "condition", "layer", "mean"))
    for metric, view, condition, layer, mean in zip(*columns, strict=True):
        curves[metric, view, condition][layer] = mean
    for (metric, view, condition), means in curves.items():
        final_norm = means.pop(blocks + 1, np.nan)
        yield from ((f"{metric}/{view}/{condition}", mean, layer) for layer, mean in means.items())
        if metric != "effdim":
            continue
        by_depth = {round(100 * layer / blocks): mean for layer, mean in means.items()}
        yield from ((f"by_depth/{view}/{condition}", mean, at) for at, mean in by_depth.items())
        summary: dict[str, Any] = {"final_norm": final_norm}
        if means:
            summary["mean"] = np.mean(list(means.values()))
            summary["peak"] = max(means.values(), key=abs)  # a gap's may be negative
        yield from ((f"summary/{view}/{condition}_{name}", x, 0) for name, x in summary.items())


def _spectrum_points(result: RunData) -> Iterator[Point]:
    """The cumulative share of variance by rank, which MLflow can then overlay between runs."""
    for view in result.settings.views:
        curves = mean_shares(result, "real", view).cumsum(1) / 100
        for depth in SPECTRUM_DEPTHS:
            distances = np.abs(result.layers.depths - depth / 100)
            if result.settings.layers and distances.min() > 0.501 / result.layers.blocks:
                continue  # the layer at that depth was not measured
            curve = curves[distances.argmin()]
            for rank in spread_ranks(len(curve)):
                yield f"spectrum/{view}/depth_{depth}", curve[rank - 1], rank
