"""Show the cache's size by model and age, or remove from it.

It is safe beside running jobs, and touches only files that effdim wrote.
"""

import argparse
import math
import re
import time
from collections import Counter, defaultdict
from pathlib import Path

from effdim.console.terminal import print_table, say
from effdim.errors import EffdimError
from effdim.messages.wording import counted, size_text
from effdim.settings import CacheSettings
from effdim.storage import inventory
from effdim.storage.inventory import DAY, CachedFile, cached_files

_SECONDS = {"h": 3600, "d": DAY, "w": 7 * DAY}
_BYTES = {"b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "tb": 10**12}
_AGES = {"< 1 day": DAY, "1–7 days": 7 * DAY, "7–30 days": 30 * DAY, "older": math.inf}
_ROWS = {
    inventory.MEASUREMENT: "(model not recorded)",
    inventory.FIGURE: "(figures)",
    inventory.DOWNLOAD: "(downloaded texts)",
    inventory.ABANDONED: "(unfinished files)",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=("show", "remove"), default="show")
    parser.add_argument("--dir", default=CacheSettings().dir, help="default: %(default)s")
    parser.add_argument("--model", help="only this model's measurements")
    parser.add_argument("--older-than", metavar="AGE", help="only what lay unused for 12h, 30d, 8w")
    parser.add_argument(
        "--down-to", metavar="SIZE", help="the least recently used, until 500MB or 20GB is left"
    )
    parser.add_argument("--all", action="store_true", help="everything")


def run(options: argparse.Namespace) -> int:
    is_narrowed = any(x is not None for x in (options.model, options.older_than, options.down_to))
    if options.all and is_narrowed:
        raise EffdimError("--all takes everything. Drop it, or drop the other choices.")
    if options.action == "remove" and not (is_narrowed or options.all):
        raise EffdimError("Say what to remove, with --older-than, --model, --down-to or --all.")
    folder = Path(options.dir).expanduser().absolute()
    files = cached_files(folder)
    chosen = _chosen(files, options)
    if not files:
        say(f"{folder} holds nothing that effdim cached. Name another cache with --dir.")
        return 0
    if options.action == "remove":
        return _remove(chosen, files, folder)
    say(f"{folder}: {_amount(files)}")
    if is_narrowed:
        say(f"With these options, `effdim cache remove` takes {_amount(chosen)}.")
    if chosen:
        _show_table(chosen)
    return 0


def _chosen(files: list[CachedFile], options: argparse.Namespace) -> list[CachedFile]:
    chosen = files
    if options.model is not None and files:
        model = _named_model(options.model, files)
        chosen = [each for each in chosen if each.model == model]
    if options.older_than is not None:
        before = time.time() - _parsed("--older-than", options.older_than, _SECONDS, "30d")
        chosen = [each for each in chosen if each.last_used < before]
    if options.down_to is None:
        return chosen
    excess = _size(files) - _parsed("--down-to", options.down_to, _BYTES, "20GB")
    needed = []
    for file in chosen:
        if excess <= 0:
            break
        needed.append(file)
        excess -= file.size
    return needed


def _parsed(option: str, text: str, units: dict[str, int], example: str) -> float:
    found = re.fullmatch(r"(\d+\.?\d*) ?([a-z]+)", text.lower())
    if not found or found[2] not in units:
        raise EffdimError(
            f"{option} needs a number and one of the units {', '.join(units)}, "
            f"such as {example}; got {text!r}."
        )
    return float(found[1]) * units[found[2]]


def _named_model(name: str, files: list[CachedFile]) -> str:
    """The model with this id, or else the only one whose id ends in this name."""
    models = sorted({each.model for each in files if each.model})
    if name in models:
        return name
    matches = [model for model in models if model.rstrip("/").endswith(f"/{name}")]
    if len(matches) != 1:
        held = f"Name one of: {', '.join(matches or models)}." if models else "Use --older-than."
        raise EffdimError(f"The cache has {len(matches) or 'no'} models called {name!r}.\n{held}")
    return matches[0]


def _remove(chosen: list[CachedFile], files: list[CachedFile], folder: Path) -> int:
    removed = set()
    refusals = []
    for file in chosen:
        try:
            if inventory.remove(file):
                removed.add(file)
        except OSError as error:  # in a shared cache, it may be someone else's
            refusals.append(f"{file.path}: {error.strerror}")
    left = [each for each in files if each not in removed]
    say(f"Removed {_amount(list(removed))}. {folder} now holds {_amount(left)}.")
    kept = len(chosen) - len(removed) - len(refusals)
    if kept:
        say(f"Kept {counted(kept, 'file')} that jobs are writing, or left unfinished within a day.")
    if refusals:
        say(f"Could not remove {counted(len(refusals), 'file')}, such as {refusals[0]}.", "error")
    return 1 if refusals else 0


def _show_table(files: list[CachedFile]) -> None:
    sizes: dict[str, Counter[str]] = defaultdict(Counter)
    for file in files:
        age = next(name for name, limit in _AGES.items() if time.time() - file.last_used < limit)
        sizes[file.model or _ROWS[file.kind]].update({age: file.size, "total": file.size})
    names = sorted(sizes, key=lambda name: -sizes[name]["total"])
    cells = {
        x: [size_text(sizes[name][x]) if sizes[name][x] else "-" for name in names]
        for x in (*_AGES, "total")
    }
    print_table({"last used": names} | cells)


def _size(files: list[CachedFile]) -> int:
    return sum(each.size for each in files)


def _amount(files: list[CachedFile]) -> str:
    return f"{size_text(_size(files))} in {counted(len(files), 'file')}"
