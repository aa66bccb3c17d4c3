"""CSV files in which text stays text: a spreadsheet runs none of it, and reading gives it back."""

import io
import re
from pathlib import Path
from typing import Any

import pandas as pd

from effdim.storage.atomic import atomic_file

# A leading apostrophe is escaped too, which makes the escape reversible.
_RISKY = re.compile(r"\s*[=+\-@]|['\t\r]")
# Before 3.1, pandas' default parser loses a number's last digit. From then on, it warns of this.
_PANDAS = tuple(map(int, pd.__version__.split(".")[:2]))
_EXACT: dict[str, Any] = {"float_precision": "round_trip"} if _PANDAS < (3, 1) else {}


def write_csv(path: Path, table: pd.DataFrame) -> None:
    text = {
        name: table[name].map({value: _escaped(value) for value in table[name].unique()})
        for name in table.select_dtypes(exclude="number")
    }
    with atomic_file(path) as file:
        # With CRLF as the line end, a lone CR in a cell is quoted as well as a lone LF.
        table.assign(**text).to_csv(file, index=False, lineterminator="\r\n")


def read_csv(path: Path, text_columns: tuple[str, ...]) -> pd.DataFrame:
    content = path.read_bytes()
    if not content.endswith((b"\n", b"\r")):
        raise ValueError(
            f"{path.name} is cut short, unless it only lacks its last line break: then add one"
        )
    # pandas must not guess about text: "NA" and "007" are tokens.
    table = pd.read_csv(
        io.BytesIO(content),
        dtype=dict.fromkeys(text_columns, str),
        keep_default_na=False,
        na_values=[""],
        **_EXACT,
    )
    text = [name for name in text_columns if name in table]
    for name in table.columns.difference(text) if len(table) else ():
        if not pd.api.types.is_numeric_dtype(table[name]):
            raise ValueError(f"{path.name} has text among the numbers of {name}")
    return table.assign(**{name: table[name].fillna("").str.removeprefix("'") for name in text})


def _escaped(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and _RISKY.match(value) else value
