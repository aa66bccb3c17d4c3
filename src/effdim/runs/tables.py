"""A run's tables."""

from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from effdim.geometry.metrics import COUNTS, METRICS
from effdim.geometry.statistics import summarise
from effdim.runs.layers import Layers

SAMPLE_KEYS = ["condition", "view", "sample", "layer", "layer_name", "rows", "ceiling"]
SUMMARY_COLUMNS = ["mean", "low", "high", "p_adjusted"]
PROFILE_COLUMNS = ["condition", "view", "layer", "layer_name", "metric", *SUMMARY_COLUMNS]
SINK_COLUMNS = ["condition", "sample", "window", "position", "token", "norm_ratio", "layer"]
TAKEN_NAMES = {*SAMPLE_KEYS, *METRICS, *COUNTS, "mean_cosine", "twonn", "distinct_tokens"}
TAKEN_NAMES |= {"participation_ratio_unbiased", "summary", "by_depth", "spectrum", "ablation"}
CONDITIONS = ["real", "control", "gap"]

# Each value is a scalar, or has one entry a layer.
Columns: TypeAlias = dict[str, Any]


def samples_table(columns: dict[tuple[str, str, int], Columns], layers: Layers) -> pd.DataFrame:
    """`columns` is by condition, view and sample."""
    parts = [
        {"condition": condition, "view": view, "sample": sample}
        | {"layer": layers.numbers, "layer_name": layers.names}
        | values
        for (condition, view, sample), values in columns.items()
    ]
    return stacked(parts, len(layers))


def metric_names(samples: pd.DataFrame) -> list[str]:
    return [name for name in samples.columns if name not in SAMPLE_KEYS]


def metric_arrays(samples: pd.DataFrame) -> dict[tuple[str, str], dict[str, np.ndarray]]:
    """By view and metric, then by condition: the values as (samples, layers)."""
    metrics, layers = metric_names(samples), samples["layer"].nunique()
    values = samples[metrics].to_numpy(np.float64)
    order = np.lexsort([samples["layer"], samples["sample"]])
    views, conditions = (samples[key].to_numpy()[order] for key in ("view", "condition"))
    arrays: dict[tuple[str, str], dict[str, np.ndarray]] = {}
    for view in dict.fromkeys(views):
        for condition in [each for each in CONDITIONS if each in conditions]:
            rows = values[order[(views == view) & (conditions == condition)]]
            for metric, column in zip(metrics, rows.T, strict=True):
                arrays.setdefault((view, metric), {})[condition] = column.reshape(-1, layers)
    return arrays


def profile_table(samples: pd.DataFrame, layers: Layers, width: int) -> pd.DataFrame:
    parts: list[Columns] = [
        {"condition": condition, "view": view, "layer": layers.numbers, "layer_name": layers.names}
        | {"metric": metric}
        | summary
        for (view, metric), values in metric_arrays(samples).items()
        for condition, summary in summarise(values, width if metric in COUNTS else None).items()
    ]
    parts.sort(key=lambda part: CONDITIONS.index(part["condition"]))
    return stacked(parts, len(layers))


def stacked(parts: list[Columns], layers: int) -> pd.DataFrame:
    def column(name: str) -> np.ndarray:
        values = np.array([part[name] for part in parts])
        return values.repeat(layers) if values.ndim == 1 else values.ravel()

    return pd.DataFrame({name: column(name) for name in parts[0]})
