"""CSV and TSV as people save them: any usual separator, empty rows, a title above the header."""

import csv
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

from effdim.corpus.reading.decoding import MAX_RECORD, lines_of
from effdim.corpus.reading.fields import is_named
from effdim.errors import EffdimError
from effdim.wording import counted

PEEK_LINES = 500
MAX_TITLE_ROWS = 10
_NO_SEPARATOR = "\x1f"  # for a single column, whose commas are text


@dataclass(frozen=True)
class _Layout:
    dialect: dict[str, Any]
    title_rows: int
    rank: tuple[bool, bool, float]  # higher fits better


def delimited_records(
    file: IO[str], path: Path, field: str | None, warn: Callable[[str], None]
) -> Iterator[dict[str, str]]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD))
    lines = lines_of(file, path)
    head = list(islice(lines, PEEK_LINES))
    tabs_first = ".tsv" in (suffix.lower() for suffix in path.suffixes)
    separators = [*("\t,;|" if tabs_first else ",;\t|"), _NO_SEPARATOR]
    layouts = [layout for each in separators if (layout := _layout(head, each, field))]
    if not layouts:
        return
    layout = max(layouts, key=lambda layout: layout.rank)
    if layout.title_rows:
        warn(f"Skipped {counted(layout.title_rows, 'row')} above the header of {path}.")

    reader = csv.reader(chain(head, lines), strict=True, **layout.dialect)
    rows = islice(_filled(reader), layout.title_rows, None)
    try:
        header = _distinct([name.strip() for name in next(rows)], path, field)
        for row in rows:
            if any(cell.strip() for cell in row[len(header) :]):
                raise csv.Error(f"{len(row)} cells under a header of {len(header)}")
            if layout.dialect["delimiter"] == "\t" and _swallows_rows(row):
                raise csv.Error("a stray quote joins several rows")
            yield dict(zip(header, chain(row, [""] * len(header)), strict=False))
    except csv.Error as error:
        raise EffdimError(
            f"Cannot read {path} at line {reader.line_num}: {error}.\n"
            "Put text that holds separators or quotes in double quotes, with its quotes doubled."
        ) from None


def _layout(head: list[str], separator: str, field: str | None) -> _Layout | None:
    """How the first lines read with this separator, or None if they make no table."""
    dialect: dict[str, Any] = {"delimiter": separator}
    if separator == "\t" and not _quotes_are_sound(head, dialect):
        dialect["quoting"] = csv.QUOTE_NONE  # many TSV writers never quote
    rows: list[list[str]] = []
    with suppress(csv.Error):
        rows.extend(_filled(csv.reader(head, **dialect)))
    if not rows:
        return None
    single = separator == _NO_SEPARATOR
    widths = Counter(map(len, rows))
    width = max(widths, key=lambda width: (widths[width], width))
    # A title fills only its first cell, even where a spreadsheet has padded its row.
    start = next(
        (at for at, row in enumerate(rows) if len(row) >= width and any(map(str.strip, row[1:]))), 0
    )
    named = [at for at, row in enumerate(rows) if any(is_named(cell, field) for cell in row)]
    # Below a proper header, the same word is only a value, as in a column of media types.
    if (
        named
        and named[0] <= MAX_TITLE_ROWS
        and all(_is_title(row, rows[named[0]]) for row in rows[: named[0]])
    ):
        start = named[0]
    header, body = rows[start], rows[start + 1 :]
    if len(header) == 1 and not single:
        return None
    dialect["skipinitialspace"] = not single and all(name[:1] == " " for name in header[1:])
    fit = sum(len(row) == len(header) for row in body) / max(len(body), 1)
    if not single and len(rows[0]) == 1 and start not in named and fit < 1:
        return None  # one column of sentences, some with commas
    return _Layout(dialect, start, (start in named, not single, fit))


def _is_title(row: list[str], header: list[str]) -> bool:
    if len(row) != len(header) or not any(map(str.strip, row[1:])):
        return True
    return row[1].startswith(" ") and not header[1].startswith(" ")  # a sentence's comma


def _swallows_rows(row: list[str]) -> bool:
    """Whether a tab-separated cell spans whole rows, as between two stray quotes."""
    return any(
        0 < cell.count("\t") == (len(cell.splitlines()) - 1) * (len(row) - 1) for cell in row
    )


def _quotes_are_sound(head: list[str], dialect: dict[str, Any]) -> bool:
    try:
        return not any(map(_swallows_rows, csv.reader(head, strict=True, **dialect)))
    except csv.Error as error:
        # The peek may simply end within a quoted cell.
        return "end of data" in str(error) and len(head) == PEEK_LINES


def _filled(rows: Iterable[list[str]]) -> Iterator[list[str]]:
    return (row for row in rows if any(cell.strip() for cell in row))


def _distinct(header: list[str], path: Path, field: str | None) -> list[str]:
    if header.count(field or "text") > 1:
        raise EffdimError(f"{path} has two columns called {field or 'text'!r}. Rename one.")
    return [
        name if name and header.count(name) == 1 else f"{name} (column {number})".lstrip()
        for number, name in enumerate(header, 1)
    ]
