"""What keeps an odd file from filling the memory."""

import re
from collections.abc import Iterator
from itertools import accumulate, chain
from pathlib import Path
from typing import IO, Any

from effdim.errors import EffdimError

MAX_RECORD = 64_000_000  # characters
PEEK_CHARACTERS = 8_000_000
MAX_DEPTH = 500  # ijson's memory grows with its square
JSON_STRING = r'"(?:[^"\\]++|\\.)*+"'
_BRACKET = re.compile(rf"{JSON_STRING}|([][{{}}])")
_HALF_A_PAIR = re.compile(r"(?<!\\)\\ud[89ab]..(?!\\ud[c-f])", re.IGNORECASE)


def lines_of(file: IO[str], path: Path) -> Iterator[str]:
    while line := file.readline(MAX_RECORD + 1):
        check_size(len(line), path)
        yield line


def check_size(characters: int, path: Path) -> None:
    if characters > MAX_RECORD:
        raise EffdimError(f"{path} has a record of over {MAX_RECORD:,} characters. Split it.")


def peek(items: Iterator[Any], count: int) -> tuple[list[Any], Iterator[Any]]:
    """The first items, fewer if they are large, and all the items."""
    head, size = [], 0
    for item in items:
        head.append(item)
        if (size := size + len(str(item))) > PEEK_CHARACTERS or len(head) == count:
            break
    return head, chain(head, items)


def check_json(part: str, depth: int, path: Path) -> int:
    """Takes a part that ends outside any string, and returns the depth after it."""
    if half := _HALF_A_PAIR.search(part):  # ijson would put a question mark in its place
        raise EffdimError(f"{path} holds half of a surrogate pair, {half[0]}. Mend or remove it.")
    steps = (1 if each in "[{" else -1 for each in _BRACKET.findall(part) if each)
    depths = list(accumulate(steps, initial=depth))
    if max(depths) > MAX_DEPTH:
        raise RecursionError
    return depths[-1]
