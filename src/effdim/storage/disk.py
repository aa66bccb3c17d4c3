"""Asking first whether large files will fit."""

import shutil
from pathlib import Path

from effdim.errors import EffdimError
from effdim.messages.wording import size_text


def check_disk(size: int, folders: list[Path], remedy: str) -> None:
    """Each folder is to get `size` bytes. Some may share a disk, or not exist yet."""
    places = [next(x for x in (y, *y.parents) if x.exists()) for y in map(Path.absolute, folders)]
    disks = [place.stat().st_dev for place in places]
    for folder, place, disk in zip(folders, places, disks, strict=True):
        needed, free = size * disks.count(disk), shutil.disk_usage(place).free
        if needed > free:
            raise EffdimError(
                f"The run needs {size_text(needed)} on the disk of {folder}, which has "
                f"{size_text(free)} free.\n{remedy}"
            )
