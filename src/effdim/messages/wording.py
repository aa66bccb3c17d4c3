"""Numbers, lists and values as messages and labels spell them."""

import re
from collections.abc import Iterable
from itertools import groupby, islice
from typing import Any


def as_text(value: Any) -> str:
    """A setting's value as it is typed on the command line."""
    if isinstance(value, list):
        return f"[{','.join(map(as_text, value))}]"
    if value is None:
        return "null"
    if isinstance(value, bool):
        return str(value).lower()
    return str(value)


def layer_list(layers: Iterable[int]) -> str:
    """'layer 3', or 'layers 3–9, 12'."""
    ordered = sorted(layers)
    spans = []
    for _, pairs in groupby(enumerate(ordered), lambda pair: pair[1] - pair[0]):
        run = [layer for _, layer in pairs]
        spans.append(f"{run[0]}–{run[-1]}" if len(run) > 1 else str(run[0]))
    return f"layer{'s' if len(ordered) > 1 else ''} {', '.join(spans)}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(words: list[str]) -> str:
    return f"{', '.join(words[:-1])} and {words[-1]}" if len(words) > 1 else words[0]


def excerpt(text: str) -> str:
    """Quote a name or a label whole, and of a passage only its first letters.

    Messages are stored, and sent to MLflow, where the user's text must not go.
    """
    is_name = len(text.split()) <= 4 and len(text) <= (60 if text.isascii() else 16)
    return repr(text if is_name else f"{text[:8]}…")


def excerpts(texts: Iterable[str], most: int) -> str:
    """Return the first few as a list, which ends in dots if there are more."""
    quoted = list(map(excerpt, islice(texts, most + 1)))
    return ", ".join(quoted[:most]) + (", …" if quoted[most:] else "")


def slug(text: str) -> str:
    return re.sub(r"[^\w.-]+", "_", text)


def size_text(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:.3g} MB"


def natural_order(name: object) -> list[Any]:
    """A key that puts step-20 before step-100."""
    parts = re.split(r"(\d+)", str(name))
    return [int(part) if at % 2 else part for at, part in enumerate(parts)]


def flatten(tree: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested dictionaries as one, with dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        if isinstance(value, dict):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def as_sentence(words: str) -> str:
    return f"{words[0].upper()}{words[1:]}."
