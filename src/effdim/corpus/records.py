"""What a source holds: texts, token ids or conversations."""

from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

from effdim.corpus.chats import Chat, turns_of

# In chunks, since one plain file may be larger than memory.
Text: TypeAlias = Iterable[str]


@dataclass(frozen=True)
class TokenIds:
    ids: list[int]


Record: TypeAlias = Text | TokenIds | Chat
Source: TypeAlias = Callable[[], Generator[Record, None, None]]  # each call reads from the top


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
