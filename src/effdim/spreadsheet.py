"""CSV files in which text stays text: a spreadsheet runs none of it, and reading gives it back."""

import re
from pathlib import Path
from typing import Any

import pandas as pd

from effdim.atomic import atomic_file

# A leading apostrophe is escaped too, which makes the escape reversible.
_RISKY = re.compile(r"\s*[=+\-@]|['\t\r]")


def write_csv(path: Path, table: pd.DataFrame) -> None:
    text = {
        name: table[name].map({value: _escaped(value) for value in table[name].unique()})
        for name in table.select_dtypes(exclude="number")
    }
    with atomic_file(path) as file:
        # With CRLF as the line end, a lone CR in a cell is quoted as well as a lone LF.
        table.assign(**text).to_csv(file, index=False, lineterminator="\r\n")


def read_csv(path: Path, text_columns: tuple[str, ...] = ()) -> pd.DataFrame:
    converters = dict.fromkeys(text_columns, lambda cell: cell.removeprefix("'"))
    return pd.read_csv(
        path,
        converters=converters,
        keep_default_na=False,
        na_values={name: [""] for name in pd.read_csv(path, nrows=0) if name not in converters},
        float_precision="round_trip",
    )


def _escaped(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and _RISKY.match(value) else value
