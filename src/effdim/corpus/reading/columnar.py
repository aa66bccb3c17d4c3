"""The rows of Parquet and Arrow files. Only the columns that may be wanted are decoded."""

from collections.abc import Iterator
from io import BufferedReader
from typing import Any

from effdim.corpus.reading.fields import is_named
from effdim.corpus.reading.limits import PEEK_CHARACTERS

PARQUET = b"PAR1\x15"


def columnar_rows(file: BufferedReader, field: str | None) -> Iterator[dict[str, Any]]:
    import pyarrow.parquet

    if file.peek().startswith(PARQUET):
        # Without a buffer size, a whole row group is read at once, however large.
        table = pyarrow.parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
        schema = table.schema_arrow
        groups = map(table.metadata.row_group, range(table.num_row_groups))
        row_bytes = sum(each.total_byte_size for each in groups) // (table.metadata.num_rows + 1)
        size = min(256, 1 + PEEK_CHARACTERS // (row_bytes + 1))
        batches = table.iter_batches(size, columns=wanted(schema, field), use_threads=False)
    elif file.peek().startswith(b"ARROW1"):
        table = pyarrow.ipc.open_file(file)
        schema, batches = table.schema, map(table.get_batch, range(table.num_record_batches))
    else:
        batches = pyarrow.ipc.open_stream(file)
        schema = batches.schema
    columns = wanted(schema, field)
    unread = dict.fromkeys(schema.names)  # named all the same, for messages
    for batch in batches:
        yield from (unread | row for row in batch.select(columns).to_pylist())


def wanted(schema: Any, field: str | None) -> list[str]:
    """The column that is named, or else those that could hold text or tokens."""
    types = {each.name: str(each.type) for each in schema}
    named = [x for x in types if is_named(x, field) or (field or "").startswith(f"{x}.")]
    textual = [x for x, kind in types.items() if "string" in kind and "binary" not in kind]
    tokens = ("input_ids", "attention_mask") if field in (None, "input_ids") else ()
    return list(dict.fromkeys((named or textual) + [x for x in tokens if x in types]))
