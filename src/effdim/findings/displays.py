"""How the parts of a stored run show themselves, and saving it with its figures."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from effdim.analyses import ANALYSES
from effdim.figures import basic_figure, basic_figures
from effdim.measuring.quantities import QUANTITIES, known_columns
from effdim.runs.contents import Column
from effdim.runs.data import RunData
from effdim.runs.display import Display
from effdim.runs.files import save_run
from effdim.storage.atomic import atomic_path
from effdim.storage.cache import key_of
from effdim.storage.version import __version__

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def displays_of(run: RunData) -> list[Display]:
    """Of those quantities and analyses that made the run, and that this program knows."""
    known = {name: each.display for name, each in QUANTITIES.items()}
    known |= {name: each.display for name, each in ANALYSES.items()}
    return [known[name] for name in run.contents.made_by if name in known]


def metrics_of(run: RunData) -> dict[str, Column]:
    """With today's words for those of a format that stored none."""
    known = known_columns()
    return {name: x if x.meaning else known.get(name, x) for name, x in run.metrics.items()}


def figures_of(run: RunData) -> "dict[str, Callable[[RunData], Figure]]":
    figures: dict = {name: partial(basic_figure, name) for name in basic_figures(run.settings)}
    for display in displays_of(run):
        figures |= display.figures
    return figures


def save_with_figures(run: RunData, folder: Path, cache: Path | None = None) -> None:
    """The cache spares a repeated job the drawing."""

    def write(draw: "Callable[[RunData], Figure]", path: Path) -> None:
        write_figure(partial(draw, run), path, cache, run.identity)

    writers = {f"figures/{name}.png": partial(write, x) for name, x in figures_of(run).items()}
    save_run(run, folder, writers)


def write_figure(draw: "Callable[[], Figure]", path: Path, cache: Path | None, key: str) -> None:
    """Copied from the cache if it is there. `key` stands for all that the figure shows."""
    kept = cache / "figures" / key_of(__version__, key) / path.name if cache else None
    if kept and _copied(kept, path):
        return
    from effdim.figures.saving import save_figure

    save_figure(draw(), path)
    if kept:
        _copied(path, kept)


def _copied(source: Path, target: Path) -> bool:
    with suppress(OSError), atomic_path(target) as draft:
        shutil.copyfile(source, draft)
        return True
    return False
