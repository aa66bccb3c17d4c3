"""A faster way through GPT-2's activation on a CPU, with every bit of the result unchanged."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import torch
from torch import Tensor, nn
from transformers.activations import FastGELUActivation, NewGELUActivation

from effdim.models.trace import forward_replaced

PIECE = 2**18  # values: 1 MB, which stays in the processor's cache


@contextmanager
def activations_in_pieces(model: nn.Module) -> Iterator[None]:
    """These GELUs are eight elementwise steps, each of which would stream 12 MB through memory.

    torch's fused GELU is faster still, but it rounds differently.
    """
    with ExitStack() as stack:
        for module in model.modules():
            is_plain = "forward" not in vars(module)
            if is_plain and type(module) in (NewGELUActivation, FastGELUActivation):
                stack.enter_context(forward_replaced(module, partial(_in_pieces, module.forward)))
        yield


def _in_pieces(activation: Callable[[Tensor], Tensor], values: Tensor) -> Tensor:
    if not (values.is_cpu and values.is_contiguous()):
        return activation(values)
    result = torch.empty_like(values)
    for piece, out in zip(values.view(-1).split(PIECE), result.view(-1).split(PIECE), strict=True):
        out.copy_(activation(piece))
    return result
