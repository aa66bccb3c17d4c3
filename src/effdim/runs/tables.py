"""The tables that every run has."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from effdim.geometry.statistics import summarise
from effdim.runs.contents import Column, Table
from effdim.runs.layers import Layers

CORPUS_COUNT = "effdim_extrapolated"
CONDITIONS = ["real", "control", "gap"]
SUMMARY_COLUMNS = ["mean", "low", "high", "p_adjusted"]

CONDITION = Column(
    "condition", "Condition", "The real text, its control or their gap.", is_text=True
)
VIEW = Column("view", "View", "Which rows count, and how they are scaled.", is_text=True)
SAMPLE = Column("sample", "Sample", "The sample's number, from 0.")
LAYER = Column("layer", "Layer", "0 is the embedding, and n the output of block n.")
LAYER_NAME = Column("layer_name", "Layer", "The layer in words.", is_text=True)

# A run adds a column for each of its metrics.
SAMPLES = Table(
    "samples",
    "Each metric in each sample",
    keys=("condition", "view", "sample", "layer"),
    columns=(
        CONDITION,
        VIEW,
        SAMPLE,
        LAYER,
        LAYER_NAME,
        Column("rows", "Rows", "How many rows the sample has in the view."),
        Column("ceiling", "Ceiling", "The smaller of the width and the rows less one."),
    ),
)
# These follow the metrics. They are filled where a sample is one record.
ORIGIN = (
    Column("record", "Record", "The record's place in its source, from 0."),
    Column("label", "Label", "The record's label.", is_text=True),
)
NO_METRICS = (*SAMPLES.names, *(column.name for column in ORIGIN))
PROFILE = Table(
    "profile",
    "Each metric over the samples",
    keys=("condition", "view", "metric", "layer"),
    columns=(
        CONDITION,
        VIEW,
        LAYER,
        LAYER_NAME,
        Column("metric", "Metric", "A column of the samples.", is_text=True),
        Column("mean", "Mean", "The mean over samples."),
        Column("low", "Low", "The lower end of the mean's 95% interval."),
        Column("high", "High", "The upper end of the mean's 95% interval."),
        Column("p_adjusted", "p", "A gap's two-sided p-value, corrected across layers."),
    ),
)
SINKS = Table(
    "sinks",
    "The tokens that no_sinks leaves out",
    keys=("condition", "sample", "window", "position"),
    columns=(
        CONDITION,
        SAMPLE,
        Column("window", "Window", "The window's number in its sample."),
        Column("position", "Position", "The token's place in its window."),
        Column("token", "Token", "The token's text.", is_text=True),
        Column("norm_ratio", "Norm ratio", "Its norm over the window's median, where that peaks."),
        Column("layer", "Layer", "Where the ratio peaks."),
    ),
)
CORE_TABLES = (SAMPLES.name, PROFILE.name, SINKS.name)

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
    return [name for name in samples.columns if name not in NO_METRICS]


def metric_arrays(
    samples: pd.DataFrame, further: Sequence[str] = ()
) -> dict[tuple[str, str], dict[str, np.ndarray]]:
    """By view and metric, then by condition: the values as (samples, layers)."""
    metrics = [*metric_names(samples), *further]
    layers = samples["layer"].nunique()
    values = samples[metrics].to_numpy(np.float64)
    order = np.lexsort([samples["layer"], samples["sample"]])
    views = samples["view"].to_numpy()[order]
    conditions = samples["condition"].to_numpy()[order]
    arrays: dict[tuple[str, str], dict[str, np.ndarray]] = {}
    for view in dict.fromkeys(views):
        for condition in [each for each in CONDITIONS if each in conditions]:
            rows = values[order[(views == view) & (conditions == condition)]]
            for metric, column in zip(metrics, rows.T, strict=True):
                arrays.setdefault((view, metric), {})[condition] = column.reshape(-1, layers)
    return arrays


def profile_table(samples: pd.DataFrame, layers: Layers, most: dict[str, int]) -> pd.DataFrame:
    """`most` bounds the intervals of those metrics that are counts."""
    parts: list[Columns] = []
    names = {"layer": layers.numbers, "layer_name": layers.names}
    for (view, metric), values in metric_arrays(samples).items():
        for condition, summary in summarise(values, most.get(metric)).items():
            parts.append(
                {"condition": condition, "view": view, **names, "metric": metric, **summary}
            )
    parts.sort(key=lambda part: CONDITIONS.index(part["condition"]))
    return stacked(parts, len(layers))


def stacked(parts: list[Columns], layers: int) -> pd.DataFrame:
    def column(name: str) -> np.ndarray:
        values = np.array([part[name] for part in parts])
        if values.dtype.kind == "f":  # as it will be once it is loaded
            values = values.astype(np.float64)
        return values.repeat(layers) if values.ndim == 1 else values.ravel()

    return pd.DataFrame({name: column(name) for name in parts[0]})
