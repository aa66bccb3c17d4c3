"""From `dataset.source` to its records. Nothing is read before it is needed."""

import glob
import os
import re
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path, PurePath
from tempfile import TemporaryDirectory
from typing import Any

from effdim.corpus.reading.columnar import PARQUET, columnar_rows
from effdim.corpus.reading.decoding import CHUNK, decoded, opened
from effdim.corpus.reading.delimited import delimited_rows
from effdim.corpus.reading.download import download
from effdim.corpus.reading.fields import column_of
from effdim.corpus.reading.hub import address_of, hub_files, hub_names, saved_files, streamed_rows
from effdim.corpus.reading.json_records import json_lines_rows, json_rows
from effdim.corpus.reading.limits import lines_of
from effdim.corpus.records import Record
from effdim.corpus.settings import BUNDLED, DatasetSettings
from effdim.errors import EffdimError
from effdim.messages import Warn
from effdim.messages.credentials import redact

_COLUMNAR = (".parquet", ".arrow", ".feather")
_PARSERS = {".json": json_rows, ".csv": delimited_rows, ".tsv": delimited_rows}
_PARSERS |= dict.fromkeys([".jsonl", ".jsonlines", ".ndjson"], json_lines_rows)


def read_records(
    dataset: DatasetSettings, downloads: Path | None, warn: Warn
) -> Generator[Record, None, None]:
    """`downloads` is where fetched texts are kept; with None they are not kept."""
    source = dataset.source
    paths: Iterable[Path]
    with TemporaryDirectory() as scratch:
        if source.startswith("hf://") and address_of(source).path:
            paths, alone = _files_on_hub(source)
        elif source.startswith("hf://"):
            address = address_of(source)
            paths, alone = saved_files(Path(address.name), address), False
            if not paths:
                rows = streamed_rows(address, dataset.field)
                yield from column_of(rows, dataset.field, source, warn)
        elif source.lower().startswith(("http://", "https://")):
            paths, alone = [download(source, downloads, Path(scratch))], True
        else:
            paths, alone = _files(source)
        for path in paths:
            yield from _records_in(path, dataset, warn, alone)


def _files(source: str) -> tuple[list[Path], bool]:
    """The files that a source names, and whether it names one file outright."""
    if source in BUNDLED:
        return [BUNDLED[source]], True
    if "://" in source:
        raise EffdimError(f"Cannot read {redact(source)}: URLs start with http, https or hf.")
    path = Path(os.path.expanduser(source))  # unlike Path's, this leaves "~draft.txt" alone
    if path.is_file():  # before any glob, so that brackets in a real name stay brackets
        return [path], True
    if saved := saved_files(path):
        return saved, False
    if not path.exists() and not glob.has_magic(source):
        raise EffdimError(f"dataset.source={source} does not exist (looked for {path.absolute()}).")
    pattern = f"{glob.escape(str(path))}/**" if path.exists() else str(path)
    files = sorted({Path(x) for x in glob.glob(pattern, recursive=True) if not os.path.isdir(x)})
    _check_one_kind(source, files, "", lambda file: file.stat().st_size)
    return files, False


def _files_on_hub(source: str) -> tuple[Iterator[Path], bool]:
    address = address_of(source)
    names, alone = hub_names(address)
    root = source.removesuffix(address.path or "")
    _check_one_kind(source, names, root, lambda name: len(name.parts))  # sizes are not listed
    return hub_files(address, names), alone


def _check_one_kind(
    source: str, files: Sequence[PurePath], root: str, size: Callable[[Any], int]
) -> None:
    if not files:
        raise EffdimError(f"dataset.source={source} holds or matches no file. Check the path.")
    # A data set's README would otherwise be measured before its data.
    tables = [file for file in files if _suffix(file) in (*_PARSERS, *_COLUMNAR)]
    if 0 < len(tables) < len(files):
        data = max(tables, key=size)  # not the metadata
        ending = data.name[data.name.lower().rindex(_suffix(data)) :]
        raise EffdimError(
            f"dataset.source={source} mixes tables ({data.name}) with other files "
            f"({min(set(files) - set(tables)).name}).\nChoose one kind with a glob, such as "
            f"""'dataset.source="{root}{glob.escape(str(data.parent))}/*{ending}"'."""
        )


def _suffix(path: PurePath) -> str:
    return Path(re.sub(r"\.(gz|zstd?|bz2|xz)$", "", path.name.lower())).suffix


def _records_in(path: Path, dataset: DatasetSettings, warn: Warn, alone: bool) -> Iterator[Record]:
    suffix, field = _suffix(path), dataset.field
    with opened(path) as raw:
        if suffix in _COLUMNAR or raw.peek().startswith(PARQUET):
            yield from column_of(columnar_rows(raw, field), field, path, warn)
            return
        file = decoded(raw, path, dataset.encoding, warn)
        if suffix in _PARSERS:
            yield from column_of(_PARSERS[suffix](file, path, field, warn), field, path, warn)
        elif field is not None:
            raise EffdimError(f"{path} is plain text, with no columns. Drop dataset.field.")
        elif alone and not dataset.pack:
            yield from ([line.rstrip("\r\n")] for line in lines_of(file, path))
        else:
            yield _chunks(path, dataset.encoding, warn)


def _chunks(path: Path, encoding: str | None, warn: Warn) -> Iterator[str]:
    with opened(path) as raw:
        yield from iter(partial(decoded(raw, path, encoding, warn).read, CHUNK), "")
