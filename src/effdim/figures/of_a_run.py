"""Which figures a run has, and writing them."""

import shutil
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from effdim.runs.data import RunData
from effdim.settings import Settings
from effdim.storage.atomic import atomic_path

# Each is drawn by NAME_figure in NAME.py, for the runs that have something for it to show.
FIGURES = {
    "profile": lambda settings: True,
    "gap": lambda settings: settings.control.kind != "none",
    "scree": lambda settings: True,
    "cumulative": lambda settings: True,
    "spectrum_map": lambda settings: True,
    "ablation": lambda settings: settings.ablation.kind != "none",
    "convergence": lambda settings: settings.metrics.halves,
}


def figure_files(settings: Settings) -> list[str]:
    return [f"figures/{name}.png" for name, applies in FIGURES.items() if applies(settings)]


def save_figures(run: RunData, folder: Path, files: list[str], kept: Path | None = None) -> None:
    """`kept` is a folder of the cache, which spares a repeated job the drawing."""
    for file in map(Path, files):
        if kept and _copied(kept / file.name, folder / file):
            continue
        from effdim.figures.saving import save_figure

        home = {"ablation": "analyses.projection.figure"}.get(file.stem, f"figures.{file.stem}")
        draw = getattr(import_module(f"effdim.{home}"), f"{file.stem}_figure")
        save_figure(draw(run), folder / file)
        if kept:
            _copied(folder / file, kept / file.name)


def _copied(source: Path, target: Path) -> bool:
    with suppress(OSError), atomic_path(target) as draft:
        shutil.copyfile(source, draft)
        return True
    return False
