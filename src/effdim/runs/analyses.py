"""What each analysis adds to a run. Files, the terminal and MLflow go by this list."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

import pandas as pd

from effdim.runs.data import RunData
from effdim.settings import Settings

Point: TypeAlias = tuple[str, float, int]  # an MLflow metric's key, value and step


@dataclass(frozen=True)
class Analysis:
    is_on: Callable[[Settings], bool]
    tables: dict[str, dict[str, bool]]  # each one's key columns, and whether they ascend
    shown: tuple[str, str]  # the table for the terminal, and its title
    points: Callable[[RunData], Iterator[Point]]


def _ablation_points(run: RunData) -> Iterator[Point]:
    assert run.ablation is not None and run.functional is not None
    for name in ("functional_dim", "effdim"):
        for layer, value in zip(run.functional["layer"], run.functional[name], strict=True):
            yield f"ablation/{name}", value, layer
    at_threshold = pd.merge(
        run.ablation, run.functional, left_on=["layer", "k"], right_on=["layer", "effdim"]
    )
    for row in at_threshold.to_dict("records"):
        for name in ("kl", "loss_rise"):
            yield f"ablation/{name}/{row['subspace']}", row[name], row["layer"]


ANALYSES = [
    Analysis(
        is_on=lambda settings: settings.ablation.kind != "none",
        tables={
            "ablation": {"layer": True, "subspace": False, "k": True},
            "functional": {"layer": True},
        },
        shown=(
            "functional",
            "Components that the model needs, beside the effdim of the same pooled basis",
        ),
        points=_ablation_points,
    )
]


def analyses_of(settings: Settings) -> list[Analysis]:
    return [each for each in ANALYSES if each.is_on(settings)]
