"""Writing files that belong together: a folder gets all or none, and keeps the user's own."""

import errno
import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePosixPath

from effdim.errors import EffdimError, warn_caller
from effdim.storage.atomic import write_json
from effdim.storage.processes import locked, uninterrupted


@contextmanager
def replacing_folder(folder: Path, kind: str) -> Iterator[Path]:
    """Yield an empty folder, whose files replace our earlier ones in `folder` on success.

    A file that the user has added to `folder`, or has changed there, is never touched.
    """
    folder = folder.expanduser().resolve()
    record = f".effdim-{kind}.json"
    try:
        _our_files(folder, record)
        with _drafts(folder.with_name(f".{folder.name[:50]}.effdim.tmp")) as draft:
            yield draft
            names = _files_in(draft)
            write_json(draft / record, {"files": {name: _digest(draft / name) for name in names}})
            earlier = _our_files(folder, record)  # again, since writing may take minutes
            _swap(folder, earlier, draft, [record, *names])
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = "The disk is full: free some space" if is_full else "Choose another folder"
        raise EffdimError(f"Cannot write {folder}: {error.strerror or error}. {remedy}.") from None


@contextmanager
def _drafts(work: Path) -> Iterator[Path]:
    """Yield an empty folder within `work`, which no second writer can enter meanwhile."""
    with ExitStack() as cleanup:
        _make_folders(work.parent, cleanup)
        cleanup.enter_context(locked(work.with_suffix(".lock")))
        shutil.rmtree(work, ignore_errors=True)  # left by a process that was killed
        cleanup.callback(shutil.rmtree, work, ignore_errors=True)
        (work / "new").mkdir(parents=True)
        yield work / "new"


def _our_files(folder: Path, record: str) -> list[str]:
    """Those that we wrote earlier, and their record. Refuses a folder that is not ours."""
    if not folder.exists():
        return []
    if not folder.is_dir():
        raise EffdimError(f"{folder} is a file. Name a new or empty folder.")
    if not any(folder.iterdir()):
        return []
    try:
        digests = dict(json.loads((folder / record).read_bytes())["files"])
    except (OSError, ValueError, KeyError, TypeError):
        raise EffdimError(
            f"{folder} is not empty, and is not an earlier export of effdim's. "
            "Name a new or empty folder."
        ) from None
    names = [name for name in _files_in(folder) if name in digests]
    for name in names:
        if _digest(folder / name) != digests[name]:
            raise EffdimError(
                f"{folder / name} has changed since effdim wrote it, and would be lost. "
                "Move it, or choose another folder."
            )
    return [*names, record]


def _swap(folder: Path, earlier: list[str], draft: Path, new: list[str]) -> None:
    """Move the earlier files out and the new ones in, in their order. A failure undoes it all."""
    with uninterrupted(), ExitStack() as undo:
        with suppress(OSError):  # a mount such as SMB may have no modes to set
            for name in new:  # safetensors makes its files private
                shutil.copymode(draft / new[0], draft / name)
        for name in earlier:
            _move(folder / name, draft.with_name("old") / name, undo)
        for name in new:
            if os.path.lexists(folder / name):
                raise _in_the_way(folder / name)
            _move(draft / name, folder / name, undo)
        undo.pop_all()
    emptied = {parent for name in earlier for parent in Path(name).parents[:-1]}
    for parent in sorted(emptied, reverse=True):
        _remove_if_empty(folder / parent)


def _in_the_way(path: Path) -> EffdimError:
    return EffdimError(
        f"{path} was not written by effdim, and would be replaced. Move it, or choose another "
        "folder."
    )


def _move(source: Path, target: Path, undo: ExitStack) -> None:
    _make_folders(target.parent, undo)
    try:
        shutil.move(source, target)  # not a rename, since the folder may be a disk of its own
    except OSError:
        target.unlink(missing_ok=True)
        raise
    undo.callback(shutil.move, target, source)


def _make_folders(folder: Path, undo: ExitStack) -> None:
    for each in reversed([folder, *folder.parents]):
        if not each.is_dir():
            each.mkdir(exist_ok=True)
            undo.callback(_remove_if_empty, each)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _files_in(folder: Path) -> list[str]:
    return sorted(x.relative_to(folder).as_posix() for x in folder.rglob("*") if x.is_file())


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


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
        try:
            with _drafts(self._record.with_suffix(".tmp")) as draft:
                free = self._free(needed, optional)
                yield draft, free
                names = [*free, *needed]
                write_json(draft / self._record.name, {"files": sorted(names)})
                _swap(self.folder, self._present(needed[-1]), draft, [self._record.name, *names])
        except OSError as error:
            if error.filename:
                error.filename = str(error.filename).replace(f"/{self._record.stem}.tmp/new", "")
            raise

    def adding(self, optional: list[str]) -> list[str]:
        """Return those files that nothing is in the way of, which from now on count as ours."""
        with locked(self._record.with_suffix(".lock")):
            free = self._free([], optional)
            write_json(self._record, {"files": sorted({*self.names, *free})})
        return free

    def _present(self, first: str) -> list[str]:
        """Our files that are still there, and lastly their record."""
        names = [*sorted(self.names, key=lambda name: name != first), self._record.name]
        paths = {name: self.folder / name for name in names}
        return [name for name, path in paths.items() if os.path.lexists(path) and not path.is_dir()]

    def _free(self, needed: list[str], optional: list[str]) -> list[str]:
        for name in filter(self._is_anothers, needed):
            raise _in_the_way(self.folder / name)
        for name in filter(self._is_anothers, optional):
            warn_caller(f"{self.folder / name} was not written by effdim, so it is left as it is.")
        return [name for name in optional if not self._is_anothers(name)]

    def _is_anothers(self, name: str) -> bool:
        path = self.folder / name
        return path.is_dir() or (name not in self.names and os.path.lexists(path))
