"""A run's figures, a figure a file."""

from pathlib import Path

from effdim.figures.ablation import ablation_figure
from effdim.figures.cumulative import cumulative_figure
from effdim.figures.gap import gap_figure
from effdim.figures.profile import profile_figure
from effdim.figures.scree import scree_figure
from effdim.figures.spectrum_map import spectrum_map_figure
from effdim.figures.style import save_figure
from effdim.results.data import RunData

# Each returns None where the run has nothing for it to show.
FIGURES = {
    "profile": profile_figure,
    "gap": gap_figure,
    "scree": scree_figure,
    "cumulative": cumulative_figure,
    "spectrum_map": spectrum_map_figure,
    "ablation": ablation_figure,
}


def save_figures(run: RunData, folder: Path) -> None:
    for name, draw in FIGURES.items():
        path = folder / f"{name}.png"
        if figure := draw(run):
            save_figure(figure, path)
        else:
            path.unlink(missing_ok=True)
