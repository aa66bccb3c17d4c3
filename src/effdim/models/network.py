"""Loading the weights, once, and checking that they are all there."""

import copy
import gc
import inspect
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor, nn

from effdim.errors import EffdimError, first_line
from effdim.models.activations import activations_in_pieces
from effdim.models.anatomy import Anatomy, Unreadable, find_anatomy
from effdim.models.checkpoint import Checkpoint, load_error
from effdim.models.device import is_out_of_memory, memory_errors, precision_set, resolve_device
from effdim.models.quiet import quiet

PROBE_TOKENS = 12


@dataclass(frozen=True, eq=False)
class Network:
    name: str
    model: Any  # with its language-model head, if that was asked for
    trunk: nn.Module
    anatomy: Anatomy
    device: torch.device  # where its input goes
    probe: Tensor  # a few token ids, for checks of its behaviour


# The one trained model that this process holds, kept for the next job.
_held: dict[tuple[Any, ...], Network] = {}


def trained_network(checkpoint: Checkpoint, device: str, head: bool = False) -> Network:
    if checkpoint.module is not None:
        return _examined(checkpoint.module, checkpoint)
    settings, place = checkpoint.settings, resolve_device(device)
    key = (checkpoint.fingerprint, settings.dtype, settings.device_map, place)
    for has_head in {True, head}:
        if (*key, has_head) in _held:
            return _held[*key, has_head]
    release_network()
    model, missing = _load(checkpoint, place, head)
    network = _examined(model, checkpoint)
    _check_complete(network, missing, head)
    _held[*key, head] = network
    return network


def untrained_network(checkpoint: Checkpoint, device: str, seed: int) -> Network:
    """The same architecture as training would start it."""
    settings = checkpoint.settings
    # On the CPU and in float32, so that the seed alone decides the weights.
    with quiet(), memory_errors(), torch.random.fork_rng(devices=[]):
        # Not the bare seed, which may be the very one that the measured model started from.
        torch.default_generator.manual_seed(int(np.random.SeedSequence(seed).generate_state(1)[0]))
        model = _auto_class(checkpoint, head=False).from_config(
            copy.deepcopy(checkpoint.config),
            dtype=torch.float32,
            trust_remote_code=settings.trust_remote_code,
        )
        # Parameters only: buffers such as rotary frequencies stay float32 in a loaded model too.
        for parameter in model.parameters():
            parameter.data = parameter.data.to(getattr(torch, settings.dtype))
        model = _spread(model) if settings.device_map else model.to(resolve_device(device))
    return _examined(model.eval(), checkpoint)


def release_network() -> None:
    if _held:
        _held.clear()
        gc.collect()
        torch.cuda.empty_cache()


@contextmanager
def running(model: nn.Module, tf32: bool = False) -> Iterator[None]:
    """Evaluation mode at a known precision. Each module gets its own mode back."""
    modes = {module: module.training for module in model.modules()}
    with ExitStack() as stack:
        for context in (quiet(), memory_errors(), torch.no_grad(), precision_set(tf32)):
            stack.enter_context(context)
        stack.enter_context(activations_in_pieces(model))
        model.eval()
        try:
            yield
        finally:
            for module, training in modes.items():
                module.training = training


def _auto_class(checkpoint: Checkpoint, head: bool) -> Any:
    remote = getattr(checkpoint.config, "auto_map", {})
    only_causal = "AutoModelForCausalLM" in remote and "AutoModel" not in remote
    return transformers.AutoModelForCausalLM if head or only_causal else transformers.AutoModel


def _load(checkpoint: Checkpoint, device: torch.device, head: bool) -> tuple[Any, set[str]]:
    settings = checkpoint.settings
    with quiet(), memory_errors():
        try:
            model, report = _auto_class(checkpoint, head).from_pretrained(
                checkpoint.location.name,
                dtype=getattr(torch, settings.dtype),
                device_map=settings.device_map,
                output_loading_info=True,
                **checkpoint.location.options,
            )
        except Exception as error:
            if is_out_of_memory(error):
                raise
            raise load_error(settings.id, error) from None
        return model if settings.device_map else model.to(device), set(report["missing_keys"])


def _spread(model: Any) -> Any:
    from accelerate import dispatch_model, infer_auto_device_map

    whole = list(model._no_split_modules or [])
    return dispatch_model(model, infer_auto_device_map(model, no_split_module_classes=whole))


def _examined(model: Any, checkpoint: Checkpoint) -> Network:
    name = checkpoint.settings.id
    trunk = model.base_model
    if "decoder_input_ids" in inspect.signature(trunk.forward).parameters:
        trunk = trunk.get_encoder()
    devices = (each.device for each in trunk.parameters() if not each.is_meta)
    device = next(devices, torch.device("cpu"))
    length = min(PROBE_TOKENS, checkpoint.context or PROBE_TOKENS)
    probe = torch.tensor(
        np.resize(checkpoint.vocabulary.ordinary[:length], (1, length)), device=device
    )
    with running(model):
        try:
            anatomy = find_anatomy(trunk, checkpoint.blocks, probe)
        except Exception as error:
            if is_out_of_memory(error):
                raise
            cause = (
                error
                if isinstance(error, Unreadable)
                else f"it fails on text ({first_line(error)})"
            )
            raise EffdimError(
                f"Cannot read {name} ({checkpoint.config.model_type}): {cause}.\n"
                "Only text models with one stack of blocks on a residual stream can be measured."
            ) from None
    return Network(name, model, trunk, anatomy, device, probe)


def _check_complete(network: Network, missing: set[str], head: bool) -> None:
    """transformers fills missing weights with random ones, and only logs it."""
    modules = (
        set(network.model.modules())
        if head
        else set(network.trunk.modules()) - network.anatomy.unused
    )
    needed = {id(each) for module in modules for each in module.parameters(recurse=False)}
    parameters = network.model.named_parameters(remove_duplicate=False)
    lacking = sorted(name for name, each in parameters if name in missing and id(each) in needed)
    if lacking:
        raise EffdimError(
            f"{network.name} lacks {len(lacking)} of the weights that this run needs, such as "
            f"{lacking[0]}.\nThey would be random. Use a complete checkpoint."
        )
