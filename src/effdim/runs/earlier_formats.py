"""Stored tables are read by key, since a spreadsheet may have sorted them or cut them short."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from effdim.runs.analyses import analyses_of
from effdim.runs.record import Record
from effdim.runs.tables import CONDITIONS, PROFILE_COLUMNS, SAMPLE_KEYS, SINK_COLUMNS

_FORMAT_1_METRICS = (
    "effdim",
    "effdim_fraction",
    "participation_ratio",
    "erank_variance",
    "erank_singular",
    "top1_share",
    "alpha",
    "total_variance",
    "mean_cosine",
)


def in_order(
    tables: dict[str, pd.DataFrame], spectra: dict[str, np.ndarray], record: Record
) -> dict[str, pd.DataFrame]:
    """The tables as they were written. Raises ValueError or KeyError if anything is missing."""
    settings, samples = record.settings, range(record.text.samples)
    conditions = CONDITIONS[:1] if settings.control.kind == "none" else CONDITIONS
    outer: dict[str, Sequence[Any]] = {"condition": conditions[:2], "view": settings.views}
    shapes = [
        spectra[f"{x}/{y}/{z}"].shape
        for x in outer["condition"]
        for y in outer["view"]
        for z in samples
    ]
    first = 0 if settings.site == "residual" else 1
    layers = range(first, first + shapes[0][0])
    twonn = ["twonn"] if settings.metrics.twonn else []
    metrics = record.metrics or [*_FORMAT_1_METRICS, *twonn, "distinct_tokens"]

    ordered = {
        "samples": _on_grid(
            "samples",
            tables["samples"][[*SAMPLE_KEYS, *metrics]],
            outer | {"sample": samples, "layer": layers},
        ),
        "profile": _on_grid(
            "profile",
            tables["profile"][PROFILE_COLUMNS],
            outer | {"condition": conditions, "metric": metrics, "layer": layers},
        ),
        "sinks": _sorted(
            tables["sinks"][SINK_COLUMNS],
            {"condition": False, "sample": True, "window": True, "position": True},
        ),
    }
    for analysis in analyses_of(settings):
        ordered |= {name: _sorted(tables[name], keys) for name, keys in analysis.tables.items()}
    for name, rows in record.table_rows.items():
        if len(ordered[name]) != rows:
            raise ValueError(f"{name}.csv has {len(ordered[name])} of its {rows} rows")
    if not record.table_rows:
        _check_format_1(ordered, record)
    return ordered


def _on_grid(name: str, table: pd.DataFrame, grid: dict[str, Sequence[Any]]) -> pd.DataFrame:
    """The table must have one row for each combination of the keys."""
    codes = [pd.Index(values).get_indexer(table[key]) for key, values in grid.items()]
    shape = [len(values) for values in grid.values()]
    if np.less(codes, 0).any():
        raise ValueError(f"{name}.csv has a row that does not belong to the run")
    places = np.ravel_multi_index(codes, shape)
    if not np.array_equal(np.sort(places), np.arange(prod(shape))):
        raise ValueError(
            f"{name}.csv has {len(set(places))} of its {prod(shape)} rows, in {len(table)} lines"
        )
    return table.iloc[np.argsort(places)].reset_index(drop=True)


def _sorted(table: pd.DataFrame, ascending: dict[str, bool]) -> pd.DataFrame:
    return table.sort_values(list(ascending), ascending=list(ascending.values()), ignore_index=True)


def _check_format_1(tables: dict[str, pd.DataFrame], record: Record) -> None:
    """It did not count its rows, but every window has a sink, and every layer an ablation."""
    windows = (
        tables["samples"]["condition"].nunique() * record.text.samples * record.settings.sample.pool
    )
    if (tables["sinks"]["position"] == 0).sum() != windows:
        raise ValueError("sinks.csv lacks rows")
    layers = len(record.settings.ablation.layers or range(record.model.blocks))
    if "functional" in tables:
        random = tables["ablation"]["subspace"] == "random"
        if len(tables["functional"]) != layers or random.sum() != layers:
            raise ValueError("ablation.csv or functional.csv lacks rows")
