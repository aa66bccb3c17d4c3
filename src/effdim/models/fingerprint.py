"""What makes a model the same model: the content of its weights and config, never its name."""

import hashlib
import json
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

import torch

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
        listing = [
            *zip((path.name for path, *_ in files), pool.map(_file_hash, files), strict=True)
        ]
    return "sha256:" + hashlib.sha256(json.dumps(listing).encode()).hexdigest()


def folder_version(folder: Path) -> frozenset[FileVersion]:
    """Changes whenever any file in the folder does, without reading one."""
    return frozenset(_version(path) for path in folder.iterdir() if path.is_file())


def module_fingerprint(module: Any, config: Any) -> str | None:
    """None where weights and config do not determine the states, so that nothing is cached."""
    tensors = [*module.named_parameters(), *module.named_buffers()]
    if _is_modified(module) or any(tensor.is_meta for _, tensor in tensors):
        return None
    digest = hashlib.sha256(config.to_json_string().encode())
    digest.update(repr(module).encode())  # a swapped layer may have no weights
    for name, tensor in tensors:
        digest.update(f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode())
        digest.update(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy())
    return "sha256:" + digest.hexdigest()


def _is_modified(module: torch.nn.Module) -> bool:
    """Whether hooks, methods or adapters from outside transformers act on the states."""
    for part in module.modules():
        extras = [*part._forward_hooks.values(), *part._forward_pre_hooks.values()]
        extras += [part.forward] if "forward" in vars(part) else []
        if any(not getattr(each, "__module__", "").startswith("transformers.") for each in extras):
            return True
    # Code of the caller's own can change, and adapters be switched, with no change to any weight.
    is_stock = (
        type(x).__module__.startswith(("torch.", "transformers.")) for x in module.modules()
    )
    return hasattr(module, "peft_config") or not all(is_stock)


def _version(path: Path) -> FileVersion:
    status = path.stat()
    # The change time cannot be set back, unlike the modification time.
    return path.absolute(), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@cache
def _file_hash(version: FileVersion) -> str:
    with version[0].open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
