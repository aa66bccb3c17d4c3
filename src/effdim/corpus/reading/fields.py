"""Choosing the column of a table that holds the text."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import Any

from effdim.dotted import flatten
from effdim.errors import EffdimError

PEEK = 100  # records that decide which columns hold text
_WORD = re.compile(r"[^\W\d_]{2}|[^\W\d\x00-\x7f]")
_NOT_TEXT = {"true", "false", "na", "nan", "null", "none"}


def texts_of(
    records: Iterable[Any], field: str | None, origin: object, warn: Callable[[str], None]
) -> Iterator[str]:
    """The text of each record. A record is a string, or a mapping with dotted names if nested."""
    rows = (
        flatten(record) if isinstance(record, dict) else {field or "text": record}
        for record in records
    )
    head = list(islice(rows, PEEK))
    if not head:
        return
    column = choose_column(head, field, origin, warn)
    for number, row in enumerate(chain(head, rows), 1):
        if column not in row:
            raise EffdimError(
                f"Record {number} of {origin} has no {column!r}, only {_listed(row)}. "
                "Mend or remove that record."
            )
        value = row[column]
        if value is not None and not isinstance(value, str):
            raise EffdimError(
                f"Record {number} of {origin} has a {type(value).__name__} in {column!r}, not "
                "text. Name a text column with dataset.field=, or mend that record."
            )
        yield value or ""


def choose_column(
    head: list[dict[str, Any]], field: str | None, origin: object, warn: Callable[[str], None]
) -> str:
    columns = list(dict.fromkeys(name for row in head for name in row))
    if field is not None and field in columns:
        return field
    named = [name for name in columns if is_named(name, field)]
    if len(named) == 1:
        return named[0]
    if field is not None:
        raise EffdimError(f"{origin} has no column {field!r}. Its columns: {_listed(columns)}.")
    textual = named or [name for name in columns if any(_is_text(row.get(name)) for row in head)]
    if len(textual) != 1:
        raise EffdimError(
            f"Cannot tell which column of {origin} holds the text: {_listed(columns)}.\n"
            "Name it with dataset.field=."
        )
    warn(f"Reading the column {textual[0]!r} of {origin}, the only one with text under its header.")
    return textual[0]


def is_named(name: str, field: str | None) -> bool:
    return name.strip().casefold() == (field or "text").strip().casefold()


def _is_text(value: Any) -> bool:
    # Nested text counts, or a chat's ids would pass for its only text.
    if isinstance(value, list | dict):
        return any(map(_is_text, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str) and value.lower() not in _NOT_TEXT and bool(_WORD.search(value))


def _listed(columns: Iterable[str]) -> str:
    names = [repr(name[:40]) for name in columns]
    return ", ".join(names[:40]) + (", …" if len(names) > 40 else "")
