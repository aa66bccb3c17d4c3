"""How a quantity or an analysis shows itself. All of it is a function of a stored run."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, TypeAlias

from effdim.runs.data import RunData

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DEPTH = "Relative depth"  # as the x of a plot, it gets an axis that names the final norm
Point: TypeAlias = tuple[str, float, int]  # an MLflow metric's key, value and step


@dataclass(frozen=True)
class Line:
    """Its colour tells the run. Its style tells what it shows, which `name` says in the legend."""

    name: str
    x: Sequence[float]
    y: Sequence[float]
    style: Literal["solid", "dotted", "dashed", "dashdot", "points", "crosses"] = "solid"
    low: Sequence[float] | None = None
    high: Sequence[float] | None = None
    labels: Sequence[str] | None = None  # what each point is, for the page's hover text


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


def _nothing(run: RunData) -> list:
    return []


@dataclass(frozen=True)
class Display:
    title: str = ""  # of its section in the report
    reading: str = ""  # how to read its plots
    plots: Callable[[RunData], Iterable[Plot]] = _nothing
    figures: "dict[str, Callable[[RunData], Figure]]" = field(default_factory=dict)  # of one run
    points: Callable[[RunData], Iterable[Point]] = _nothing
    sentences: Callable[[RunData], Iterable[str]] = _nothing  # what it found, with numbers
    doubts: tuple[str, ...] = ()  # the kinds of warning that undermine those sentences
    methods: Callable[[RunData], Iterable[str]] = _nothing  # how, for a paper
    table: str | None = None  # the one that the terminal prints
