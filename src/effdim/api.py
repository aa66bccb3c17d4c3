"""`effdim.measure`: one run from Python, with no Hydra and no MLflow."""

import os
import re
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from functools import reduce
from typing import Any

import numpy as np

from effdim.dotted import flatten
from effdim.errors import EffdimError, did_you_mean
from effdim.models.checkpoint import Checkpoint, open_checkpoint, wrap_module
from effdim.result import Result
from effdim.settings import Settings
from effdim.study import run_study

# A keyword is the last part of its key, apart from these.
_KEYWORDS = {
    key.rpartition(".")[2]: key
    for key in flatten(asdict(Settings()))
    if not key.startswith(("cache.", "tracking.")) and not key.endswith((".kind", ".id"))
} | {"control": "control.kind", "ablation": "ablation.kind", "cache_dir": "cache.dir"}

_SOURCE_LIKE = re.compile(r"(bundled:|\w+://)\S+|[\w~./*-]{1,300}\.[a-zA-Z]{2,8}", re.ASCII)


def measure(
    model: Any,
    text: str | Iterable[str] | os.PathLike[str] | None = None,
    *,
    tokenizer: Any = None,
    **settings: Any,
) -> Result:
    """Measure a model's layers on a text.

    `model` is a hub id, a folder, or a loaded transformers model, which needs `tokenizer` and is
    left as it was found. `text` is the text itself, a list of records, or a `Path`; `source=`
    takes whatever `dataset.source` does. The other keywords are the settings, named by the last
    part of their keys: `threshold=0.99`, `control="none"`, `count=2`. No file is written unless
    `cache_dir` is given.
    """
    if tokenizer is not None and not hasattr(tokenizer, "all_special_ids"):
        raise EffdimError("tokenizer= takes a loaded tokenizer, such as AutoTokenizer gives.")
    texts = _texts(text, settings)
    chosen = _settings(settings)
    if isinstance(model, str | os.PathLike):
        chosen.model.id = os.fspath(model)
        chosen.check()
        checkpoint = open_checkpoint(chosen.model, tokenizer)
    else:
        checkpoint = _loaded(model, tokenizer, chosen, settings)
    result = run_study(chosen, checkpoint, texts)
    for message in result.record.warnings:
        warnings.warn(message, stacklevel=2)
    return result


def _texts(text: Any, keywords: dict[str, Any]) -> list[str] | None:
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
    if not all(isinstance(each, str) for each in texts):
        raise EffdimError("The text must be a string, a list of strings or a Path.")
    if isinstance(text, str) and (_SOURCE_LIKE.fullmatch(text) or os.path.exists(text[:4096])):
        raise EffdimError(f"{text!r} names a file or a source. To read it, pass source={text!r}.")
    keywords["source"] = "text"
    return texts


def _settings(keywords: dict[str, Any]) -> Settings:
    settings = Settings()
    settings.tracking.enabled = False
    settings.cache.enabled = keywords.get("cache_dir") is not None
    if blocks := re.fullmatch(r"block(\d+)", str(keywords.get("control"))):
        keywords = {"block_size": int(blocks[1])} | keywords | {"control": "block"}
    for keyword, value in keywords.items():
        if keyword not in _KEYWORDS:
            hint = did_you_mean(keyword, _KEYWORDS)
            raise TypeError(f"measure() has no setting {keyword!r}.{hint}")
        if keyword != "cache_dir" or value is not None:
            *groups, name = _KEYWORDS[keyword].split(".")
            setattr(reduce(getattr, groups, settings), name, _plain(value))
    return settings


def _plain(value: Any) -> Any:
    """A value as JSON can hold it."""
    if isinstance(value, list | tuple | range | np.ndarray):
        return [_plain(each) for each in value]
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    is_torch = type(value).__module__ == "torch"  # a dtype or a device
    return str(value).removeprefix("torch.") if is_torch else value


def _loaded(model: Any, tokenizer: Any, settings: Settings, given: dict[str, Any]) -> Checkpoint:
    if not hasattr(model, "base_model"):
        raise EffdimError("The model must be a hub id, a folder or a transformers model.")
    if tokenizer is None:
        raise EffdimError("A loaded model needs its tokenizer: pass tokenizer=.")
    dtype, device = _plain(model.dtype), _plain(model.device)
    own = {"dtype": [dtype], "device": ["auto", device, model.device.type]}
    for keyword in ("dtype", "device", "revision", "device_map"):
        if given.get(keyword) is not None and _plain(given[keyword]) not in own.get(keyword, []):
            raise EffdimError(
                f"A loaded model is used as it is ({dtype}, on {device}). "
                f"Drop {keyword}=, or pass the model's id instead."
            )
    settings.model.id = model.name_or_path or type(model).__name__
    settings.model.dtype = dtype
    settings.device = "auto" if device == "meta" else device.replace("mps:0", "mps")
    settings.check()
    return wrap_module(model, tokenizer, settings.model, hashed=settings.cache.enabled)
