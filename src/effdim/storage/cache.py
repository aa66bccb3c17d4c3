"""Arrays on disk, by key. A damaged or read-only cache costs time, never results."""

import hashlib
import json
import os
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from pathlib import Path
from typing import Any, TypeAlias
from zipfile import ZipFile

import numpy as np

from effdim.storage.atomic import atomic_file
from effdim.storage.processes import locked

# Raise this with any change that alters a stored number or the layout of an entry.
METHOD_VERSION = 2

Entry: TypeAlias = Mapping[str, np.ndarray]
_PREFIX = "entry/"  # keeps an entry's arrays apart from what the cache adds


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
            with ExitStack() as opened:
                stored = np.load(opened.enter_context(path.open("rb")))
                entry: Entry = _StoredEntry(stored) if lazily else dict(_StoredEntry(stored))
                digest = hashlib.sha256(key.encode())
                for name in entry:
                    _add_to(digest, name, entry[name])
                if stored["checksum"] != digest.hexdigest():
                    return None
                if lazily:
                    weakref.finalize(entry, opened.pop_all().close)
        except Exception:  # absent, or damaged in any of the ways that zip and NumPy can report
            return None
        with suppress(OSError):
            os.utime(path)  # an entry's age is that of its last use
        return entry

    def put(self, key: str, entry: Entry) -> None:
        """An array at a time, since a lazy entry may be larger than memory."""
        if self.folder is None:
            return
        digest = hashlib.sha256(key.encode())
        try:
            with atomic_file(self._path(key, ".npz")) as file, ZipFile(file, "w") as archive:
                for name in entry:
                    array = np.asarray(entry[name])
                    _add_to(digest, name, array)
                    _write(archive, _PREFIX + name, array)
                _write(archive, "checksum", np.array(digest.hexdigest()))
                _write(archive, "model", np.array(self._model))
        except OSError as error:
            self._warn(
                f"Cannot write to the cache in {self.folder}: {error.strerror}. The results are "
                "complete, but a rerun will compute them again. Free space, or set cache.dir."
            )

    def through(self, key: str, compute: Callable[[], Entry]) -> Entry:
        """The stored entry, or else the computed one. Jobs that share a key compute it once."""
        entry = self.get(key)
        if entry is not None:
            return entry
        with self.claim(key, wait=True):
            entry = self.get(key)  # another job may have got there first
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


class _StoredEntry(Mapping[str, np.ndarray]):
    def __init__(self, stored: Any) -> None:
        self._stored = stored
        self._names = [x.removeprefix(_PREFIX) for x in stored.files if x.startswith(_PREFIX)]

    def __getitem__(self, name: str) -> np.ndarray:
        return self._stored[_PREFIX + name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def _write(archive: ZipFile, name: str, array: np.ndarray) -> None:
    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
        np.save(member, array, allow_pickle=False)


def _add_to(digest: Any, name: str, array: np.ndarray) -> None:
    digest.update(f"{name} {array.dtype} {array.shape}".encode())
    digest.update(np.ravel(array).view(np.uint8).data)
