"""What a task adds to a run's folder."""

from collections.abc import Mapping

import numpy as np

from effdim.geometry.bases import Axes, Map, fit_map
from effdim.runs.contents import Arrays, Column, Table
from effdim.runs.tables import SAMPLES

_PLACE = tuple(each for each in SAMPLES.columns if each.name in ("view", "layer", "layer_name"))
_SCORE_COLUMNS = (
    *_PLACE,
    Column(
        "basis",
        "Basis",
        "How the vectors were narrowed, which is none for the whole vector.",
        is_text=True,
    ),
    Column("k", "Dimensions", "The width of the vector that was scored."),
    Column("validation", "Validation score", "The score by which the choices are made."),
    Column("score", "Test score", "The score on the test records, which decide nothing."),
    Column("low", "Low", "The lower end of its 95% interval over the test records."),
    Column("high", "High", "The upper end of that interval."),
)

SCORES = Table(
    "scores",
    "The task's score for each layer, basis and width",
    keys=("view", "layer", "basis", "k"),
    columns=_SCORE_COLUMNS,
)
CHOICES = Table(
    "choices",
    "The choices that validation makes, with their test scores",
    keys=("choice",),
    columns=(
        Column(
            "choice",
            "Choice",
            "default: the last layer, whole. best: by validation. narrowest and shallowest: of "
            "those that are within task.margin of the best, at 95%.",
            is_text=True,
        ),
        *_SCORE_COLUMNS,
        Column("gain", "Gain", "The test score less the default's, paired by record."),
        Column("gain_low", "Low", "The lower end of its 95% interval over the test records."),
        Column("gain_high", "High", "The upper end of that interval."),
    ),
)
CHOICE_NAMES = ("default", "best", "narrowest", "shallowest")
OUTCOMES = Table(
    "outcomes",
    "Each test record's outcome under each choice, whose mean is the score",
    keys=("record",),
    columns=(
        Column("record", "Record", "Its place in its source, from 0."),
        Column("unit", "Unit", "Equal for the records of one group, and for copies of a text."),
        *(
            Column(name, name.capitalize(), f"Its outcome with the {name} vector.")
            for name in CHOICE_NAMES
        ),
    ),
)
FACTS = Arrays(
    "task",
    "How many records each part has, and a few bundled texts by which an export is checked.",
)
AXES = Arrays(
    "task_axes",
    'Each map, by "view/layer/basis/part", and the vectors of those texts, by "view/layer/method".',
    is_large=True,
)


def stored_arrays(basis: str, fitted: Map, k: int) -> dict[str, np.ndarray]:
    """Return a layer's arrays for one basis, with as much as is needed up to that width."""
    parts = vars(fitted).copy()
    if fitted.projection is not None:
        parts["projection"] = fitted.projection[:, :k].astype(np.float32)
    return {f"{basis}/{name}": array for name, array in parts.items() if array is not None}


def stored_map(basis: str, arrays: Mapping[str, np.ndarray]) -> Map:
    """Return the map in a layer's arrays. Format 3 has the axes that it was made of."""
    if "components" in arrays:
        axes = Axes(arrays["mean"], arrays["components"], arrays["variances"], arrays.get("scales"))
        return fit_map(basis, axes)
    optional = (arrays.get(f"{basis}/{name}") for name in ("projection", "scales"))
    return Map(arrays[f"{basis}/mean"], *optional)
