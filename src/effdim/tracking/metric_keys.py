"""A result as MLflow metrics. The text before a key's last slash is its section of charts."""

from collections.abc import Iterator

import numpy as np

from effdim.result import Result
from effdim.results.analyses import Point, analyses_of


def metric_points(result: Result) -> list[Point]:
    points = list(_profile_points(result))
    for analysis in analyses_of(result.settings):
        points += analysis.points(result)
    return [(key, float(value), int(step)) for key, value, step in points if np.isfinite(value)]


def _profile_points(result: Result) -> Iterator[Point]:
    blocks = result.layers.blocks
    for (metric, view, condition), rows in result.profile.groupby(["metric", "view", "condition"]):
        means = dict(zip(rows["layer"], rows["mean"], strict=True))
        final_norm = means.pop(blocks + 1, np.nan)
        yield from ((f"{metric}/{view}/{condition}", mean, layer) for layer, mean in means.items())
        if metric != "effdim":
            continue
        by_depth = {round(100 * layer / blocks): mean for layer, mean in means.items()}
        yield from ((f"by_depth/{view}/{condition}", mean, at) for at, mean in by_depth.items())
        summary = {
            "mean": np.mean(list(means.values())),
            "peak": max(means.values(), key=abs),  # a gap's may be negative
            "final_norm": final_norm,
        }
        yield from ((f"summary/{view}/{condition}_{name}", x, 0) for name, x in summary.items())
