"""A record of the files that effdim wrote into a folder, so that it harms no others."""

import json
import warnings
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from effdim.errors import EffdimError, EffdimWarning
from effdim.storage.atomic import write_json


class OwnedFiles:
    """Names are relative to the folder. `inherited` are those of a release that kept no record."""

    def __init__(self, folder: Path, kind: str, inherited: Iterable[str] = ()) -> None:
        self.folder, self._record = folder, folder / f".effdim-{kind}.json"
        try:
            recorded = [str(name) for name in json.loads(self._record.read_bytes())["files"]]
        except (OSError, ValueError, KeyError, TypeError):
            recorded = list(inherited)
        paths = map(PurePosixPath, recorded)
        self.names = {str(x) for x in paths if not x.is_absolute() and ".." not in x.parts}

    def claim(self, needed: list[str], optional: list[str]) -> list[str]:
        """Makes way for these files, and removes our others. Returns the optional ones to write."""
        if taken := [name for name in needed if self._is_anothers(name)]:
            raise EffdimError(
                f"{self.folder / taken[0]} was not written by effdim, and would be replaced. "
                "Move it, or choose another folder."
            )
        for name in filter(self._is_anothers, optional):
            message = f"{self.folder / name} was not written by effdim, so it is left as it is."
            warnings.warn(message, EffdimWarning, stacklevel=3)
        free = [name for name in optional if not self._is_anothers(name)]
        for name in self.names.difference(needed, free):
            (self.folder / name).unlink(missing_ok=True)
        self.names = {*needed, *free}
        write_json(self._record, {"files": sorted(self.names)})
        return free

    def _is_anothers(self, name: str) -> bool:
        return name not in self.names and (self.folder / name).exists()
