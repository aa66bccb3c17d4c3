"""Seeing through what a loaded model is wrapped in."""

from typing import Any

import transformers
from torch import nn

from effdim.errors import EffdimError

_SHARDED = ("DTensor", "FlatParameter")


def unwrapped(model: Any) -> Any:
    """Without the wrappers that change how fast or where it runs, but not what it computes."""
    while isinstance(model, nn.Module):
        if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
            model = model.module
        elif "_orig_mod" in model._modules:  # torch.compile
            model = model._orig_mod
        else:
            break
    return model


def inner_model(model: Any) -> Any:
    """The one transformers model that `model` is, or holds."""
    found = _outermost(model) if isinstance(model, nn.Module) else []
    if len(found) != 1:
        raise EffdimError(
            "The model must be a hub id, a folder or one transformers model. For any other, "
            "pass its hidden states to effdim.from_states."
        )
    is_sharded = any(
        type(x).__name__ in _SHARDED or hasattr(x, "ds_id") for x in model.parameters()
    )
    if is_sharded or any("FullySharded" in type(x).__name__ for x in model.modules()):
        raise sharded_error()
    return found[0]


def sharded_error() -> EffdimError:
    return EffdimError(
        "The model's weights are sharded (FSDP, DeepSpeed ZeRO-3 or tensor parallelism), so one "
        "process cannot run it. Measure its saved checkpoints instead."
    )


def adds_only_a_head(model: nn.Module) -> bool:
    """Whether its trunk computes the same when called alone. Only stock classes are known to."""
    is_stock = type(model).forward.__module__.startswith("transformers.")
    # accelerate's own forward only casts, or moves between devices.
    is_accelerates = "_original_forward" in vars(model) or "_old_forward" in vars(model)
    is_patched = "forward" in vars(model) and not is_accelerates
    return is_stock and not is_patched and not model._forward_pre_hooks


def _outermost(module: nn.Module) -> list[nn.Module]:
    if isinstance(module, transformers.PreTrainedModel):
        return [module]
    return list(dict.fromkeys(x for child in module.children() for x in _outermost(child)))
