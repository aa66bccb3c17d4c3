"""Arrays on disk, by key. A damaged or read-only cache costs time, never results."""

import hashlib
import json
import os
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import Any, TypeAlias
from zipfile import ZipFile

import numpy as np

from effdim.storage.atomic import atomic_file
from effdim.storage.processes import locked

# Raise this with any change that alters a stored number or the layout of an entry.
METHOD_VERSION = 2

Entry: TypeAlias = Mapping[str, np.ndarray]


def key_of(*parts: Any) -> str:
    return hashlib.sha256(json.dumps([METHOD_VERSION, *parts], sort_keys=True).encode()).hexdigest()


class Cache:
    """With no folder, it neither reads nor writes. `model` labels the entries for their owner."""

    def __init__(self, folder: Path | None, warn: Callable[[str], None], model: str = "") -> None:
        self.folder = folder
        self._warn = warn
        self._model = model

    def get(self, key: str, lazily: bool = False) -> Entry | None:
        """A lazy entry reads an array when it is asked for it, even if its file is removed."""
        if self.folder is None:
            return None
        path = self._path(key, ".npz")
        try:
            stored: Any = np.lib.npyio.NpzFile(path)  # type: ignore[arg-type]
            is_own = stored.zip.comment.startswith(f"{key} {len(stored)} ".encode())
            if not is_own or stored.zip.testzip():
                return None
        except Exception:  # absent, or damaged in any of the ways that zip can report
            return None
        with suppress(OSError):
            os.utime(path)  # an entry's age is that of its last use
        return stored if lazily else dict(stored)

    def put(self, key: str, entry: Entry) -> None:
        """An array at a time, since a lazy entry may be larger than memory."""
        if self.folder is None:
            return
        try:
            with atomic_file(self._path(key, ".npz")) as file, ZipFile(file, "w") as archive:
                archive.comment = os.fsencode(f"{key} {len(entry)} {self._model}")
                for name in entry:
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        np.save(member, entry[name], allow_pickle=False)
        except OSError as error:
            self._warn(
                f"Cannot write to the cache in {self.folder}: {error.strerror}. The results are "
                "complete, but a rerun will compute them again. Free space, or set cache.dir."
            )

    def through(self, key: str, compute: Callable[[], Entry]) -> Entry:
        """The stored entry, or else the computed one. Jobs that share a key compute it once."""
        with self.claim(key, wait=True):
            entry = self.get(key)
            if entry is None:
                entry = {name: np.asarray(array) for name, array in compute().items()}
                self.put(key, entry)
        return entry

    def claim(self, key: str, wait: bool) -> AbstractContextManager[bool]:
        """Whether this process may compute the key. Without locks, work may be done twice."""
        return locked(self._path(key, ".lock"), wait) if self.folder else nullcontext(True)

    def _path(self, key: str, suffix: str) -> Path:
        assert self.folder is not None
        return self.folder / "measurements" / key[:2] / f"{key}{suffix}"
