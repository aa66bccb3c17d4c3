"""A model that is ready to be measured: loaded once, examined, and checked."""

import gc
import inspect
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor, nn

from effdim.corpus.window import Vocabulary
from effdim.errors import EffdimError, first_line
from effdim.models.accounting import (
    check_nothing_dropped,
    check_nothing_missing,
    check_whole,
)
from effdim.models.anatomy import Anatomy, Unreadable, find_anatomy
from effdim.models.checkpoint import Checkpoint, own_classes
from effdim.models.device import is_out_of_memory, memory_errors, precision_set, resolve_device
from effdim.models.loading import classes_to_try, load
from effdim.models.quiet import quiet
from effdim.models.trace import Forward, first_token_only, hooked, run
from effdim.models.untrained import initialised
from effdim.models.wrappers import adds_only_a_head, inner_model

PROBE_TOKENS = 12


@dataclass(frozen=True, eq=False)
class Network:
    name: str
    model: Any  # with its language-model head, if that was asked for
    trunk: nn.Module
    forward: Forward  # runs the trunk as the model does
    anatomy: Anatomy
    device: torch.device  # where its input goes
    probe: Tensor  # a few token ids, for checks of its behaviour
    vocabulary: Vocabulary
    warnings: tuple[str, ...]
    dequantized: bool = False  # a quantised checkpoint that runs here with plain weights


# The one trained model that this process holds, kept for the next job.
_held: dict[tuple[Any, ...], Network] = {}


def trained_network(checkpoint: Checkpoint, device: str, head: bool = False) -> Network:
    if checkpoint.module is not None:
        return _examined(checkpoint.module, checkpoint)
    settings = checkpoint.settings
    place = resolve_device(device)
    key = (checkpoint.fingerprint or checkpoint, settings.dtype, settings.device_map, place)
    network = _held.get((*key, True)) or _held.get((*key, head))
    if network is None:
        release_network()
        network = _first_that_fits(checkpoint, place, head)
        _held[*key, head] = network
    return replace(network, name=settings.id, vocabulary=checkpoint.vocabulary)


def untrained_network(checkpoint: Checkpoint, device: str, seed: int, head: bool) -> Network:
    release_network()  # or the device would hold two models
    return _examined(initialised(checkpoint, resolve_device(device), seed, head), checkpoint)


def release_network() -> None:
    if _held:
        _held.clear()
        gc.collect()
        torch.cuda.empty_cache()


@contextmanager
def running(model: nn.Module, tf32: bool = False) -> Iterator[None]:
    """Evaluation mode at a known precision. Modes and random state are as before afterwards."""
    modes = {module: module.training for module in model.modules()}
    with ExitStack() as stack:
        for context in (quiet(), memory_errors(), torch.no_grad(), precision_set(tf32)):
            stack.enter_context(context)
        stack.enter_context(torch.random.fork_rng(devices=[]))
        if "torch._dynamo" in sys.modules:  # compiled code would not call our hooks
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        # Not eval(), which a class may use to swap kernels or merge weights.
        for module in modes:
            module.training = False
        try:
            yield
        finally:
            for module, training in modes.items():
                module.training = training


def _first_that_fits(checkpoint: Checkpoint, device: torch.device, head: bool) -> Network:
    refusals = []
    for kind in classes_to_try(checkpoint, head):
        try:
            return _checked(kind, checkpoint, device, head)
        except EffdimError as error:
            refusals.append(str(error))  # not the error, whose traceback holds the model
    raise EffdimError(refusals[0])


def _checked(kind: Any, checkpoint: Checkpoint, device: torch.device, head: bool) -> Network:
    loaded = load(kind, checkpoint, device)
    is_stock = type(inner_model(loaded.model)).__module__.startswith("transformers.")
    if is_stock and checkpoint.settings.runs_own_code and own_classes(checkpoint.config):
        raise EffdimError(
            f"The code of {checkpoint.settings.id} has no {kind.__name__}, which this run needs.\n"
            "If transformers' own class computes the same, use model.trust_remote_code=false."
        )
    network = _examined(loaded.model, checkpoint)
    anatomy = network.anatomy
    needed = set(loaded.model.modules()) if head else set(network.trunk.modules()) - anatomy.unused
    check_nothing_missing(loaded, needed, network.name)
    check_nothing_dropped(loaded, anatomy, network.name)
    check_whole(loaded, anatomy, network.name)
    is_quantized = getattr(inner_model(loaded.model), "is_quantized", False)
    return replace(
        network,
        warnings=(*network.warnings, *loaded.warnings),
        dequantized=checkpoint.quantization is not None and not is_quantized,
    )


def _examined(model: Any, checkpoint: Checkpoint) -> Network:
    name = checkpoint.settings.id
    trunk, forward = _trunk_of(model)
    devices = (each.device for each in trunk.parameters() if not each.is_meta)
    device = next(devices, torch.device("cpu"))
    length = min(PROBE_TOKENS, checkpoint.context or PROBE_TOKENS)
    probe = torch.tensor(
        np.resize(checkpoint.vocabulary.ordinary[:length], (1, length)), device=device
    )
    with running(model):
        try:
            anatomy = find_anatomy(trunk, forward, checkpoint.blocks, probe)
        except Exception as error:
            if is_out_of_memory(error):
                raise
            is_ours = isinstance(error, Unreadable)
            cause = error if is_ours else f"it fails on text ({first_line(error)})"
            raise EffdimError(
                f"Cannot read {name} ({checkpoint.config.model_type}): {cause}.\n"
                "Only text models with one stack of blocks on a residual stream can be measured."
            ) from None
    warnings = []
    if checkpoint.width not in (None, anatomy.width):
        warnings.append(
            f"The blocks pass on {anatomy.width} numbers a token, where hidden_size is "
            f"{checkpoint.width}. If those are several streams side by side, the counts cover "
            "them all, and the last layer is not the model's output."
        )
    vocabulary = checkpoint.vocabulary
    return Network(name, model, trunk, forward, anatomy, device, probe, vocabulary, tuple(warnings))


def _trunk_of(model: Any) -> tuple[nn.Module, Forward]:
    inner = inner_model(model)
    trunk = inner.base_model
    has_decoder = "decoder_input_ids" in inspect.signature(trunk.forward).parameters
    if has_decoder:
        trunk = trunk.get_encoder()
    takes_features = hasattr(model, "default_prompt_name")  # a SentenceTransformer
    if model is trunk or takes_features or (model is inner and adds_only_a_head(model)):
        return trunk, partial(run, trunk)
    head = inner.get_output_embeddings()

    def through_the_model(ids: Tensor) -> Any:
        more = {"decoder_input_ids": ids[:, :1]} if has_decoder else {}
        with hooked([head], first_token_only) if head else _any_batch(inner):
            return run(model, ids, **more)

    return trunk, through_the_model


def _any_batch(model: Any) -> AbstractContextManager[Any]:
    """A classifier refuses a batch unless it has a padding id, which only its head reads."""
    config = model.config.get_text_config()
    if "SequenceClassification" in type(model).__name__ and config.pad_token_id is None:
        return patch.object(config, "pad_token_id", 0)
    return nullcontext()
