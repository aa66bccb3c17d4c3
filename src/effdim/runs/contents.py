"""What a run holds, as its run.json declares it. Files, MLflow and the report go by this list."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Column:
    """Declared once, beside the code that computes it."""

    name: str
    label: str  # for an axis
    meaning: str  # a sentence, for the report and the methods paragraph
    is_count: bool = False  # of dimensions, and so between 0 and the width
    is_text: bool = False
    follows_threshold: bool = False


@dataclass(frozen=True)
class Table:
    """A CSV file. Its rows are in the order of its keys, which tell them apart."""

    name: str
    title: str
    keys: tuple[str, ...]
    columns: tuple[Column, ...]
    # Filled in for each run:
    rows: int | None = None
    order: dict[str, list[str]] = field(default_factory=dict)  # the values of each text key

    @property
    def file(self) -> str:
        return f"{self.name}.csv"

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def text_names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns if column.is_text)


@dataclass(frozen=True)
class Arrays:
    """A file of arrays by name. A large one is read only when it is asked for."""

    name: str
    meaning: str
    is_large: bool = False
    count: int | None = None  # filled in for each run

    @property
    def file(self) -> str:
        return f"{self.name}.safetensors" if self.is_large else f"{self.name}.npz"


@dataclass(frozen=True)
class Note:
    """Routed by its kind, never by its wording."""

    kind: str
    text: str
    view: str | None = None
    is_warning: bool = False


@dataclass(frozen=True)
class Outputs:
    """What a quantity or an analysis adds to a run, under the names that it declares."""

    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    arrays: dict[str, Mapping[str, np.ndarray]] = field(default_factory=dict)
    notes: list[Note] = field(default_factory=list)


@dataclass(frozen=True)
class Contents:
    tables: dict[str, Table]
    arrays: dict[str, Arrays]
    figures: list[str]
    made_by: dict[str, int]  # the quantities and analyses, with their versions

    @property
    def data_files(self) -> list[str]:
        return [each.file for each in self.tables.values()] + [
            each.file for each in self.arrays.values()
        ]

    @property
    def figure_files(self) -> list[str]:
        return [f"figures/{name}.png" for name in self.figures]

    def as_json(self) -> dict[str, Any]:
        """With lists for tuples, so that a fresh run's record equals a loaded one's."""
        return json.loads(json.dumps(asdict(self)))


def warning(kind: str, text: str, view: str | None = None) -> Note:
    return Note(kind, text, view, is_warning=True)


def contents_from(stored: dict[str, Any]) -> Contents:
    """The inverse of `Contents.as_json`."""
    tables = {}
    for name, table in stored["tables"].items():
        columns = tuple(Column(**column) for column in table["columns"])
        tables[name] = Table(**table | {"keys": tuple(table["keys"]), "columns": columns})
    arrays = {name: Arrays(**each) for name, each in stored["arrays"].items()}
    names = [each.name for each in tables.values()] + [each.name for each in arrays.values()]
    for name in [*names, *stored["figures"]]:
        if not name.isidentifier():  # it becomes a file's name, and must stay in the folder
            raise ValueError(f"{name!r} is no name for a table, an array or a figure")
    return Contents(tables, arrays, stored["figures"], stored["made_by"])


def described(table: Table, rows: pd.DataFrame) -> Table:
    """The declaration, with what is needed to check and sort these rows when they are read."""
    if set(rows.columns) != set(table.names):
        raise ValueError(f"{table.name} declares {table.names}, and has {list(rows.columns)}")
    order = {key: rows[key].unique().tolist() for key in table.keys if key in table.text_names}
    return replace(table, rows=len(rows), order=order)


def in_order(table: Table, rows: pd.DataFrame) -> pd.DataFrame:
    """As they were written, though a spreadsheet has sorted them. ValueError if any is lost."""
    for name in table.names:
        if name not in rows:
            raise ValueError(f"{table.file} lacks the column {name}")
    if table.rows is not None and len(rows) != table.rows:
        raise ValueError(f"{table.file} has {len(rows)} of its {table.rows} rows")
    ranks = rows[list(table.keys)].reset_index(drop=True)
    for key, values in table.order.items():
        ranks[key] = pd.Index(values).get_indexer(ranks[key])
        if (ranks[key] < 0).any():
            raise ValueError(f"{table.file} has a row that does not belong to the run")
    if ranks.duplicated().any():
        raise ValueError(f"{table.file} has two rows for one {', '.join(table.keys)}")
    places = ranks.sort_values(list(table.keys)).index
    return rows[table.names].iloc[places].reset_index(drop=True)
