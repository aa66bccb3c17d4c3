"""From measurements to a run's tables."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from effdim.corpus.window import Sample
from effdim.geometry.metrics import METRICS, Spectra
from effdim.geometry.statistics import summarise
from effdim.results.measurement import Measurements

SAMPLE_KEYS = ["condition", "view", "sample", "layer", "layer_name", "rows", "ceiling"]
SINK_COLUMNS = ["condition", "sample", "window", "position", "token", "norm_ratio", "layer"]


def samples_table(
    measurements: Measurements,
    conditions: dict[str, list[Sample]],
    views: list[str],
    layers: dict[int, str],
    threshold: float,
) -> pd.DataFrame:
    parts = []
    for condition, samples in conditions.items():
        distinct = [len(np.unique(np.concatenate([w.ids for w in each]))) for each in samples]
        for view in views:
            for number, measured in enumerate(measurements[condition]):
                measurement = measured[view]
                spectra = Spectra(measurement.spectrum, int(measurement.rows), threshold)
                keys = [condition, view, number, list(layers), list(layers.values())]
                keys += [spectra.rows, spectra.values.shape[-1]]
                parts.append(
                    dict(zip(SAMPLE_KEYS, keys, strict=True))
                    | {name: metric(spectra) for name, metric in METRICS.items()}
                    | {"mean_cosine": measurement.mean_cosine}
                    | ({} if measurement.twonn is None else {"twonn": measurement.twonn})
                    | {"distinct_tokens": distinct[number]}
                )
    return _stacked(parts, len(layers))


def profile_table(samples: pd.DataFrame) -> pd.DataFrame:
    layers = samples.drop_duplicates("layer")
    parts = []
    for view in samples["view"].unique():
        for metric in samples.columns[len(SAMPLE_KEYS) :]:
            for condition, summary in summarise(by_condition(samples, view, metric)).items():
                keys = {"condition": condition, "view": view}
                keys |= {"layer": layers["layer"], "layer_name": layers["layer_name"]}
                parts.append(keys | {"metric": metric} | summary)
    order = ["real", "control", "gap"]
    return _stacked(sorted(parts, key=lambda part: order.index(part["condition"])), len(layers))


def by_condition(samples: pd.DataFrame, view: str, column: str) -> dict[str, np.ndarray]:
    """A column of the samples table as (samples, layers), for each condition."""
    rows = samples[samples["view"] == view]
    layers = rows["layer"].nunique()
    return {
        str(condition): part[column].to_numpy(np.float64).reshape(-1, layers)
        for condition, part in rows.groupby("condition", sort=False)
    }


def sinks_table(measurements: Measurements, decode: Callable[[list[int]], str]) -> pd.DataFrame:
    rows = [
        # CSV readers stop at a NUL.
        (condition, number, window, position, decode([token]).replace("\0", "␀"), ratio, layer)
        for condition, samples in measurements.items()
        for number, views in enumerate(samples)
        for window, position, token, ratio, layer in next(iter(views.values())).sinks.tolist()
    ]
    return pd.DataFrame(rows, columns=SINK_COLUMNS)


def _stacked(parts: list[dict], layers: int) -> pd.DataFrame:
    """One table from parts whose values are each a scalar, or one value a layer."""
    return pd.DataFrame(
        {
            column: np.concatenate([np.broadcast_to(part[column], layers) for part in parts])
            for column in parts[0]
        }
    )
