"""Finding a model's blocks, final norm and sub-layers from how it behaves, not from its family."""

from collections import Counter
from dataclasses import dataclass
from itertools import combinations, pairwise

import torch
from torch import Tensor, nn

from effdim.models.trace import Call, Forward, trace


class Unreadable(Exception):
    """The model is not a stack of blocks on one residual stream."""


@dataclass(frozen=True)
class Anatomy:
    blocks: list[nn.Module]  # in running order; a shared block appears each time that it runs
    final_norm: nn.Module | None
    sites: dict[str, list[nn.Module]]  # "attention" and "mlp", only where they are verified
    width: int
    used: set[nn.Module]  # what runs up to the last captured state
    unused: set[nn.Module]  # what runs only after the last captured state, such as a pooler


def find_anatomy(trunk: nn.Module, forward: Forward, depth: int, ids: Tensor) -> Anatomy:
    calls = _trace_unchanged(trunk, forward, ids)
    blocks = _blocks(trunk, calls, depth, ids.shape)
    last = blocks[-1]
    after = [call for call in calls if call.start > last.end]
    norm = next((call for call in after if "norm" in type(call.module).__name__.lower()), None)
    if norm and not (_continues(last.output, norm.input) and _same_shape(norm.output, last.output)):
        norm = None
    end = (norm or last).end
    used = {call.module for call in calls if call.start < end}
    assert last.output is not None
    return Anatomy(
        blocks=[call.module for call in blocks],
        final_norm=norm.module if norm else None,
        sites=_sites(blocks, calls),
        width=last.output.shape[-1],
        used=used,
        unused={call.module for call in after} - used,
    )


def _trace_unchanged(trunk: nn.Module, forward: Forward, ids: Tensor) -> list[Call]:
    """BigBird swaps its attention for good when it sees an input as short as this one."""
    before = {module: (dict(vars(module)), dict(module._modules)) for module in trunk.modules()}
    calls = trace(trunk, forward, ids)
    if any(module._modules != children for module, (_, children) in before.items()):
        for module, (attributes, children) in before.items():
            vars(module).update(attributes, _modules=children)
        raise Unreadable("it rebuilds its layers to suit the length of its input")
    return calls


def _blocks(trunk: nn.Module, calls: list[Call], depth: int, shape: torch.Size) -> list[Call]:
    """The calls of the outermost list whose members run `depth` times, each feeding the next."""
    for candidate in trunk.modules():
        if not isinstance(candidate, nn.ModuleList):
            continue
        members = set(candidate)
        blocks = [call for call in calls if call.module in members]
        first = blocks[0].input if len(blocks) == depth else None
        if first is None:
            continue
        if first.dim() == 3 and len(first) == shape[0] and first.shape[1] > shape[1]:
            raise Unreadable("it adds tokens of its own to the text, as prompt tuning does")
        if first.shape[:-1] != shape:
            continue
        if all(_same_shape(call.output, first) for call in blocks) and all(
            _continues(before.output, after.input) for before, after in pairwise(blocks)
        ):
            return blocks
    raise Unreadable(f"it has no list of {depth} blocks that pass one state per token along")


def _same_shape(first: Tensor | None, second: Tensor | None) -> bool:
    return first is not None and second is not None and first.shape == second.shape


def _continues(output: Tensor | None, following: Tensor | None) -> bool:
    """Whether the second is the first, up to a cast or one factor (RWKV halves its stream)."""
    if output is None or following is None or output.shape != following.shape:
        return False
    if not output.isfinite().all():
        return True  # overflow is reported later, with its layer
    first = nn.functional.normalize(output.double().flatten(), dim=0)
    second = nn.functional.normalize(following.double().flatten(), dim=0)
    eps = max(torch.finfo(x.dtype).eps for x in (output, following))
    return bool((first - second).norm() <= 2 * eps)


def _sites(blocks: list[Call], calls: list[Call]) -> dict[str, list[nn.Module]]:
    pairs = [_summands(block, [call for call in calls if block.contains(call)]) for block in blocks]
    found = [pair for pair in pairs if pair]
    if len(found) < len(blocks):
        return {}
    return {"attention": [pair[0] for pair in found], "mlp": [pair[1] for pair in found]}


def _summands(block: Call, inner: list[Call]) -> tuple[nn.Module, nn.Module] | None:
    """The two modules for which input + attention + MLP = output, token by token."""
    assert block.input is not None and block.output is not None
    before = block.input.double()
    after = block.output.double()
    times = Counter(call.module for call in inner)
    outputs = {
        call: call.output.double().reshape(before.shape)
        for call in sorted(inner, key=lambda call: call.end)
        if times[call.module] == 1
        and call.output is not None
        and call.output.shape in (before.shape, before.shape[1:])
    }
    attending = [call for call in inner if _attends(call.module)]
    eps = max(torch.finfo(c.output.dtype).eps for c in (block, *inner) if c.output is not None)
    best = None
    least = 1.0
    for (first, attention), (second, mlp) in combinations(outputs.items(), 2):
        # Without this, a convolution or a state-space mixer would pass for attention.
        if not attending or any(call.start > first.end for call in attending):
            continue
        size = sum(x.norm(dim=-1) for x in (before, attention, mlp, after))
        error = float(((before + attention + mlp - after).norm(dim=-1) / (eps * size)).max())
        if error <= least:
            best = (first.module, second.module)
            least = error
    return best


def _attends(module: nn.Module) -> bool:
    return any(word in type(module).__name__.lower() for word in ("attention", "attn"))
