"""The figures that every run has. Each is drawn by NAME_figure in NAME.py."""

from importlib import import_module
from typing import TYPE_CHECKING

from effdim.runs.data import RunData
from effdim.settings import Settings

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def basic_figures(settings: Settings) -> list[str]:
    gap = [] if settings.control.kind == "none" else ["gap"]
    return ["profile", *gap, "scree", "cumulative", "spectrum_map"]


def basic_figure(name: str, run: RunData) -> "Figure":
    """matplotlib is imported only now, which a run from the cache is spared."""
    return getattr(import_module(f"effdim.figures.{name}"), f"{name}_figure")(run)
