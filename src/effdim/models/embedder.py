"""A sentence-transformers model, which prepares its own texts and pools its own states."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

from effdim.errors import EffdimError, first_line
from effdim.models.checkpoint import Checkpoint
from effdim.models.device import resolve_device
from effdim.models.loading import loading
from effdim.models.network import release_network, running
from effdim.models.quiet import quiet
from effdim.models.wrappers import inner_model

POOLINGS = {"mean": "mean", "first": "cls", "last": "lasttoken"}  # by sample.rows
TASKS = {"encode": None, "encode_query": "query", "encode_document": "document"}
_TEXTS_AT_ONCE = 256


@dataclass(frozen=True)
class Embedder:
    model: Any  # a SentenceTransformer, which may be the caller's
    after: list[Any]  # the modules that follow its transformer
    length: int | None

    @property
    def pooling(self) -> Any:
        return next((each for each in self.after if hasattr(each, "pooling_mode")), None)

    @property
    def digest(self) -> str:
        """Of all that follows the transformer, which is no part of the model's fingerprint."""
        configs: list[Any] = [getattr(each, "get_config_dict", dict)() for each in self.after]
        parts = [list(map(repr, self.after)), configs, self.model.truncate_dim]
        digest = hashlib.sha256(json.dumps(parts, default=str).encode())
        for weights in (x for each in self.after for x in each.state_dict().values()):
            digest.update(weights.cpu().float().numpy().tobytes())
        return digest.hexdigest()

    def with_rows(self, rows: str) -> "Embedder":
        """Return it with the pooling that `sample.rows` names."""
        from sentence_transformers.sentence_transformer.modules import Pooling

        own = self.pooling
        width = inner_model(self.model).config.get_text_config().hidden_size
        pooling = Pooling(width, POOLINGS[rows], getattr(own, "include_prompt", True))
        fits = own and own.get_embedding_dimension() == width
        after = [pooling if each is own else each for each in self.after] if fits else [pooling]
        return replace(self, after=after)

    def prompt(self, method: str) -> str | None:
        """Return what one of its methods puts before a text, by watching it do so."""
        watching = patch.object(self.model, "preprocess", side_effect=InterruptedError)
        with watching as watched, running(self.model), suppress(InterruptedError):
            getattr(self.model, method)(["a"], show_progress_bar=False)
        return watched.call_args.kwargs.get("prompt") or None

    def token_ids(
        self, texts: list[str], prompt: str | None, method: str
    ) -> Iterator[tuple[np.ndarray, int]]:
        """Yield each text's ids, and how many of the first are left out of the pooling."""
        task = {"task": TASKS[method]} if TASKS[method] else {}
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            with self._as_asked():
                batch = self.model.preprocess(
                    texts[start : start + _TEXTS_AT_ONCE], prompt=prompt, **task
                )
            skipped = 0 if self.pools_prompt else int(batch.get("prompt_length", 0))
            for ids, mask in zip(
                batch["input_ids"].numpy(), batch["attention_mask"].numpy(), strict=True
            ):
                yield ids[mask > 0].astype("<i8"), skipped

    @property
    def pools_prompt(self) -> bool:
        return bool(getattr(self.pooling, "include_prompt", True))

    def vectors(self, states: Any, ids: np.ndarray, kept: np.ndarray, method: str) -> np.ndarray:
        """Return a text's vector in each layer, from its states at the positions that are kept.

        Call it within `running`.
        """
        like = next((x for each in self.after for x in each.parameters()), torch.as_tensor(states))
        tokens = like.new_zeros((len(states), len(ids), states.shape[-1]))
        tokens[:, kept] = torch.as_tensor(states).to(like)
        mask = torch.zeros(tokens.shape[:2], dtype=torch.long, device=like.device)
        skipped = 0 if self.pools_prompt else int(kept[0])
        mask[:, np.r_[:skipped, kept]] = 1
        features: dict[str, Any] = {
            "token_embeddings": tokens,
            "attention_mask": mask,
            "prompt_length": skipped,
            "input_ids": torch.as_tensor(ids).to(mask).expand_as(mask),
            "task": TASKS[method],
        }
        try:
            for module in self.after:
                features = module(features)
        except Exception as error:  # the modules may be anyone's
            raise EffdimError(
                f"The model's own modules fail on one layer's states ({first_line(error)}). "
                "Name a plain pooling, such as sample.rows=mean, and keep site=normed."
            ) from None
        return features["sentence_embedding"][:, : self.model.truncate_dim].float().cpu().numpy()

    def encode(self, texts: list[str], prompts: dict[str, Any], method: str) -> np.ndarray:
        """Return the model's own vectors, with the prompt that its method has here."""
        with self._as_asked(), running(self.model):
            return getattr(self.model, method)(
                texts, prompt=prompts[method] or "", batch_size=1, show_progress_bar=False
            )

    @contextmanager
    def _as_asked(self) -> Iterator[None]:
        """Give the model these modules and this length for a while."""
        length = self.model.max_seq_length
        names = [*self.model._modules, *range(len(self.after))]
        modules = dict(zip(map(str, names), [self.model[0], *self.after], strict=False))
        self.model.max_seq_length = self.length
        try:
            with quiet(), patch.dict(self.model._modules, modules, clear=True):
                yield
        finally:
            self.model.max_seq_length = length


def embedder_of(checkpoint: Checkpoint, device: str = "cpu") -> Embedder | None:
    """Return None for a model that is not sentence-transformers'."""
    model = checkpoint.module
    location = replace(checkpoint.sources[-1], subfolder="")
    if model is None and location.file("modules.json", must_know=True):
        # The library would take a file that it cannot fetch for one that is absent.
        location.file("config_sentence_transformers.json", must_know=True)
        checkpoint.sources[-1].file("sentence_bert_config.json", must_know=True)
        from sentence_transformers import SentenceTransformer

        place = resolve_device(device)
        if place.type != "cpu":
            release_network()  # or it would hold two models
        dtype = {"dtype": getattr(torch, checkpoint.settings.dtype)}
        with loading(checkpoint.settings.id):
            model = SentenceTransformer(
                location.name, device=str(place), model_kwargs=dtype, **location.options
            ).eval()
    if not hasattr(model, "default_prompt_name"):
        return None
    limits = [each for each in (model.max_seq_length, checkpoint.context) if each and each < 10**9]
    return Embedder(model, list(model)[1:], min(limits, default=None))
