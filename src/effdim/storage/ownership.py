"""A record of the files that effdim wrote into a folder, so that it harms no others."""

import json
import os
import shutil
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from effdim.errors import EffdimError, EffdimWarning
from effdim.storage.atomic import write_json
from effdim.storage.folders import swap_files
from effdim.storage.locks import locked
from effdim.storage.signals import uninterrupted


class OwnedFiles:
    """Names are relative to the folder. `inherited` are those of a release that kept no record."""

    def __init__(self, folder: Path, kind: str, inherited: Iterable[str] = ()) -> None:
        self.folder = folder
        self._record = folder / f".effdim-{kind}.json"
        self._inherited = list(inherited)

    @property
    def names(self) -> set[str]:
        try:
            recorded = [str(name) for name in json.loads(self._record.read_bytes())["files"]]
        except (OSError, ValueError, KeyError, TypeError):
            recorded = self._inherited
        paths = map(PurePosixPath, recorded)
        return {str(path) for path in paths if not path.is_absolute() and ".." not in path.parts}

    @contextmanager
    def replacing(self, needed: list[str], optional: list[str]) -> Iterator[tuple[Path, list[str]]]:
        """Yields a folder for drafts, and those optional files that nothing is in the way of.

        Only when all are written do they take the place of our earlier files. The last needed
        one marks a whole set: its earlier version goes first, and it comes last.
        """
        work = self._record.with_suffix(".tmp")
        draft = work / "new"
        # The lock keeps a second writer of this folder out of the drafts.
        with locked(self._record.with_suffix(".lock")):
            free = self._free(needed, optional)
            shutil.rmtree(work, ignore_errors=True)  # left by a process that was killed
            try:
                draft.mkdir(parents=True)
                yield draft, free
                names = [*free, *needed]
                write_json(draft / self._record.name, {"files": sorted(names)})
                earlier = self._present(first=needed[-1])
                with uninterrupted():
                    swap_files(
                        self.folder, earlier, draft, [self._record.name, *names], work / "old"
                    )
            except OSError as error:
                if error.filename:
                    error.filename = str(error.filename).replace(str(draft), str(self.folder))
                raise
            finally:
                shutil.rmtree(work, ignore_errors=True)

    def _present(self, first: str) -> list[str]:
        """Our files that are still there, and lastly their record."""
        names = [*sorted(self.names, key=lambda name: name != first), self._record.name]
        paths = {name: self.folder / name for name in names}
        return [name for name, path in paths.items() if os.path.lexists(path) and not path.is_dir()]

    def _free(self, needed: list[str], optional: list[str]) -> list[str]:
        for name in filter(self._is_anothers, needed):
            raise EffdimError(
                f"{self.folder / name} was not written by effdim, and would be replaced. "
                "Move it, or choose another folder."
            )
        for name in filter(self._is_anothers, optional):
            message = f"{self.folder / name} was not written by effdim, so it is left as it is."
            warnings.warn(message, EffdimWarning, stacklevel=3)
        return [name for name in optional if not self._is_anothers(name)]

    def _is_anothers(self, name: str) -> bool:
        path = self.folder / name
        return path.is_dir() or (name not in self.names and os.path.lexists(path))
