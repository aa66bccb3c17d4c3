"""CSV files in which text stays text: a spreadsheet runs none of it, and reading gives it back."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from effdim.storage.atomic import atomic_file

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


def read_csv(path: Path, text_columns: tuple[str, ...]) -> pd.DataFrame:
    # Read as text throughout, since pandas would guess: "NA" is a token, and digits must survive.
    cells = pd.read_csv(path, dtype=str, keep_default_na=False)
    return pd.DataFrame(
        {
            name: column.str.removeprefix("'") if name in text_columns else _numbers(column)
            for name, column in cells.items()
        }
    )


def _numbers(cells: pd.Series) -> np.ndarray:
    if cells.str.isdigit().all():
        return np.array([int(cell) for cell in cells], np.int64)
    return np.array([float(cell or "nan") for cell in cells])


def _escaped(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and _RISKY.match(value) else value
