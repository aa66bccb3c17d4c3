"""Figures, drawn from plain data. Importing this alone does not import matplotlib or pandas."""

from typing import TYPE_CHECKING

from effdim.settings import Settings

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from effdim.runs.data import RunData


def basic_figures(settings: Settings) -> list[str]:
    """The names of those that every run has."""
    gap = [] if settings.control.kind == "none" else ["gap"]
    return ["profile", *gap, "scree", "cumulative", "spectrum_map"]


def basic_figure(name: str, run: "RunData") -> "Figure":
    """matplotlib is imported only now, which a run from the cache is spared."""
    from effdim.figures import profile, spectra

    drawings = {
        "profile": profile.profile_figure,
        "gap": profile.gap_figure,
        "scree": spectra.scree_figure,
        "cumulative": spectra.cumulative_figure,
        "spectrum_map": spectra.spectrum_map_figure,
    }
    return drawings[name](run)
