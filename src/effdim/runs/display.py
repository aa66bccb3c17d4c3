"""How a quantity or an analysis shows itself. All of it is a function of a stored run."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from effdim.runs.data import RunData
from effdim.runs.headlines import Estimate
from effdim.runs.layers import model_layers

STYLES = ("solid", "dashed", "dotted", "dashdot")
DEPTH = "Relative depth"  # as the x of a plot, it gets an axis that names the final norm
Point: TypeAlias = tuple[str, float, int]  # an MLflow metric's key, value and step


@dataclass(frozen=True)
class Line:
    """Its colour tells the run. Its style tells what it shows, which `name` says in the legend."""

    name: str
    x: Sequence[float]
    y: Sequence[float]
    style: str = "solid"  # of STYLES, or points or crosses
    low: Sequence[float] | None = None
    high: Sequence[float] | None = None
    labels: Sequence[str] | None = None  # what each point is, for the page's hover text
    steps: Sequence[int] | None = None  # the layers, where x is their depth
    key: str | None = None  # of its curve in MLflow
    marked: Sequence[int] = ()  # the places of the points that get a ring
    p: Sequence[float] | None = None  # a point under the level gets a star
    layer: int | None = None  # by which one run's many lines are coloured

    @property
    def points(self) -> list[Point]:
        steps = self.x if self.steps is None else self.steps
        return [(self.key, y, int(x)) for x, y in zip(steps, self.y, strict=True) if self.key]


@dataclass(frozen=True)
class Guide:
    """A straight line across a plot, at one y."""

    name: str
    y: float


@dataclass(frozen=True)
class Plot:
    """The report overlays the runs' plots of the same title and view."""

    title: str
    x: str
    y: str
    lines: list[Line]
    log_x: bool = False
    log_y: bool = False
    from_zero: bool = False
    view: str | None = None  # None if it holds for every view
    file: str | None = None  # its name among the report's figures for a paper, if it is one
    guides: Sequence[Guide] = ()
    marks: str = ""  # what a ring around a point means
    ticks: Sequence[float] = ()  # of x, in place of the usual ones
    shows_labels: bool = False  # over the first line's points


def line_of(name: str, rows: pd.DataFrame, x: Any, y: str, **more: Any) -> Line:
    """Return a table's column as a line, with the interval that the table has for it."""
    low, high = ("low", "high") if y in ("mean", "score") else (f"{y}_low", f"{y}_high")
    if low in rows:
        more |= {"low": rows[low].tolist(), "high": rows[high].tolist()}
    if "p_adjusted" in rows and rows["p_adjusted"].notna().any():
        more["p"] = rows["p_adjusted"].tolist()
    return Line(name, np.asarray(x).tolist(), rows[y].tolist(), **more)


def layer_line(name: str, run: RunData, rows: pd.DataFrame, y: str, **more: Any) -> Line:
    """Return the same of a table with a row a layer, for a plot by depth."""
    layers = model_layers(run.layers.blocks, rows["layer"])
    more = {"steps": layers.numbers, "labels": layers.names} | more
    return line_of(name, rows, layers.depths, y, **more)


class Headline(NamedTuple):
    words: str
    of: Callable[[RunData], Estimate | None]


def _nothing(run: RunData) -> list:
    return []


@dataclass(frozen=True)
class Display:
    title: str = ""  # of its section in the report, if it has one
    reading: str = ""  # how to read its plots
    plots: Callable[[RunData], Iterable[Plot]] = _nothing
    figure: str | None = None  # the name of the run's PNG of those plots
    extra_points: Callable[[RunData], Iterable[Point]] = _nothing  # for MLflow, and in no plot
    first_charts: dict[str, str] = field(default_factory=dict)  # a section, by a pattern of keys
    sentences: Callable[[RunData], Iterable[str]] = _nothing  # what it found, with numbers
    # By name, with its words. The first of an analysis is what a study of its runs is about.
    headlines: dict[str, Headline] = field(default_factory=dict)
    doubts: tuple[str, ...] = ()  # the kinds of warning that undermine those sentences
    methods: Callable[[RunData], Iterable[str]] = _nothing  # how, for a paper
    method: str = ""  # the same, where it is one sentence for every run
    table: str | None = None  # the one that the terminal prints
    columns: Sequence[str] = ()  # of that table, if not all
