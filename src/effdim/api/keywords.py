"""From the keywords and the text that Python callers give, to settings and records."""

import inspect
import os
import re
import textwrap
from collections.abc import Callable, Iterable, Mapping
from inspect import Parameter
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from effdim.corpus.chats import chat_column, chat_in, turns_of
from effdim.corpus.reading.fields import column_of
from effdim.corpus.records import Content, GivenTable, Item, Labelled, label_of, record_of
from effdim.errors import EffdimError, did_you_mean, warn_caller
from effdim.messages.wording import counted
from effdim.settings import Settings, declarations, task_defaults
from effdim.settings.presets import preset_values

F = TypeVar("F", bound=Callable[..., Any])
_NOT_ONLY_TEXT = ("source", "test", "cache_dir", "label", "group", "dtype", "device")  # in Python
_SOURCE_LIKE = re.compile(r"(bundled:|\w+://)\S+|[\w~./*-]{1,300}\.[a-zA-Z]{2,8}", re.ASCII)


def records_from(text: Any, keywords: dict[str, Any]) -> list[Item] | None:
    """The records, or None if they come from a source. Either way, `keywords` gets a source.

    Labels that were given as a list go with their records, and leave a column's name behind.
    """
    if keywords.get("preset") is not None:
        preset = preset_values(keywords["preset"], text is None and "source" not in keywords)
        for key, value in preset.items():
            keywords.setdefault(str(declarations()[key].keyword), value)
    keywords.pop("preset", None)
    if (text is None) == (keywords.get("source") is None):
        raise EffdimError("Give either a text or source=, such as source='bundled:prose'.")
    label = keywords.get("label")
    if text is None or isinstance(text, os.PathLike):
        if not all(isinstance(keywords.get(x), str | None) for x in ("label", "group")):
            raise EffdimError(
                "With a file or a source, label= and group= each take a column's name."
            )
        keywords["source"] = keywords.get("source") or text
        return None
    if hasattr(text, "columns") or hasattr(text, "features"):
        keywords["source"] = "text"
        return _table(text, keywords)
    # Iterating over a mapping would give its keys, not its texts.
    texts = (
        list(text) if isinstance(text, Iterable) and not isinstance(text, str | Mapping) else [text]
    )
    records = [_record(each) for each in texts]
    if None in records:
        raise EffdimError(
            "The text must be a string, a Path, a table, or a list of strings, of lists of token "
            "ids or of conversations."
        )
    if isinstance(text, str) and (_SOURCE_LIKE.fullmatch(text) or os.path.exists(text[:4096])):
        raise EffdimError(f"{text!r} names a file or a source. To read it, pass source={text!r}.")
    keywords["source"] = "text"
    found = [each for each in records if each is not None]
    given = GivenTable(found if label is None else map(Labelled, found, _labels(label, texts)))
    given.rows = [{} for _ in texts]
    _add_columns(given.rows, keywords, texts)
    return given


def _add_columns(rows: list[dict[str, Any]], keywords: dict[str, Any], texts: list[Any]) -> None:
    """Make a column of each list that stands beside the texts, and leave its name behind."""
    for key in (each for each in ("label", "group") if keywords.get(each) is not None):
        name = keywords[key] if isinstance(keywords[key], str) else key
        if rows is not texts or not isinstance(keywords[key], str):
            for row, value in zip(rows, _labels(keywords[key], texts), strict=True):
                row[name] = value
        keywords[key] = name


def _table(table: Any, keywords: dict[str, Any]) -> GivenTable:
    """Return the records of a DataFrame or a datasets.Dataset."""
    if hasattr(table, "iloc"):
        table = table.astype(object).where(table.notna(), None).to_dict("records")
    rows = [{str(name): _builtin(cell) for name, cell in row.items()} for row in table]
    for name, feature in (getattr(table, "features", None) or {}).items():
        for row in rows if hasattr(feature, "int2str") else []:
            row[name] = None if row[name] == -1 else row[name]  # a ClassLabel's "no label"
    _add_columns(rows, keywords, rows)
    given = GivenTable()
    given.rows = rows
    if keywords.get("pair") is None:
        given.extend(
            column_of(rows, keywords.get("field"), keywords.get("label"), "the table", warn_caller)
        )
    return given


def _labels(label: Any, texts: list[Any]) -> list[str | None]:
    if isinstance(label, str) and all(isinstance(x, Mapping) and label in x for x in texts):
        label = [each[label] for each in texts]
    is_list = isinstance(label, Iterable) and not isinstance(label, str | Mapping | set)
    if not is_list or hasattr(label, "columns"):
        raise EffdimError("Beside a list of texts, label= takes a list with a label for each.")
    values = label.tolist() if hasattr(label, "tolist") else list(label)
    if len(values) != len(texts):
        raise EffdimError(
            f"label= has {counted(len(values), 'label')} for {counted(len(texts), 'text')}. "
            "Give one for each, with None where there is none."
        )
    return [
        None if each is pd.NA or each is pd.NaT else label_of(_builtin(each)) for each in values
    ]


def _builtin(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def _record(value: Any) -> Content | None:
    if not isinstance(value, Mapping):
        return record_of(_builtin(value))
    column = chat_column([value])
    return chat_in(value, column, turns_of(value[column]) or []) if column else None


def settings_from(keywords: dict[str, Any]) -> Settings:
    settings = Settings()
    settings.tracking.enabled = False
    settings.cache.enabled = keywords.get("cache_dir") is not None
    if keywords.get("control", "") is None:
        keywords = keywords | {"control": "none"}
    blocks = re.fullmatch(r"block(\d+)", str(keywords.get("control")))
    if blocks:
        keywords = {"block_size": int(blocks[1])} | keywords | {"control": "block"}
    if keywords.get("task") not in (None, "none"):
        for key, value in task_defaults().items():
            settings.assign(key, plain(value))
    keys = {each.keyword: key for key, each in declarations().items() if each.keyword}
    for keyword, value in keywords.items():
        if keyword not in keys:
            hint = did_you_mean(keyword, keys)
            raise TypeError(f"There is no setting {keyword!r}.{hint}")
        if declarations()[keys[keyword]].kind is list and not isinstance(plain(value), list | None):
            value = [value]
        if value is not None or keyword not in ("cache_dir", "task"):
            settings.assign(keys[keyword], plain(value))
    return settings


def with_keywords(function: F) -> F:
    """Show every setting in the signature and the docstring of a function that takes them."""
    signature = inspect.signature(function)
    *own, _ = signature.parameters.values()
    parameters = {each.name: each for each in own}
    lines = [inspect.getdoc(function) or "", "", "Settings:"]
    for each in declarations().values():
        if each.keyword:
            default = None if each.keyword in ("source", "cache_dir") else each.default
            kind = Any if each.keyword in _NOT_ONLY_TEXT else each.type
            shown = Parameter(
                each.keyword, Parameter.KEYWORD_ONLY, default=default, annotation=kind
            )
            parameters.setdefault(each.keyword, shown)
            text = f"{each.keyword} ({inspect.formatannotation(each.type)}): {each.plain_meaning}"
            lines += textwrap.wrap(text, 92, initial_indent=" " * 4, subsequent_indent=" " * 8)
    function.__signature__ = signature.replace(parameters=list(parameters.values()))  # type: ignore[attr-defined]
    function.__doc__ = "\n".join(lines)
    return function


def plain(value: Any) -> Any:
    """A value as JSON can hold it."""
    if isinstance(value, list | tuple | range | np.ndarray):
        return [plain(each) for each in value]
    if isinstance(value, Mapping):
        return {name: plain(each) for name, each in value.items()}
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    is_torch = type(value).__module__ == "torch"  # a dtype or a device
    return str(value).removeprefix("torch.") if is_torch else value
