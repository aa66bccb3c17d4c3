"""Where the model runs, at what precision, and how much fits."""

import multiprocessing
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from effdim.errors import EffdimError

CPU_BATCH_TOKENS = 1024  # larger batches are no faster on a CPU
MAX_BATCH_TOKENS = 16_384
_FREE_MEMORY_SHARE = 0.3  # each for a batch, for float64 work and for pooled moments
_WORKING_MATRICES = 5  # a layer's float64 temporaries
_WORKING_SCORES = 3  # copies of attention's scores, where no fused kernel applies
_WORKING_STATES = 40  # a block's temporaries, in hidden states


def resolve_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    device = torch.device(name)
    present = {
        "cpu": 1,
        "cuda": torch.cuda.device_count(),
        "mps": int(torch.backends.mps.is_available()),
    }[device.type]
    if (device.index or 0) >= present:
        raise EffdimError(
            f"device={name} is not available: torch finds {present} such devices. Use device=auto."
        )
    return device


def unused_gpu_warning(name: str) -> str | None:
    """Return a warning if `device=auto` takes the CPU although an NVIDIA driver is present."""
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1", "NoDevFiles")
    if name != "auto" or is_hidden or torch.cuda.is_available() or not shutil.which("nvidia-smi"):
        return None
    return (
        f"device=auto takes the CPU, although an NVIDIA driver is present: torch "
        f"{torch.__version__} finds no GPU. Install a torch built for the CUDA that nvidia-smi "
        "shows, or set device=cpu."
    )


def batch_tokens(device: torch.device, layers: int, width: int, scores: int) -> int:
    """Return how many tokens go through the model at once. `scores` is heads times length."""
    if device.type != "cuda":
        return CPU_BATCH_TOKENS
    per_token = 4 * (width * (2 * layers + _WORKING_STATES) + _WORKING_SCORES * scores)
    return min(MAX_BATCH_TOKENS, _spare_bytes(device) // per_token)


def layers_per_stack(device: torch.device, tokens: int, width: int) -> int:
    """How many layers' spectra are worked on at once. An H100 takes all of GPT-2 XL's."""
    return max(1, _spare_bytes(device) // (_WORKING_MATRICES * 8 * width * max(width, tokens)))


def bytes_for_moments(device: torch.device) -> int:
    """Only CUDA devices have any, since moments are float64."""
    return _spare_bytes(device) if device.type == "cuda" else 0


def device_memory(device: torch.device) -> int:
    return torch.cuda.mem_get_info(device)[1] if device.type == "cuda" else 0


def _spare_bytes(device: torch.device) -> int:
    idle = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return int((torch.cuda.mem_get_info(device)[0] + idle) * _FREE_MEMORY_SHARE)


@contextmanager
def precision_set(tf32: bool) -> Iterator[None]:
    """Matrix products at the precision that the settings state, whatever the caller had chosen."""
    backends: Any = torch.backends
    tf32 = tf32 and torch.cuda.is_available()
    with ExitStack() as stack:
        if hasattr(backends, "fp32_precision"):  # from torch 2.9
            cudnn = backends.cudnn
            mkldnn = backends.mkldnn
            parts = [backends.cuda.matmul, cudnn.conv, cudnn.rnn, mkldnn.matmul, mkldnn.conv]
            # From the top down. A part that follows its parent would no longer, once it is set.
            for each in (backends, cudnn, *parts):
                _set(each, "fp32_precision", "tf32" if tf32 else "ieee", stack)
        else:
            stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.set_float32_matmul_precision("high" if tf32 else "highest")
            _set(backends.cudnn, "allow_tf32", tf32, stack)
        for kind in ("cpu", "cuda"):
            stack.enter_context(torch.autocast(kind, enabled=False))
        yield


def _set(backend: Any, name: str, value: Any, undo: ExitStack) -> None:
    if getattr(backend, name) != value:
        undo.callback(setattr, backend, name, getattr(backend, name))
        setattr(backend, name, value)


_forks: list[None] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _forks.append(None))


@contextmanager
def safe_after_fork() -> Iterator[None]:
    """A forked process has none of OpenMP's threads, and torch would wait for them for ever."""
    parent = multiprocessing.parent_process()
    with ExitStack() as undo:
        if _forks or (parent and multiprocessing.get_start_method() == "fork"):
            undo.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        yield


def is_out_of_memory(error: BaseException) -> bool:
    phrases = ("out of memory", "can't allocate memory", "cannot allocate memory")
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or (
        isinstance(error, RuntimeError | OSError)
        and any(phrase in str(error).lower() for phrase in phrases)
    )


@contextmanager
def memory_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        raise EffdimError(
            "Out of memory.\nLower sample.length, use fewer views or model.dtype=bfloat16, "
            "or spread the model with model.device_map=auto."
        ) from None
