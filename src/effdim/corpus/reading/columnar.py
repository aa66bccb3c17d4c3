"""The records of Parquet files and of Hugging Face data sets, streamed."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from effdim.corpus.reading.decoding import open_bytes
from effdim.errors import EffdimError, first_line, require_extra


def is_parquet(path: Path) -> bool:
    with open_bytes(path) as file:
        return bool(file.read(5) == b"PAR1\x15")


def parquet_records(path: Path) -> Iterator[dict[str, Any]]:
    import pyarrow
    import pyarrow.parquet

    with open_bytes(path) as file:
        try:
            # Without a buffer size, a whole row group is read at once, however large.
            table = pyarrow.parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
            for batch in table.iter_batches(batch_size=64, use_threads=False):
                yield from batch.to_pylist()
        except pyarrow.ArrowException as error:
            raise EffdimError(
                f"{path} is not a readable Parquet file ({first_line(error)}). Write it again."
            ) from None


def hub_records(source: str) -> Iterator[dict[str, Any]]:
    """`source` is hf://NAME[:CONFIG[:SPLIT]], where NAME is a hub id or a folder."""
    require_extra("datasets", "datasets", "An hf:// source")
    import datasets

    name, config, split, *_ = f"{source.removeprefix('hf://')}::".split(":")
    try:
        splits = datasets.load_dataset(
            name.removeprefix("datasets/"), config or None, streaming=True
        )
        split = split or (next(iter(splits)) if len(splits) == 1 else "train")
        if split not in splits:
            raise ValueError(f"it has no split {split!r}, only {', '.join(splits)}")
        yield from splits[split]
    except Exception as error:  # the library has no common class of errors
        raise EffdimError(
            f"Could not read {source}: {first_line(error)}\n"
            "The form is hf://owner/name:config:split, and the last two may be empty."
        ) from None
