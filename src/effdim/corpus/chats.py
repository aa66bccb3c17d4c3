"""A conversation, from the columns and turns in which TRL and ShareGPT keep it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from effdim.errors import EffdimError

Turn: TypeAlias = dict[str, Any]
ANSWER_COLUMNS = ("completion", "chosen", "rejected")
TURN_COLUMNS = ("messages", "conversations", *ANSWER_COLUMNS, "prompt")  # the first found is read
CHAT_COLUMNS = (*TURN_COLUMNS, "system", "tools", "chat_template_kwargs")
_SHAREGPT_ROLES = {
    "human": "user",
    **dict.fromkeys(["gpt", "chatgpt", "bing", "bard", "function_call"], "assistant"),
    **dict.fromkeys(["observation", "function_response"], "tool"),
}
_FREE_FORM = ("arguments", "parameters")  # where a null is a value, not a key that is absent


@dataclass(frozen=True)
class Chat:
    turns: list[Turn]
    options: dict[str, Any] = field(default_factory=dict)  # for `apply_chat_template`


def check_turns(turns: list[Turn]) -> None:
    """That every turn holds text, in a form that templates know."""
    for number, turn in enumerate(turns, 1):
        content = turn.get("content", "")
        calls = turn.get("tool_calls") or []
        if isinstance(content, list):
            fault = next(filter(None, map(_fault_in_part, content)), None)
        else:
            fault = None if isinstance(content, str) else f"a {type(content).__name__} as content"
        if not (isinstance(calls, list) and all(map(_is_call, calls))):
            fault = "tool_calls that are not a list of functions with names"
        if fault:
            raise EffdimError(
                f"Turn {number} ({turn['role']}) has {fault}, which cannot be measured as text. "
                "Mend or remove it."
            )


def _fault_in_part(part: Any) -> str | None:
    kind = part.get("type") if isinstance(part, dict) else type(part).__name__
    is_text = kind in ("text", "thinking") and isinstance(part.get(kind), str)
    return None if is_text else f"a part of type {kind!r}"


def _is_call(call: Any) -> bool:
    function = call.get("function", call) if isinstance(call, dict) else None
    return isinstance(function, dict) and bool(str(function.get("name", "")).strip())


def turns_of(value: Any) -> list[Turn] | None:
    """None if the value is not a list of turns."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if not isinstance(value, list) or not all(isinstance(each, Mapping) for each in value):
        return None
    turns = [_in_chatml(turn) for turn in _cleaned(value)]
    return turns if turns and all(isinstance(turn.get("role"), str) for turn in turns) else None


def chat_column(rows: Sequence[Mapping[str, Any]]) -> str | None:
    """The column in which these rows' conversations end, if they hold any."""
    for name in TURN_COLUMNS:
        if any(turns_of(row.get(name)) for row in rows):
            # A prompt of turns with an answer in plain text is no form that a trainer takes.
            has_answer = any(isinstance(row.get(x), str) for row in rows for x in ANSWER_COLUMNS)
            return None if name == "prompt" and has_answer else name
    return None


def chat_in(row: Mapping[str, Any], column: str, turns: list[Turn]) -> Chat:
    """The `turns` of a row's column, with all that its other columns add."""
    if column in ANSWER_COLUMNS:
        turns = (turns_of(row.get("prompt")) or []) + turns
    system = row.get("system")
    if isinstance(system, str) and system and turns[0]["role"] != "system":
        turns = [{"role": "system", "content": system}, *turns]

    options: dict[str, Any] = {}
    tools = _parsed(row, "tools", list)
    if tools:
        options["tools"] = tools
    if column == "prompt":
        is_begun = turns[-1]["role"] == "assistant"
        options["continue_final_message" if is_begun else "add_generation_prompt"] = True
    return Chat(turns, options | _parsed(row, "chat_template_kwargs", dict))


def _in_chatml(turn: Turn) -> Turn:
    if isinstance(turn.get("from"), str):
        speaker = turn.pop("from")
        turn["role"] = _SHAREGPT_ROLES.get(speaker, speaker)
    if "value" in turn:
        turn["content"] = turn.pop("value")
    if isinstance(turn.get("content"), list):
        for part in turn["content"]:
            if isinstance(part, dict) and "text" in part:
                part.setdefault("type", "text")
    return turn


def _parsed(row: Mapping[str, Any], column: str, kind: type) -> Any:
    """A list or a mapping, which a table may also hold as JSON text."""
    value = _cleaned(row.get(column))
    if _is_null(value) or value == "":
        return kind()
    try:
        value = json.loads(value) if isinstance(value, str) else value
    except json.JSONDecodeError as error:
        raise EffdimError(f"The column {column!r} is not valid JSON: {error.msg}.") from None
    if not isinstance(value, kind | None):
        found = type(value).__name__
        raise EffdimError(f"The column {column!r} holds a {found}, not a {kind.__name__}.")
    return value or kind()


def _cleaned(value: Any, keeps_nulls: bool = False) -> Any:
    """A plain copy. Tables fill absent keys with nulls, and templates test for a key's presence."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list):
        return [_cleaned(each, keeps_nulls) for each in value]
    if not isinstance(value, Mapping):
        return value
    return {
        key: _cleaned(each, keeps_nulls or key in _FREE_FORM)
        for key, each in value.items()
        if keeps_nulls or not _is_null(each)
    }


def _is_null(value: Any) -> bool:
    return value is None or (isinstance(value, float) and value != value)
