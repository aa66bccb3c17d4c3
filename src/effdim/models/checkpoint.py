"""Everything about a model that can be known before its weights load."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.models.auto import modeling_auto

from effdim.corpus.window import Sample, Vocabulary
from effdim.errors import EffdimError, first_line
from effdim.models.fingerprint import folder_fingerprint, folder_version, module_fingerprint
from effdim.models.location import Location, locate
from effdim.models.quiet import quiet
from effdim.models.settings import ModelSettings
from effdim.models.vocabulary import vocabulary_of

DEFAULT_LENGTH = 1024
_CONTEXT_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len", "context_length")
_NO_LIMIT = 10**9  # tokenizers spell "none" as a huge number


@dataclass(frozen=True, eq=False)
class Checkpoint:
    settings: ModelSettings
    location: Location
    fingerprint: str | None
    config: Any
    vocabulary: Vocabulary
    context: int | None
    module: Any = None  # a caller's own model

    @property
    def blocks(self) -> int:
        return int(_text_config(self.config).num_hidden_layers)

    @property
    def is_causal(self) -> bool:
        kind = self.config.model_type
        if getattr(self.config, "is_encoder_decoder", False):
            return False
        if kind in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES:
            return bool(getattr(self.config, "is_decoder", False))
        remote = getattr(self.config, "auto_map", {})
        return (
            kind in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
            or "AutoModelForCausalLM" in remote
        )

    def window_length(self, asked: int | None) -> int:
        if asked is None:
            return min(DEFAULT_LENGTH, self.context or DEFAULT_LENGTH)
        if self.context is not None and asked > self.context:
            raise EffdimError(
                f"sample.length={asked} is longer than the context of {self.settings.id}. "
                f"Use {self.context} or less."
            )
        return asked

    def check_ids(self, samples: list[Sample]) -> None:
        size = getattr(_text_config(self.config), "vocab_size", None)
        largest = max(int(window.ids.max()) for sample in samples for window in sample)
        if size is not None and largest >= size:
            raise EffdimError(
                f"The tokenizer gives id {largest}, but {self.settings.id} has only {size} "
                "embeddings. Use the tokenizer that belongs to the model."
            )


def open_checkpoint(settings: ModelSettings, tokenizer: Any = None) -> Checkpoint:
    location = locate(settings)
    with quiet():
        try:
            config = transformers.AutoConfig.from_pretrained(location.name, **location.options)
            if tokenizer is None:
                version = location.commit or folder_version(Path(location.name))
                tokenizer = _tokenizer(location, version)
        except Exception as error:  # transformers has no common class of errors
            raise load_error(settings.id, error) from None
        name, commit = location.name, location.commit
        fingerprint = f"{name}@{commit}" if commit else folder_fingerprint(Path(name))
        return _described(settings, location, fingerprint, config, tokenizer)


def wrap_module(module: Any, tokenizer: Any, settings: ModelSettings, hashed: bool) -> Checkpoint:
    """A caller's loaded model. Hashing reads every weight, so it is done only for a cache."""
    fingerprint = module_fingerprint(module) if hashed else None
    with quiet():
        return _described(
            settings, Location(settings.id), fingerprint, module.config, tokenizer, module
        )


def load_error(name: str, error: Exception) -> EffdimError:
    if "trust_remote_code" in str(error):
        return EffdimError(
            f"{name} comes with its own code, which runs only when asked for.\n"
            "Read that code, then add model.trust_remote_code=true."
        )
    return EffdimError(
        f"Could not load {name}: {first_line(error)}\n"
        "It must be a text model with its config, weights and tokenizer, as transformers saves it."
    )


@lru_cache(maxsize=1)
def _tokenizer(location: Location, version: Hashable) -> Any:
    """Kept for the next job, because tokenizers 0.23 never frees an instance's word cache."""
    return transformers.AutoTokenizer.from_pretrained(location.name, **location.options)


def _described(
    settings: ModelSettings,
    location: Location,
    fingerprint: str | None,
    config: Any,
    tokenizer: Any,
    module: Any = None,
) -> Checkpoint:
    if not isinstance(getattr(_text_config(config), "num_hidden_layers", None), int):
        raise EffdimError(
            f"Cannot read {settings.id} ({config.model_type}): its config has no number of "
            "layers. Only text models with one stack of blocks can be measured."
        )
    vocabulary = vocabulary_of(tokenizer, settings.bos, settings.id)
    context = _context(config, tokenizer, module, settings.trust_remote_code)
    return Checkpoint(settings, location, fingerprint, config, vocabulary, context, module)


def _text_config(config: Any) -> Any:
    return getattr(config, "text_config", None) or config


def _context(config: Any, tokenizer: Any, module: Any, trust_remote_code: bool) -> int | None:
    limits = [getattr(_text_config(config), key, None) for key in _CONTEXT_KEYS]
    # The tokenizer's figure comes last: it is often a fine-tuning length, not the model's limit.
    limits.append(getattr(tokenizer, "model_max_length", None))
    limit = next((each for each in limits if isinstance(each, int) and 0 < each < _NO_LIMIT), None)
    if limit is None or getattr(config, "pad_token_id", None) is None:
        return limit
    # RoBERTa and its kin count positions from after the padding id, which their table shows.
    if module is None:
        try:
            with torch.device("meta"):
                module = transformers.AutoModel.from_config(
                    config, trust_remote_code=trust_remote_code
                )
        except Exception:
            return limit  # loading the weights will say what is wrong
    for name, table in module.named_modules():
        is_positions = "position" in name and isinstance(table, torch.nn.Embedding)
        if is_positions and table.num_embeddings == limit and table.padding_idx is not None:
            return limit - table.padding_idx - 1
    return limit
