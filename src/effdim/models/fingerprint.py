"""What makes a loaded model the same model: all that its modules hold, and the code they run.

It admits only what it understands. Anything else gives no fingerprint, and so no cache.
"""

import hashlib
import sys
from collections.abc import Iterator, Mapping
from enum import Enum
from functools import partial
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

import torch
import transformers
from torch import nn

# Their code changes only with their release. A caller's own can change at any time.
_LIBRARIES = (
    "torch",
    "transformers",
    "accelerate",
    "huggingface_hub",
    "kernels",
    "safetensors",
    "typing_extensions",
)
# Names, and bookkeeping that the measured states do not depend on.
_IGNORED = {
    "_attn_was_changed",
    "_commit_hash",
    "_hook",
    "_is_hf_initialized",
    "_name_or_path",
    "_output_capturing_hooks_installed",
    "_require_grads_hook",
    "_require_grads_hooks",
    "_weight_conversions",
    "generation_config",
    "name_or_path",
    "training",  # it is measured in evaluation mode
}
# Of torch's tables of hooks, the only ones that act in a forward pass.
_FORWARD_HOOKS = ("_forward_hooks", "_forward_pre_hooks")
# transformers' own hooks, which hand on what they are given.
_OBSERVERS = ("output_capturing_hook", "make_inputs_require_grads")
_TORCH_STATE = set(vars(nn.Module())) - {"_parameters", "_buffers", "_modules"}
_PLAIN = (type(None), bool, int, float, str, bytes, torch.dtype, torch.Size)


class _Unknown(Exception):
    """Something that may act on the states, and whose identity cannot be established."""


def module_fingerprint(model: nn.Module) -> str | None:
    """Reads every weight. None where it cannot tell one model from another."""
    digest = hashlib.sha256()
    try:
        # Code first, so that no weight is read in vain.
        digest.update(repr(_code_of(model)).encode())
        for part in _contents(model, {}):
            digest.update(part.encode() + b"\0" if isinstance(part, str) else part)
    except (_Unknown, RecursionError):  # a list may hold itself
        return None
    return "sha256:" + digest.hexdigest()


def _contents(value: Any, seen: dict[int, tuple[int, Any]]) -> Iterator[Any]:
    """Strings and bytes that determine the value. `seen` keeps each value, so its id stays its."""
    if type(value) in _PLAIN or isinstance(value, Enum):
        yield repr(value)
    elif isinstance(value, torch.device):
        yield "device"  # placement is no part of a model
    elif isinstance(value, type | BuiltinFunctionType):
        yield _stock_name(value)
    elif type(value) in (list, tuple):
        yield f"{len(value)} items"
        for item in value:
            yield from _contents(item, seen)
    elif isinstance(value, set | frozenset):
        yield from _contents(sorted(value, key=repr), seen)
    elif isinstance(value, dict):
        yield _stock_name(type(value))
        yield from _contents(list(value.items()), seen)
    elif id(value) in seen:
        yield f"shared {seen[id(value)][0]}"
    else:
        seen[id(value)] = len(seen), value
        if isinstance(value, torch.Tensor):
            yield from _tensor_contents(value)
        else:
            yield _stock_name(type(value))
            yield from _contents(_parts(value), seen)


def _tensor_contents(tensor: torch.Tensor) -> Iterator[Any]:
    is_plain = type(tensor) in (torch.Tensor, nn.Parameter) and tensor.layout == torch.strided
    if not is_plain or tensor.is_meta or tensor.is_quantized:
        raise _Unknown
    yield f"{tensor.dtype} {tuple(tensor.shape)}"
    flat = tensor.detach().cpu().flatten()
    if flat.stride(0) != 1:
        flat = flat.clone(memory_format=torch.contiguous_format)
    yield flat.view(torch.uint8).numpy()


def _parts(value: Any) -> Any:
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, FunctionType):
        captured = [cell.cell_contents for cell in value.__closure__ or ()]
        return [_function_name(value), value.__defaults__, value.__kwdefaults__, captured]
    # Other objects, such as a random generator, may keep their state where it cannot be read.
    if not hasattr(value, "__dict__") or type(value).__module__.split(".")[0] not in _LIBRARIES:
        raise _Unknown
    ignored = _IGNORED | _TORCH_STATE if isinstance(value, nn.Module) else _IGNORED
    return {name: part for name, part in sorted(vars(value).items()) if name not in ignored}


def _code_of(model: nn.Module) -> list[Any]:
    """The functions that a forward pass can reach, each by where it was defined."""
    if nn.modules.module._global_forward_hooks or nn.modules.module._global_forward_pre_hooks:
        raise _Unknown
    code: list[Any] = []
    for module in model.modules():
        for hook in (each for table in _FORWARD_HOOKS for each in vars(module)[table].values()):
            if not isinstance(hook, FunctionType) or not _function_name(hook).endswith(_OBSERVERS):
                raise _Unknown
    kinds = {kind for module in model.modules() for kind in type(module).__mro__[:-1]}
    for kind in sorted(kinds, key=_stock_name):
        code += _functions_in(vars(kind))
    files = {kind.__module__ for kind in kinds if "forward" in vars(kind)}
    configs = (getattr(module, "config", None) for module in model.modules())
    attentions = {str(getattr(config, "_attn_implementation", None)) for config in configs}
    # Asked for only here, since they take seconds to import and a cached run needs neither.
    for registry in (transformers.AttentionInterface(), transformers.AttentionMaskInterface()):
        chosen = {name: registry[name] for name in attentions if name in registry}
        code += _functions_in(chosen)
        files |= {getattr(function, "__module__", "") for function in chosen.values()}
    for name in sorted({*files, "torch.nn.functional"} & set(sys.modules)):
        code += _functions_in(vars(sys.modules[name]))
    # Only searched for a caller's patches, since torch rewraps some of these as it is used.
    for namespace in (torch, torch.Tensor):
        for value in list(vars(namespace).values()):
            if isinstance(value, FunctionType):
                _function_name(value)
    return code


def _functions_in(namespace: Mapping[str, Any]) -> list[tuple[str, str]]:
    found = []
    for name, value in sorted(namespace.items()):
        if name.startswith("__") and name != "__call__":
            continue
        if name.endswith("_cached_value"):  # what transformers has found out about a class so far
            continue
        while isinstance(value, partial | MethodType | staticmethod | classmethod):
            value = value.func if isinstance(value, partial) else value.__func__
        if isinstance(value, property):
            value = value.fget
        if isinstance(value, FunctionType):
            found.append((name, _function_name(value)))
        elif isinstance(value, BuiltinFunctionType):
            found.append((name, value.__name__))
        elif type(value) in _PLAIN:
            found.append((name, repr(value)))
        elif callable(value) and not isinstance(value, type):
            found.append((name, _stock_name(type(value))))
    return found


def _function_name(function: FunctionType) -> str:
    """By its code, since functools.wraps lends a patch the name of what it replaces."""
    home = function.__globals__.get("__name__", "")
    if not _is_stock(home):
        raise _Unknown
    name = f"{home}.{function.__code__.co_qualname}"
    wrapped = getattr(function, "__wrapped__", None)
    return f"{name} of {_function_name(wrapped)}" if isinstance(wrapped, FunctionType) else name


def _stock_name(value: Any) -> str:
    if not _is_stock(value.__module__ or ""):
        raise _Unknown
    return f"{value.__module__}.{value.__qualname__}"


def _is_stock(module_name: str) -> bool:
    package = module_name.partition(".")[0]
    return package in _LIBRARIES or package in sys.stdlib_module_names
