"""What a source holds: texts, token ids or conversations, and their labels."""

from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

from effdim.corpus.chats import Chat, turns_of
from effdim.errors import EffdimError

# In chunks, since one plain file may be larger than memory.
Text: TypeAlias = Iterable[str]


@dataclass(frozen=True)
class TokenIds:
    ids: list[int]


Record: TypeAlias = Text | TokenIds | Chat


@dataclass(frozen=True)
class Labelled:
    record: Record
    label: str | None  # None if its cell is blank


Entry: TypeAlias = Record | Labelled
Source: TypeAlias = Callable[[], Generator[Entry, None, None]]  # each call reads from the top


def record_of(value: Any) -> Record | None:
    """None if the value is none of the three. A missing value is a blank text."""
    if isinstance(value, str):
        return [value]
    if value is None or value == [] or (isinstance(value, float) and value != value):
        return [""]
    if not isinstance(value, list):
        return None
    if all(type(each) is int for each in value):
        return TokenIds(value)
    turns = turns_of(value)
    return Chat(turns) if turns else None


def label_of(value: Any) -> str | None:
    """A cell as text, so that `007` is not `7`. None if it is blank."""
    if isinstance(value, list | tuple | dict | set | bytes):
        raise EffdimError(f"A label is one word or number, not a {type(value).__name__}.")
    if value is None or (isinstance(value, float) and value != value):
        return None
    if isinstance(value, bool):
        return str(value).lower()
    return str(value).strip() or None
