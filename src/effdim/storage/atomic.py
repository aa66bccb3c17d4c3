"""Writing a file so that readers see all of it or none of it, and asking first if it will fit."""

import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from effdim.errors import EffdimError
from effdim.messages.wording import size_text


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    path.parent.mkdir(parents=True, exist_ok=True)
    # Not tempfile: its files are private, and a lab shares its cache.
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        yield draft
        os.replace(draft, path)
    except OSError as error:
        if error.errno:
            error.filename = str(path)
        raise
    finally:
        with suppress(OSError):
            draft.unlink()


@contextmanager
def atomic_file(path: Path) -> Iterator[BinaryIO]:
    with atomic_path(path) as draft, draft.open("wb") as file:
        yield file


def write_text(path: Path, text: str) -> None:
    with atomic_file(path) as file:
        file.write(text.encode("utf-8", "backslashreplace"))


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False) + "\n")


def raise_any_os_error(error: Exception, path: Path | None = None) -> None:
    """Libraries that are written in Rust tell of a full disk only in their message."""
    found = re.search(r"(?:os error|Os \{ code:) (\d+)", str(error))
    if found:
        raise OSError(int(found[1]), os.strerror(int(found[1])), path) from None


def check_disk(size: int, folders: list[Path], remedy: str) -> None:
    """Each folder is to get `size` bytes. Some may share a disk, or not exist yet."""
    places = [_nearest_existing(folder.absolute()) for folder in folders]
    disks = [place.stat().st_dev for place in places]
    for folder, place, disk in zip(folders, places, disks, strict=True):
        needed = size * disks.count(disk)
        free = shutil.disk_usage(place).free
        if needed > free:
            raise EffdimError(
                f"The run needs {size_text(needed)} on the disk of {folder}, which has "
                f"{size_text(free)} free.\n{remedy}"
            )


def _nearest_existing(path: Path) -> Path:
    return next(each for each in (path, *path.parents) if each.exists())
