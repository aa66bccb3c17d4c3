"""`effdim.measure`: one run from Python, with no Hydra and no MLflow."""

import os
from collections.abc import Iterable
from typing import Any

from effdim.api.keywords import plain, records_from, settings_from, with_keywords
from effdim.api.result import Result, result_of
from effdim.errors import EffdimError, warn_caller
from effdim.measuring.plan import Plan
from effdim.models.checkpoint import Checkpoint, open_checkpoint, wrap_module
from effdim.models.device import safe_after_fork
from effdim.models.wrappers import inner_model, unwrapped
from effdim.settings import Settings
from effdim.study import measure_plan, network_of, prepare


@with_keywords
def measure(
    model: Any,
    text: str | Iterable[Any] | os.PathLike[str] | None = None,
    *,
    tokenizer: Any = None,
    preset: str | None = None,
    **settings: Any,
) -> Result:
    """Measure a model's layers on a text.

    `model` is a hub id, a folder, or a loaded transformers model, which needs `tokenizer` and is
    left as it was found. `text` is the text itself, a list of records, a table or a `Path`;
    `source=` takes whatever `dataset.source` does. `preset` is one of a single run, such as
    "corpus". No file is written without `cache_dir`.
    """
    with safe_after_fork():
        plan = plan_for(model, text, tokenizer, settings | {"preset": preset})
        result = result_of(measure_plan(plan, network_of(plan)))
    warn_caller(*result.record.warnings)
    return result


def plan_for(model: Any, text: Any, tokenizer: Any, keywords: dict[str, Any]) -> Plan:
    keywords = dict(keywords)
    if isinstance(tokenizer, str | os.PathLike):
        keywords["tokenizer"] = tokenizer
        tokenizer = None
    elif tokenizer is not None and not hasattr(tokenizer, "all_special_ids"):
        raise EffdimError("tokenizer= takes a hub id, a folder or a loaded tokenizer.")
    records = records_from(text, keywords)
    settings = settings_from(keywords)
    if isinstance(model, str | os.PathLike):
        settings.model.id = os.fspath(model)
        settings.check()
        checkpoint = open_checkpoint(settings.model, tokenizer)
    else:
        checkpoint = _loaded(unwrapped(model), tokenizer, settings, keywords)
    return prepare(settings, checkpoint, records)


def _loaded(model: Any, tokenizer: Any, settings: Settings, given: dict[str, Any]) -> Checkpoint:
    inner = inner_model(model)
    dtype = plain(inner.dtype)
    device = plain(inner.device)
    own = {"dtype": [dtype], "device": ["auto", device, inner.device.type]}
    for keyword in ("dtype", "device", "revision", "device_map"):
        if given.get(keyword) is not None and plain(given[keyword]) not in own.get(keyword, []):
            raise EffdimError(
                f"A loaded model is used as it is ({dtype}, on {device}). "
                f"Drop {keyword}=, or pass the model's id instead."
            )
    settings.model.id = inner.name_or_path or type(inner).__name__
    settings.model.dtype = dtype
    settings.device = "auto" if device == "meta" else device.replace("mps:0", "mps")
    settings.check()
    return wrap_module(model, tokenizer, settings.model)
