"""Choosing the columns of a table: the text, token ids or conversation, and the label."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress
from typing import Any

from effdim.corpus.chats import chat_column, chat_in
from effdim.corpus.reading.decoding import peek
from effdim.corpus.records import Chat, Item, Labelled, TokenIds, label_of, record_of
from effdim.errors import EffdimError
from effdim.messages import Warn
from effdim.messages.wording import excerpt, excerpts, flatten

PEEK_RECORDS = 100
COLUMNS_SHOWN = 40
_WORD = re.compile(r"[^\W\d_]{2}|[^\W\d\x00-\x7f]")
_PROSE = re.compile(r"\s|[^\x00-\x7f]")
_PRINTED_LIST = re.compile(r"\[[\d\s,]*\]")
_NOT_TEXT = {"true", "false", "na", "nan", "null", "none"}


def cells_of(
    rows: Iterable[Any], names: Sequence[str], origin: object, optional: Sequence[str] = ()
) -> Iterator[list[Any]]:
    """Each row's cells in these columns, with None where it has none."""
    head, flat_rows = _peeked(rows, names[0])
    columns = [x if x in optional else _named(head, x, origin) for x in names] if head else []
    for row in flat_rows:
        yield [row.get(column) for column in columns]


def column_of(
    rows: Iterable[Any], field: str | None, label: str | None, origin: object, warn: Warn
) -> Iterator[Item]:
    """The records, which are `Labelled` if `label` names a column."""
    head, flat_rows = _peeked(rows, field)
    if not head:
        return
    labels = None if label is None else _named(head, label, origin)
    column = _choose(head, labels, origin, warn) if field is None else _named(head, field, origin)
    for number, row in enumerate(flat_rows, 1):
        if column not in row:
            raise EffdimError(
                f"Record {number} of {origin} has no {column!r}, only "
                f"{excerpts(row, COLUMNS_SHOWN)}. Mend or remove that record."
            )
        record = record_of(row[column])
        if record is None:
            raise EffdimError(
                f"Record {number} of {origin} has a {type(row[column]).__name__} in {column!r}, "
                "not text, token ids or turns. Name another column with dataset.field=."
            )
        if isinstance(record, Chat):
            try:
                record = chat_in(row, column, record.turns)
            except EffdimError as error:
                raise EffdimError(f"Record {number} of {origin}: {error} Mend it.") from None
        if isinstance(record, TokenIds) and len(row.get("attention_mask") or []) == len(record.ids):
            record = TokenIds(list(compress(record.ids, row["attention_mask"])), has_mask=True)
        if labels is None:
            yield record
            continue
        try:
            yield Labelled(record, label_of(row.get(labels)))
        except EffdimError as error:
            raise EffdimError(
                f"Record {number} of {origin}: {error} Name another column with dataset.label=."
            ) from None


def text_column(rows: Iterable[Any], label: str | None, origin: object) -> Iterator[str]:
    """The one that `column_of` takes without a field, unless there are no rows."""
    head, _ = _peeked(rows, None)
    if head:
        labels = None if label is None else _named(head, label, origin)
        yield _choose(head, labels, origin, lambda text: None)


def _peeked(rows: Iterable[Any], field: str | None) -> tuple[list[Any], Iterator[Any]]:
    """A row is a value, or a mapping with dotted names if nested."""
    flat = (_flat(row) if isinstance(row, dict) else {field or "text": row} for row in rows)
    return peek(flat, PEEK_RECORDS)


def _flat(row: dict[str, Any]) -> dict[str, Any]:
    """A CSV holds a list of ids as it was printed."""
    if dict in map(type, row.values()):
        whole = {name: row[name] for name in ("tools", "chat_template_kwargs") if name in row}
        row = flatten({name: row[name] for name in row if name not in whole}) | whole
    for name in ("input_ids", "attention_mask"):
        if isinstance(row.get(name), str) and _PRINTED_LIST.fullmatch(row[name]):
            row[name] = list(map(int, re.findall(r"\d+", row[name])))
    return row


def _columns(head: list[dict[str, Any]]) -> list[str]:
    return list(dict.fromkeys(name for row in head for name in row))


def _named(head: list[dict[str, Any]], name: str, origin: object) -> str:
    columns = _columns(head)
    found = [name] if name in columns else [x for x in columns if is_named(x, name)]
    if len(found) != 1:
        raise EffdimError(
            f"{origin} has no column {name!r}. Its columns: {excerpts(columns, COLUMNS_SHOWN)}."
        )
    return found[0]


def _choose(head: list[dict[str, Any]], labels: str | None, origin: object, warn: Warn) -> str:
    columns = [name for name in _columns(head) if name != labels]
    named = [name for name in columns if is_named(name, None)]
    if len(named) == 1:
        return named[0]
    cells = {name: [row.get(name) for row in head] for name in columns}
    chats = chat_column(head)
    if chats == "messages" or (chats and "input_ids" not in columns):
        return chats
    textual = named or [name for name in columns if any(map(_is_text, cells[name]))]
    ids = [x for x in map(record_of, cells.get("input_ids", [])) if isinstance(x, TokenIds)]
    if ids:
        # The text that the ids were made of is longer than they are, unlike a label or a key.
        tokens = sum(len(set(each.ids)) for each in ids)
        joined = {name: "".join(map(str, cells[name])) for name in textual}
        textual = [
            x for x, text in joined.items() if len(text) > 2 * tokens and _PROSE.search(text)
        ]
        if len(textual) != 1:
            return "input_ids"
    if len(textual) != 1:
        raise EffdimError(
            f"Cannot tell which column of {origin} holds the text: "
            f"{excerpts(_columns(head), COLUMNS_SHOWN)}.\n"
            "Name it with dataset.field=."
        )
    warn(f"Reading the column {excerpt(textual[0])} of {origin}, the only one with text.")
    return textual[0]


def is_named(name: str, field: str | None) -> bool:
    return name.strip().casefold() == (field or "text").strip().casefold()


def _is_text(value: Any) -> bool:
    # Nested text counts, or a chat's ids would pass for its only text.
    if isinstance(value, list | dict):
        return any(map(_is_text, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str) and value.lower() not in _NOT_TEXT and bool(_WORD.search(value))
