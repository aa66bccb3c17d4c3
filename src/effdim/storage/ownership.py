"""A record of the files that effdim wrote into a folder, so that it harms no others."""

import json
import shutil
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from effdim.errors import EffdimError, EffdimWarning
from effdim.storage.atomic import write_json
from effdim.storage.signals import uninterrupted


class OwnedFiles:
    """Names are relative to the folder. `inherited` are those of a release that kept no record."""

    def __init__(self, folder: Path, kind: str, inherited: Iterable[str] = ()) -> None:
        self.folder = folder
        self._record = folder / f".effdim-{kind}.json"
        try:
            recorded = [str(name) for name in json.loads(self._record.read_bytes())["files"]]
        except (OSError, ValueError, KeyError, TypeError):
            recorded = list(inherited)
        paths = map(PurePosixPath, recorded)
        self.names = {str(x) for x in paths if not x.is_absolute() and ".." not in x.parts}

    @contextmanager
    def replacing(self, needed: list[str], optional: list[str]) -> Iterator[tuple[Path, list[str]]]:
        """Yields a folder for drafts, and those optional files that nothing is in the way of.

        Only when all are written do they take the place of our earlier files. The last needed
        one marks a whole set: its earlier version goes first, and it comes last.
        """
        free = self._free(needed, optional)
        draft = self._record.with_suffix(".tmp")
        shutil.rmtree(draft, ignore_errors=True)  # left by a process that was killed
        draft.mkdir(parents=True)
        try:
            yield draft, free
            names = [*free, *needed]
            write_json(draft / self._record.name, {"files": sorted(names)})
            for name in names:
                (self.folder / name).parent.mkdir(exist_ok=True)
            with uninterrupted():
                for name in [needed[-1], *self.names.difference(names)]:
                    (self.folder / name).unlink(missing_ok=True)
                for name in [self._record.name, *names]:
                    shutil.move(draft / name, self.folder / name)
            self.names = set(names)
        except OSError as error:
            if error.filename:
                error.filename = str(error.filename).replace(str(draft), str(self.folder))
            raise
        finally:
            shutil.rmtree(draft, ignore_errors=True)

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
        return path.is_dir() or (name not in self.names and path.exists())
