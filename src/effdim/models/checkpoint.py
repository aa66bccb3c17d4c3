"""Everything about a model that can be known before its weights load."""

from dataclasses import dataclass, field, replace
from typing import Any

import torch
import transformers
from transformers.models.auto import modeling_auto

from effdim.corpus.window import Sample, Vocabulary
from effdim.errors import EffdimError, first_line
from effdim.models.adapter import Adapter, open_adapter
from effdim.models.ambiguity import check_choice_of_code, check_one_set_of_weights, own_code_error
from effdim.models.location import (
    FileVersion,
    Location,
    locate,
    locate_model,
    location_fingerprint,
    model_files,
)
from effdim.models.patches import PATCHED, patched_name
from effdim.models.quantization import quantization_of
from effdim.models.quiet import quiet
from effdim.models.settings import ModelSettings
from effdim.models.tokenizer import TOKENIZER_FILES, Tokenizers, load_tokenizers
from effdim.models.training import saved_losses
from effdim.models.vocabulary import vocabulary_of
from effdim.models.wrappers import inner_model

DEFAULT_LENGTH = 1024
_CONTEXT_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len", "context_length")
_NO_LIMIT = 10**9  # tokenizers spell "none" as a huge number


@dataclass(frozen=True, eq=False)
class Checkpoint:
    settings: ModelSettings
    location: Location
    fingerprint: str | None
    config: Any
    tokenizers: Tokenizers
    vocabulary: Vocabulary
    context: int | None
    module: Any = None  # a caller's own model
    adapter: Adapter | None = None
    files: tuple[list[FileVersion], ...] = ()  # of `sources`, as they were when fingerprinted
    warnings: tuple[str, ...] = ()
    losses: list[list[float]] = field(default_factory=list)  # steps of its training, and the loss
    quantization: dict[str, Any] | None = None  # the `method`, and its settings

    @property
    def sources(self) -> list[Location]:
        return [self.location, self.adapter.location] if self.adapter else [self.location]

    @property
    def width(self) -> int | None:
        return getattr(_text_config(self.config), "hidden_size", None)

    @property
    def blocks(self) -> int:
        replicated = self.adapter.replicated_blocks if self.adapter else None
        return replicated or int(_text_config(self.config).num_hidden_layers)

    @property
    def is_causal(self) -> bool:
        kind = self.config.model_type
        if getattr(self.config, "is_encoder_decoder", False):
            return False
        if self.adapter and not self.adapter.predicts_tokens:
            return False
        if kind in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES:
            return bool(getattr(self.config, "is_decoder", False))
        return (
            kind in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
            or kind in modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES
            or "AutoModelForCausalLM" in own_classes(self.config)
        )

    def reading_special_tokens(self) -> "Checkpoint":
        """Return it so that a special token's name in a text is that token, as for an embedder."""

        def encode(text: str) -> list[int]:
            text = text.lower() if self.tokenizers.lower_case else text
            return list(
                self.tokenizers.for_text(text, add_special_tokens=False, verbose=False)["input_ids"]
            )

        return replace(self, vocabulary=replace(self.vocabulary, encode=encode))

    def window_length(self, asked: int | None) -> int:
        if asked is None:
            return min(DEFAULT_LENGTH, self.context or DEFAULT_LENGTH)
        if self.context is not None and asked > self.context:
            raise EffdimError(
                f"sample.length={asked} is longer than the context of {self.settings.id}. "
                f"Use {self.context} or less."
            )
        return asked

    @property
    def has_changed(self) -> bool:
        return self.files != tuple(map(model_files, self.sources))

    def check_unchanged(self) -> None:
        if self.has_changed:
            raise EffdimError(
                f"The files of {self.settings.id} changed while they were being read. "
                "Repeat the run once they are saved, or measure a copy."
            )

    def check_ids(self, samples: list[Sample]) -> None:
        size = getattr(_text_config(self.config), "vocab_size", None)
        remedy = "Use the tokenizer that belongs to the model."
        if self.adapter:
            size = self.adapter.embeddings or size
            remedy += " If it added tokens, save the adapter with save_embedding_layers=True."
        largest = max(int(window.ids.max()) for sample in samples for window in sample)
        if size is not None and largest >= size:
            raise EffdimError(
                f"The text gives token id {largest}, but {self.settings.id} has only {size} "
                f"embeddings. {remedy}"
            )


def open_checkpoint(settings: ModelSettings, tokenizer: Any = None) -> Checkpoint:
    location, adapter_location = locate_model(settings)
    sources = [location, adapter_location] if adapter_location else [location]
    files = tuple(map(model_files, sources))  # first, so that any later change shows
    with quiet():
        try:
            check_choice_of_code(settings, location)
            check_one_set_of_weights(location)
            config = transformers.AutoConfig.from_pretrained(location.name, **location.options)
            adapter = open_adapter(adapter_location, config) if adapter_location else None
            has_own_tokenizer = adapter_location and adapter_location.file("tokenizer_config.json")
            tokenizers = _tokenizers(settings, tokenizer, sources[-1 if has_own_tokenizer else 0])
        except EffdimError:
            raise
        except Exception as error:  # transformers has no common class of errors
            raise load_error(settings.id, error) from None
        checkpoint = _described(settings, location, config, tokenizers)
    patched = patched_name()
    parts = list(map(location_fingerprint, sources, files))
    if settings.runs_own_code and own_classes(config):
        parts += ["own code", *_code_elsewhere(config)]
    checkpoint = replace(
        checkpoint,
        fingerprint=None if patched else "+".join(parts),
        adapter=adapter,
        files=files,
        losses=saved_losses(sources[-1]),
        warnings=(PATCHED.format(patched),) if patched else (),
    )
    checkpoint.check_unchanged()
    return checkpoint


def wrap_module(module: Any, tokenizer: Any, settings: ModelSettings) -> Checkpoint:
    """Return a caller's loaded model. It has no fingerprint, since it may change at any time."""
    location = Location(settings.id)
    if tokenizer is None and settings.tokenizer is None:
        tokenizer = getattr(module, "tokenizer", None)  # a SentenceTransformer has its own
        if tokenizer is None:
            raise EffdimError("A loaded model needs its tokenizer: pass tokenizer=.")
    with quiet():
        tokenizers = _tokenizers(settings, tokenizer, location)
        return _described(settings, location, inner_model(module).config, tokenizers, module)


def load_error(name: str, error: Exception) -> EffdimError:
    if "trust_remote_code" in str(error):
        return own_code_error(name)
    return EffdimError(
        f"Could not load {name}: {first_line(error)}\n"
        "It must be a text model with its config, weights and tokenizer, as transformers saves it."
    )


def own_classes(config: Any) -> dict[str, str]:
    """The model classes that come with a checkpoint, by the Auto class that loads each."""
    classes = getattr(config, "auto_map", None) or {}
    return {auto: path for auto, path in classes.items() if auto.startswith("AutoModel")}


def _code_elsewhere(config: Any) -> list[str]:
    """Fingerprints of the other repositories whose code it names, as "org/code--file.Class"."""
    fingerprints = set()
    for reference in own_classes(config).values():
        repository, _, path = reference.rpartition("--")
        if repository:
            location = locate(repository, None, (f"{path.partition('.')[0]}.py",), "auto_map")
            fingerprints.add(location_fingerprint(location, model_files(location)))
    return sorted(fingerprints)


def _tokenizers(settings: ModelSettings, given: Any, own: Location) -> Tokenizers:
    if given is not None:
        return Tokenizers(given, given)
    location = own
    if settings.tokenizer is not None:
        location = locate(settings.tokenizer, None, TOKENIZER_FILES, "model.tokenizer")
        location = replace(location, trust_remote_code=settings.runs_own_code)
    if settings.trust_remote_code is None and "auto_map" in location.json("tokenizer_config.json"):
        raise own_code_error(location.name)
    return load_tokenizers(location, settings.tokenizer or settings.id)


def _described(
    settings: ModelSettings,
    location: Location,
    config: Any,
    tokenizers: Tokenizers,
    module: Any = None,
) -> Checkpoint:
    if not isinstance(getattr(_text_config(config), "num_hidden_layers", None), int):
        raise EffdimError(
            f"Cannot read {settings.id} ({config.model_type}): its config has no number of "
            "layers. Only text models with one stack of blocks can be measured."
        )
    vocabulary = vocabulary_of(tokenizers, settings.bos, settings.tokenizer or settings.id)
    context = _context(config, tokenizers.main, module, settings.runs_own_code)
    return Checkpoint(
        settings,
        location,
        fingerprint=None,
        config=config,
        tokenizers=tokenizers,
        vocabulary=vocabulary,
        context=context,
        module=module,
        quantization=quantization_of(config, module),
    )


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
