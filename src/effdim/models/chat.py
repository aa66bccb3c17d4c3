"""A conversation through its tokenizer's chat template, and which tokens belong to which turn."""

from typing import Any

import numpy as np

from effdim.corpus.tokens import common_start
from effdim.errors import EffdimError, first_line

_STAND_IN = "\ue000"  # from the private use area, so that no turn starts or ends like it


def templated(
    tokenizer: Any, special: frozenset[int], name: str, turns: list[dict[str, Any]]
) -> tuple[list[int], np.ndarray]:
    """The ids of `apply_chat_template`, and each one's turn, or -1 for the template's own."""
    if not getattr(tokenizer, "chat_template", None) or not tokenizer.is_fast:
        raise EffdimError(
            f"The text is chat data, and {name} has no chat template in a fast tokenizer.\nName "
            "its tuned model's with model.tokenizer=, or flatten the turns into a column of text."
        )
    text = _rendered(tokenizer, turns)
    encoded = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
    ids, (starts, ends) = encoded["input_ids"], np.reshape(encoded["offset_mapping"], (-1, 2)).T
    owners = np.full(len(ids), -1)
    for number, turn in enumerate(turns):
        if not turn["content"]:
            continue
        # Templates trim and rewrite content, so a turn is whatever changes when it is replaced.
        replaced = [*turns[:number], turn | {"content": _STAND_IN}, *turns[number + 1 :]]
        other = _rendered(tokenizer, replaced)
        start = common_start(text, other)
        end = len(text) - common_start(text[start:][::-1], other[start:][::-1])
        if start < end:
            owners[(starts < end) & (np.maximum(ends, starts + 1) > start)] = number
    owners[[each in special for each in ids]] = -1
    return list(ids), owners


def template_marks(tokenizer: Any, special: frozenset[int]) -> tuple[str, ...]:
    """The special tokens that show text to have been through the template already."""
    template = str(getattr(tokenizer, "chat_template", None) or "")
    marks = tokenizer.convert_ids_to_tokens(sorted(special)) if template else []
    return tuple(mark for mark in marks if mark and mark in template)


def _rendered(tokenizer: Any, turns: list[dict[str, Any]]) -> str:
    try:
        return str(tokenizer.apply_chat_template(turns, tokenize=False))
    except Exception as error:  # a template can raise anything
        raise EffdimError(
            f"The chat template refuses the conversation that starts {turns[0]['content'][:40]!r}: "
            f"{first_line(error)}\nMend or remove it."
        ) from None
