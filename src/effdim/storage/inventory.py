"""What a cache folder holds, and removing from it while jobs run.

A file counts as effdim's only if its place, its name and (where that can show) its content say
so. No link is followed.
"""

import os
import re
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile, ZipFile

DAY = 86_400  # seconds
MEASUREMENT = "measurement"
FIGURE = "figure"
DOWNLOAD = "download"
ABANDONED = "abandoned"  # the draft of a file, which a killed job may have left
PLACES = {
    MEASUREMENT: r"measurements/(?P<start>[0-9a-f]{2})/(?P=start)[0-9a-f]{62}\.npz",
    FIGURE: r"figures/[0-9a-f]{64}/[\w.-]+\.(png|pdf)",
    DOWNLOAD: r"texts/[0-9a-f]{16}-[\w.-]+",
    ABANDONED: r"(measurements/[0-9a-f]{2}|figures/[0-9a-f]{64}|texts)/\.[0-9a-f]{32}\.tmp",
}


@dataclass(frozen=True)
class CachedFile:
    path: Path
    kind: str
    size: int
    last_used: float
    model: str = ""  # of a measurement, unless an older release wrote it


def cached_files(folder: Path) -> list[CachedFile]:
    """In the order in which to give them up: the least recently used first, and downloads last."""
    found: list[CachedFile] = []
    for path in _paths(folder):
        place = path.relative_to(folder).as_posix()
        for kind, pattern in PLACES.items():
            if re.fullmatch(pattern, place):
                with suppress(OSError):  # a job may have replaced or removed it
                    found += _described(path, kind)
    # A download may not be there to fetch again, and the rest can be computed.
    return sorted(found, key=lambda each: (each.kind == DOWNLOAD, each.last_used))


def remove(file: CachedFile) -> bool:
    """Remove the file and return True, unless a job may still be writing it.

    A job that is reading it keeps it open, and one that comes later computes it again.
    """
    if file.kind == ABANDONED and time.time() - file.last_used < DAY:
        return False
    file.path.unlink(missing_ok=True)
    # The other folders stay, since a job may be about to write into them.
    if file.kind == FIGURE:
        with suppress(OSError):
            file.path.parent.rmdir()
    return True


def _paths(folder: Path) -> Iterator[Path]:
    for part in ("measurements", "figures", "texts"):
        if not (folder / part).is_symlink():
            for parent, _, names in os.walk(folder / part):
                yield from (Path(parent, name) for name in names)


def _described(path: Path, kind: str) -> Iterator[CachedFile]:
    """Yield the file if it is effdim's."""
    status = path.lstat()
    if not stat.S_ISREG(status.st_mode) or (kind == FIGURE and not _is_drawn(path)):
        return
    # Only a measurement is touched when it is used, and only a download is not read here.
    last_used = max(status.st_mtime, status.st_atime) if kind == DOWNLOAD else status.st_mtime
    model = _model_of(path) if kind == MEASUREMENT else ""
    if model is not None:
        yield CachedFile(path, kind, status.st_size, last_used, model)


def _is_drawn(path: Path) -> bool:
    with path.open("rb") as file:
        if path.suffix == ".pdf":
            return b"/Producer (Matplotlib" in file.read()
        return b"Software\0Matplotlib" in file.read(256)


def _model_of(path: Path) -> str | None:
    """Return None if the file is no entry of the cache. Earlier releases wrote no comment."""
    with suppress(BadZipFile, NotImplementedError), ZipFile(path) as archive:
        if archive.comment.startswith(path.stem.encode()) or "checksum.npy" in archive.namelist():
            return os.fsdecode(archive.comment).split(" ", 2)[-1]
    return None
