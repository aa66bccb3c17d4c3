"""What makes a saved model the same model: the content of its files, never its name."""

import hashlib
import json
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import TypeAlias

from effdim.models.location import Location

FileVersion: TypeAlias = tuple[Path, int, int, int, int]
_MODEL_FILES = (
    "config.json",
    "adapter_config.json",
    "*.safetensors",
    "*.bin",
    "*.index.json",
    "*.py",
)


def model_files(location: Location) -> list[FileVersion]:
    """Changes whenever a folder's model does. A commit on the hub never changes."""
    patterns = () if location.commit else _MODEL_FILES
    return sorted({_version(x) for each in patterns for x in Path(location.name).glob(each)})


def location_fingerprint(location: Location, files: list[FileVersion]) -> str:
    if location.commit:
        return f"{location.name}@{location.commit}"
    with ThreadPoolExecutor(4) as pool:
        hashes = list(pool.map(_file_hash, files))
    listing = list(zip((path.name for path, *_ in files), hashes, strict=True))
    return "sha256:" + hashlib.sha256(json.dumps(listing).encode()).hexdigest()


def folder_version(folder: Path) -> frozenset[FileVersion]:
    """Changes whenever any file in the folder does, without reading one."""
    return frozenset(_version(path) for path in folder.iterdir() if path.is_file())


def _version(path: Path) -> FileVersion:
    status = path.stat()
    # The change time cannot be set back, unlike the modification time.
    return path.absolute(), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@cache
def _file_hash(version: FileVersion) -> str:
    with version[0].open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
