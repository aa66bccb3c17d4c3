"""From the keywords and the text that Python callers give, to settings and records."""

import os
import re
from collections.abc import Iterable, Mapping
from functools import reduce
from typing import Any

import numpy as np

from effdim.corpus.chats import chat_column, chat_in, turns_of
from effdim.corpus.records import Record, record_of
from effdim.errors import EffdimError, did_you_mean
from effdim.settings import Settings

KEYWORDS = {
    "revision": "model.revision",
    "dtype": "model.dtype",
    "bos": "model.bos",
    "device_map": "model.device_map",
    "tf32": "model.tf32",
    "trust_remote_code": "model.trust_remote_code",
    "tokenizer": "model.tokenizer",
    "step": "model.step",
    "source": "dataset.source",
    "start_at": "dataset.start_at",
    "newlines": "dataset.newlines",
    "encoding": "dataset.encoding",
    "field": "dataset.field",
    "pack": "dataset.pack",
    "min_tokens": "dataset.min_tokens",
    "control": "control.kind",
    "block_size": "control.block_size",
    "threshold": "threshold",
    "views": "views",
    "site": "site",
    "count": "sample.count",
    "length": "sample.length",
    "offset": "sample.offset",
    "pool": "sample.pool",
    "stride": "sample.stride",
    "rows": "sample.rows",
    "draw": "sample.draw",
    "tokens": "sample.tokens",
    "seed": "seed",
    "device": "device",
    "twonn": "metrics.twonn",
    "halves": "metrics.halves",
    "extra": "metrics.extra",
    "keep_states": "keep.states",
    "keep_components": "keep.components",
    "ablation": "ablation.kind",
    "layers": "ablation.layers",
    "fit_windows": "ablation.fit_windows",
    "eval_windows": "ablation.eval_windows",
    "tolerance": "ablation.tolerance",
    "layer": "figures.layer",
    "cache_dir": "cache.dir",
    "name": "name",
    "at_layers": "layers",
    "loss": "metrics.loss",
    "shares": "metrics.shares",
    "drop": "ablation.drop",
    "task": "task.kind",
    "test": "task.test",
    "pair": "task.pair",
    "query_prefix": "task.query_prefix",
    "widths": "task.widths",
    "bases": "task.bases",
    "margin": "task.margin",
}
_SOURCE_LIKE = re.compile(r"(bundled:|\w+://)\S+|[\w~./*-]{1,300}\.[a-zA-Z]{2,8}", re.ASCII)


def records_from(text: Any, keywords: dict[str, Any]) -> list[Record] | None:
    """The records, or None if they come from a source. Either way, `keywords` gets a source."""
    if (text is None) == ("source" not in keywords):
        raise EffdimError("Give either a text or source=, such as source='bundled:prose'.")
    if text is None:
        return None
    if isinstance(text, os.PathLike):
        keywords["source"] = text
        return None
    # Iterating over a table or a mapping would give its column names, not its texts.
    is_list = isinstance(text, Iterable) and not isinstance(text, str | Mapping)
    texts = list(text) if is_list and not hasattr(text, "columns") else [text]
    records = [_record(each) for each in texts]
    if None in records:
        raise EffdimError(
            "The text must be a string, a Path, or a list of strings, of lists of token ids or "
            "of conversations."
        )
    if isinstance(text, str) and (_SOURCE_LIKE.fullmatch(text) or os.path.exists(text[:4096])):
        raise EffdimError(f"{text!r} names a file or a source. To read it, pass source={text!r}.")
    keywords["source"] = "text"
    return [each for each in records if each is not None]


def _record(value: Any) -> Record | None:
    if not isinstance(value, Mapping):
        return record_of(value.tolist() if hasattr(value, "tolist") else value)
    column = chat_column([value])
    return chat_in(value, column, turns_of(value[column]) or []) if column else None


def settings_from(keywords: dict[str, Any]) -> Settings:
    settings = Settings()
    settings.tracking.enabled = False
    settings.cache.enabled = keywords.get("cache_dir") is not None
    if blocks := re.fullmatch(r"block(\d+)", str(keywords.get("control"))):
        keywords = {"block_size": int(blocks[1])} | keywords | {"control": "block"}
    for keyword, value in keywords.items():
        if keyword not in KEYWORDS:
            hint = did_you_mean(keyword, KEYWORDS)
            raise TypeError(f"There is no setting {keyword!r}.{hint}")
        if keyword != "cache_dir" or value is not None:
            *groups, name = KEYWORDS[keyword].split(".")
            setattr(reduce(getattr, groups, settings), name, plain(value))
    return settings


def plain(value: Any) -> Any:
    """A value as JSON can hold it."""
    if isinstance(value, list | tuple | range | np.ndarray):
        return [plain(each) for each in value]
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    is_torch = type(value).__module__ == "torch"  # a dtype or a device
    return str(value).removeprefix("torch.") if is_torch else value
