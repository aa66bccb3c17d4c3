"""From `dataset.source` to records of text. Nothing is read before it is needed."""

import glob
import os
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeAlias

from effdim.corpus.reading.columnar import hub_records, is_parquet, parquet_records
from effdim.corpus.reading.decoding import CHUNK, lines_of, open_text
from effdim.corpus.reading.delimited import delimited_records
from effdim.corpus.reading.download import download
from effdim.corpus.reading.fields import texts_of
from effdim.corpus.reading.json_records import json_lines_records, json_records
from effdim.corpus.settings import DatasetSettings
from effdim.credentials import redact
from effdim.errors import EffdimError
from effdim.messages import Warn

# A record's text in chunks, since one plain file may be larger than memory.
Record: TypeAlias = Iterable[str]

_BUNDLED = {
    "bundled:prose": "prose.txt",
    "bundled:html": "page.html",
    "bundled:code": "code.txt",
}
_TABLES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet")


def read_records(
    dataset: DatasetSettings, downloads: Path | None, warn: Warn
) -> Generator[Record, None, None]:
    """`downloads` is where fetched texts are kept; with None they are not kept."""
    source = dataset.source
    if source.startswith("hf://"):
        yield from ([text] for text in texts_of(hub_records(source), dataset.field, source, warn))
    elif source.lower().startswith(("http://", "https://")):
        with TemporaryDirectory() as scratch:
            path = download(source, downloads or Path(scratch))
            yield from _file_records(path, dataset, warn, alone=True)
    else:
        paths, alone = _files(source)
        for path in paths:
            yield from _file_records(path, dataset, warn, alone)


def _files(source: str) -> tuple[list[Path], bool]:
    """The files that a source names, and whether it names one file outright."""
    if source in _BUNDLED:
        return [Path(__file__).parents[1] / "texts" / _BUNDLED[source]], True
    if "://" in source:
        raise EffdimError(f"Cannot read {redact(source)}: URLs start with http, https or hf.")
    path = Path(os.path.expanduser(source))  # unlike Path's, this leaves "~draft.txt" alone
    if path.is_file():  # before any glob, so that brackets in a real name stay brackets
        return [path], True
    if path.is_dir():
        pattern = f"{glob.escape(str(path))}/**"
    elif any(mark in source for mark in "*?["):
        pattern = str(path)
    elif path.exists():
        raise EffdimError(f"dataset.source={source} is not a regular file. Save the text to one.")
    else:
        raise EffdimError(
            f"dataset.source={source} does not exist (looked for {path.absolute()}). "
            "Check the path."
        )
    paths = {Path(match) for match in glob.glob(pattern, recursive=True)}
    files = sorted(path for path in paths if not path.is_dir())
    if not files:
        raise EffdimError(f"dataset.source={source} holds or matches no file. Check the path.")
    # A data set's README would otherwise be measured before its data.
    kinds = {_suffix(file) in _TABLES: file for file in reversed(files)}
    if len(kinds) > 1:
        raise EffdimError(
            f"dataset.source={source} mixes tables ({kinds[True].name}) with other files "
            f"({kinds[False].name}).\nChoose one kind with a glob, such as "
            f"'dataset.source={kinds[True].parent}/*{kinds[True].suffix}'."
        )
    return files, False


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _file_records(
    path: Path, dataset: DatasetSettings, warn: Warn, alone: bool
) -> Iterator[Record]:
    suffix = ".parquet" if is_parquet(path) else _suffix(path)
    if suffix in _TABLES:
        rows = _table_rows(path, suffix, dataset, warn)
        yield from ([text] for text in texts_of(rows, dataset.field, path, warn))
        return
    if dataset.field is not None:
        raise EffdimError(
            f"{path} is plain text and has no column {dataset.field!r}. "
            f"Drop dataset.field, or use files that end in {', '.join(_TABLES)}."
        )
    if alone and not dataset.pack:
        with open_text(path, dataset.encoding, warn) as file:
            yield from ([line.rstrip("\r\n")] for line in lines_of(file, path))
    else:
        yield _chunks(path, dataset.encoding, warn)


def _chunks(path: Path, encoding: str | None, warn: Warn) -> Iterator[str]:
    with open_text(path, encoding, warn) as file:
        while chunk := file.read(CHUNK):
            yield chunk


def _table_rows(path: Path, suffix: str, dataset: DatasetSettings, warn: Warn) -> Iterator[Any]:
    if suffix == ".parquet":
        yield from parquet_records(path)
        return
    with open_text(path, dataset.encoding, warn) as file:
        if suffix == ".json":
            yield from json_records(file, path, dataset.field)
        elif suffix in (".csv", ".tsv"):
            yield from delimited_records(file, path, dataset.field, warn)
        else:
            yield from json_lines_records(file, path)
