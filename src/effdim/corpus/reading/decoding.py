"""From a file's bytes to characters. What cannot be decoded for sure is refused, never replaced."""

import codecs
import gzip
import io
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from effdim.errors import EffdimError, first_line

CHUNK = 65_536
MAX_RECORD = 64_000_000  # characters

# UTF-32 comes first, since its little-endian mark starts with UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_BINARY = {
    b"%PDF-": "a PDF",
    b"PK\x03\x04": "a ZIP archive or an Office document (docx, xlsx)",
    b"\xd0\xcf\x11\xe0": "an old Office document (doc, xls)",
    b"\x89PNG": "a PNG image",
    b"\xff\xd8\xff": "a JPEG image",
    b"BZh91AY": "a bzip2 archive",
    b"\xfd7zXZ": "an xz archive",
    b"\x28\xb5\x2f\xfd": "a Zstandard archive",
    b"SQLite format 3": "an SQLite database",
}


@contextmanager
def open_bytes(path: Path) -> Iterator[Any]:
    """The file's content, unpacked if it is gzipped."""
    try:
        with path.open("rb") as file:
            yield gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise EffdimError(
            f"{path} is a damaged gzip file ({first_line(error)}). Fetch it again."
        ) from None
    except OSError as error:
        raise EffdimError(f"Cannot read {path}: {error.strerror or error}.") from None


@contextmanager
def open_text(path: Path, encoding: str | None, warn: Callable[[str], None]) -> Iterator[IO[str]]:
    """The file's characters, without a byte-order mark and with line ends as they are."""
    with open_bytes(path) as raw:
        head = raw.read(CHUNK)
        raw.seek(0)
        chosen = _encoding_of(path, head, encoding, warn)
        try:
            yield io.TextIOWrapper(raw, chosen, newline="")
        except UnicodeError as error:
            bad = error.object[error.start] if isinstance(error, UnicodeDecodeError) else None
            raise EffdimError(
                f"{path} is not valid {chosen}{'' if bad is None else f' (byte 0x{bad:02x})'}.\n"
                "Name its encoding, for example dataset.encoding=cp1252 (Western European), "
                "gb18030 (Chinese) or shift_jis (Japanese)."
            ) from None


def lines_of(file: IO[str], path: Path) -> Iterator[str]:
    while line := file.readline(MAX_RECORD + 1):
        if len(line) > MAX_RECORD:
            raise record_too_large(path)
        yield line


def record_too_large(path: Path) -> EffdimError:
    return EffdimError(
        f"{path} has a record of over {MAX_RECORD:,} characters. "
        "Split it, or save it as plain text, which has no limit."
    )


def _encoding_of(path: Path, head: bytes, given: str | None, warn: Callable[[str], None]) -> str:
    for magic, kind in _BINARY.items():
        if head.startswith(magic):
            raise EffdimError(f"{path} is {kind}, not text. Export its text to a .txt file.")
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return encoding
    encoding = codecs.lookup(given or _wide_encoding(head) or "utf-8").name
    if b"\0" in head and not encoding.startswith(("utf-16", "utf-32")):
        raise EffdimError(
            f"{path} holds NUL bytes, so it is taken for a binary file.\n"
            "If it is UTF-16 without a byte-order mark, add dataset.encoding=utf-16-le."
        )
    if not encoding.startswith("utf") and not head.isascii() and _is_utf8(head):
        warn(f"{path} is read as {given}, but looks like UTF-8. Check dataset.encoding.")
    return encoding


def _wide_encoding(head: bytes) -> str | None:
    """UTF-16 without a mark, where mostly Latin text gives it away by every other byte being 0."""
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) / 4 and min(even, odd) <= len(head) / 100:
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def _is_utf8(head: bytes) -> bool:
    try:
        codecs.getincrementaldecoder("utf-8")().decode(head)
    except UnicodeDecodeError:
        return False
    return True
