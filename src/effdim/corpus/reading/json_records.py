"""The records of JSON and JSON Lines files, one at a time."""

import json
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import IO, Any

from effdim.corpus.reading.decoding import CHUNK, MAX_RECORD, lines_of, record_too_large
from effdim.corpus.reading.fields import is_named
from effdim.errors import EffdimError

_SPACE = re.compile(r"\s*")


def json_lines_records(file: IO[str], path: Path) -> Iterator[Any]:
    for number, line in enumerate(lines_of(file, path), 1):
        if line.strip():
            try:
                yield json.loads(line)
            except json.JSONDecodeError as error:
                raise _malformed(path, number, error.msg) from None


def json_records(file: IO[str], path: Path, field: str | None) -> Iterator[Any]:
    """A list of records, records one after another, or one object that wraps or is the table."""
    scanner = _Scanner(file, path)
    if scanner.take("["):
        while not scanner.take("]"):
            yield scanner.value()
            if not scanner.take(",") and scanner.peek() != "]":
                raise _malformed(path, scanner.line(), "Expecting ',' or ']'")
        if scanner.peek():
            raise _malformed(path, scanner.line(), "Extra data")
        return
    values = scanner.values()
    first = next(values, None)
    if isinstance(first, dict) and not scanner.peek():
        yield from _unwrapped(first, path, field)
    elif first is not None:
        yield from chain([first], values)


def _unwrapped(whole: dict[str, Any], path: Path, field: str | None) -> list[Any]:
    strings = [name for name, value in whole.items() if isinstance(value, str)]
    if any(is_named(name, field) for name in strings):
        return [whole]
    lists = {name: value for name, value in whole.items() if isinstance(value, list) and value}
    tables = {name: rows for name, rows in lists.items() if isinstance(rows[0], dict)}
    for name, rows in tables.items():
        if field and field.startswith(f"{name}."):
            return [{name: row} for row in rows]
    if len(tables) > 1:
        raise EffdimError(
            f"{path} holds several lists of records: {', '.join(tables)}.\n"
            f"Name one with its column, such as dataset.field={next(iter(tables))}.text."
        )
    if tables:
        return next(iter(tables.values()))
    if lists and (not strings or any(is_named(name, field) for name in lists)):  # columns
        longest = max(map(len, lists.values()))
        return [
            {name: cells[row] if row < len(cells) else None for name, cells in lists.items()}
            for row in range(longest)
        ]
    if whole and all(isinstance(cells, dict) for cells in whole.values()):
        labels = dict.fromkeys(label for cells in whole.values() for label in cells)
        if all(label.isdigit() for label in labels):  # pandas' default: column, then row number
            return [{name: cells.get(row) for name, cells in whole.items()} for row in labels]
        return list(whole.values())  # records by id
    return [whole]


class _Scanner:
    """Decodes one JSON value at a time, reading only as far as that needs."""

    def __init__(self, file: IO[str], path: Path) -> None:
        self._file, self._path = file, path
        self._text, self._at, self._lines_dropped = "", 0, 0

    def line(self, at: int | None = None) -> int:
        return self._lines_dropped + self._text.count("\n", 0, at or self._at) + 1

    def peek(self) -> str:
        while True:
            self._at = _SPACE.match(self._text, self._at).end()  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def take(self, mark: str) -> bool:
        found = self.peek() == mark
        self._at += found
        return found

    def values(self) -> Iterator[Any]:
        while self.peek():
            yield self.value()

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, self._at = json.JSONDecoder().raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                line = self.line(error.pos)
                cut_short = "Unterminated" in error.msg or error.pos > len(self._text) - 16
                if cut_short and len(self._text) - self._at > MAX_RECORD:
                    raise record_too_large(self._path) from None
                if not cut_short or not self._read_more():
                    raise _malformed(self._path, line, error.msg) from None
            else:
                return value

    def _read_more(self) -> bool:
        self._lines_dropped = self.line() - 1
        rest = self._text[self._at :]
        more = self._file.read(max(CHUNK, len(rest)))
        self._text, self._at = rest + more, 0
        return bool(more)


def _malformed(path: Path, line: int, cause: str) -> EffdimError:
    return EffdimError(
        f"{path} is not valid JSON at line {line}: {cause}.\n"
        "Mend it, or rename it to .txt to measure it as plain text."
    )
