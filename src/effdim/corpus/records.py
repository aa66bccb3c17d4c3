"""What a source holds: texts, token ids or conversations."""

from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

# In chunks, since one plain file may be larger than memory.
Text: TypeAlias = Iterable[str]
_SHAREGPT_ROLES = {"human": "user", "gpt": "assistant"}


@dataclass(frozen=True)
class TokenIds:
    ids: list[int]


@dataclass(frozen=True)
class Chat:
    turns: list[dict[str, Any]]  # each with its role and content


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
    turns = [_turn(each) for each in value]
    return Chat(turns) if all(turns) else None


def _turn(turn: Any) -> dict[str, Any]:
    if not isinstance(turn, dict):
        return {}
    if "from" in turn and "value" in turn:
        turn = {"role": _SHAREGPT_ROLES.get(turn["from"], turn["from"]), "content": turn["value"]}
    content = turn.get("content") or ""
    if isinstance(content, list) and all(isinstance(x, dict) and x.get("text") for x in content):
        content = "".join(part["text"] for part in content)
    if not isinstance(content, str) or not isinstance(turn.get("role"), str):
        return {}
    # Parquet gives every turn all the keys, and templates test for their presence.
    return {key: each for key, each in turn.items() if each is not None} | {"content": content}
