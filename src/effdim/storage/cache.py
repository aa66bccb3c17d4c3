"""Arrays on disk, by key. A damaged or read-only cache costs time, never results."""

import hashlib
import json
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from effdim.storage.atomic import atomic_file
from effdim.storage.locks import locked

# Raise this with any change that alters a stored number or the layout of an entry.
METHOD_VERSION = 2

Entry: TypeAlias = dict[str, np.ndarray]


def key_of(*parts: Any) -> str:
    return hashlib.sha256(json.dumps([METHOD_VERSION, *parts], sort_keys=True).encode()).hexdigest()


class Cache:
    """With no folder, it neither reads nor writes."""

    def __init__(self, folder: Path | None, warn: Callable[[str], None]) -> None:
        self.folder, self._warn = folder, warn

    def get(self, key: str) -> Entry | None:
        if self.folder is None:
            return None
        try:
            with self._path(key, ".npz").open("rb") as file, np.load(file) as stored:
                entry = dict(stored)
            return entry if entry.pop("checksum") == _checksum(key, entry) else None
        except Exception:  # absent, or damaged in any of the ways that zip and NumPy can report
            return None

    def put(self, key: str, entry: Entry) -> None:
        if self.folder is None:
            return
        try:
            with atomic_file(self._path(key, ".npz")) as file:
                np.savez(file, allow_pickle=False, checksum=_checksum(key, entry), **entry)
        except OSError as error:
            self._warn(
                f"Cannot write to the cache in {self.folder}: {error.strerror}. The results are "
                "complete, but a rerun will compute them again. Free space, or set cache.dir."
            )

    def claim(self, key: str, wait: bool) -> AbstractContextManager[bool]:
        """Whether this process may compute the key. Without locks, work may be done twice."""
        return locked(self._path(key, ".lock"), wait) if self.folder else nullcontext(True)

    def _path(self, key: str, suffix: str) -> Path:
        assert self.folder is not None
        return self.folder / "measurements" / key[:2] / f"{key}{suffix}"


def _checksum(key: str, entry: Entry) -> str:
    digest = hashlib.sha256(key.encode())
    for name, array in sorted(entry.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        digest.update(np.ravel(array).view(np.uint8).data)
    return digest.hexdigest()
