"""A run, as users get it."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from effdim.results.data import RunData
from effdim.results.files import DATA_FILES, RECORD_FILE, read_data, write_data
from effdim.results.labels import run_name
from effdim.storage.atomic import write_json

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Result(RunData):
    """One run. Its tables are those of the CSV files of the same names."""

    def __repr__(self) -> str:
        return f"<effdim.Result: {run_name(self.settings)}>"

    def plot(self) -> "Figure":
        """The profile of effdim across layers, real against control, a panel a view."""
        from effdim.figures.profile import profile_figure

        return profile_figure(self)

    def save(self, folder: str | PathLike[str]) -> None:
        """Write the run's files and figures, in place of any run that the folder held."""
        from effdim.figures import save_figures

        folder = Path(folder).expanduser()
        # run.json goes first and comes last, so that a folder that has one holds one whole run.
        for name in reversed(DATA_FILES):
            (folder / name).unlink(missing_ok=True)
        write_data(self, folder)
        save_figures(self, folder / "figures")
        write_json(folder / RECORD_FILE, self.info)


def load(run_folder: str | PathLike[str]) -> Result:
    """The result that a run wrote to this folder."""
    return Result(**read_data(Path(run_folder).expanduser()))
