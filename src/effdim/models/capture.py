"""Running windows through a network, and keeping the hidden states of one site."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from effdim.corpus.window import Window
from effdim.errors import EffdimError
from effdim.geometry.arrays import Array
from effdim.models.device import batch_tokens
from effdim.models.network import Network
from effdim.models.trace import hooked, state_in, state_out


@dataclass(frozen=True)
class States:
    """One window's."""

    stack: Array  # (layers, tokens, width): a tensor on a GPU, else a NumPy array
    norms: np.ndarray  # (layers, tokens)
    stream_norms: np.ndarray  # (layers 0…L of the residual stream, tokens), whatever the site


def tokens_per_batch(network: Network) -> int:
    return batch_tokens(
        network.device, network.anatomy.layers_at("residual"), network.anatomy.width
    )


def capture(network: Network, windows: list[Window], site: str) -> Iterator[tuple[int, States]]:
    """Each window's index and states. Call it within `running`.

    Only windows of one length share a batch. Nothing is ever padded, so it does not matter
    whether a model honours an attention mask.
    """
    if site != "residual" and site not in network.anatomy.sites:
        raise EffdimError(
            f"site={site} is not offered for {network.name}: its blocks' outputs are not their "
            "input plus an attention output plus an MLP output. Use site=residual."
        )
    by_length = defaultdict(list)
    for index, window in enumerate(windows):
        by_length[len(window)].append(index)
    budget = tokens_per_batch(network)
    for length, indices in by_length.items():
        size = max(1, budget // length)
        for start in range(0, len(indices), size):
            batch = indices[start : start + size]
            ids = torch.from_numpy(np.stack([windows[index].ids for index in batch]))
            yield from zip(batch, _forward(network, ids.to(network.device), site), strict=True)


def _forward(network: Network, ids: Tensor, site: str) -> list[States]:
    anatomy, depth = network.anatomy, len(network.anatomy.blocks)
    residual = site == "residual"
    layers = anatomy.layers_at(site)
    weights = next(x.dtype for x in network.trunk.parameters() if x.is_floating_point())
    like: dict[str, Any] = {
        "dtype": torch.promote_types(weights, torch.float32),
        # The spectra need float64, which Apple's GPUs lack.
        "device": network.device if network.device.type == "cuda" else "cpu",
    }
    # NaN until written, so that a layer that did not run cannot pass for data.
    stream_norms = torch.full((len(ids), depth + 1, ids.shape[1]), torch.nan, **like)
    norms = torch.full((len(ids), layers, ids.shape[1]), torch.nan, **like)
    stack = torch.empty((*norms.shape, anatomy.width), **like)
    finished = 0  # blocks

    def keep(slot: int, state: Tensor) -> None:
        kept = stack[:, slot].copy_(state.reshape(stack[:, slot].shape))
        norms[:, slot] = kept.norm(dim=-1)

    def keep_stream(layer: int, state: Tensor) -> None:
        if residual:
            keep(layer, state)
            stream_norms[:, layer] = norms[:, layer]
        else:
            stream_norms[:, layer] = state.to(**like).norm(dim=-1)

    def before_block(args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if finished == 0:
            keep_stream(0, state_in(args, kwargs))

    def after_block(output: Any) -> None:
        nonlocal finished
        finished += 1
        keep_stream(finished, state_out(output))

    def keeper(slot: Callable[[], int]) -> Callable[[Any], None]:
        return lambda output: keep(slot(), state_out(output))

    with ExitStack() as hooks:
        for block in set(anatomy.blocks):
            hooks.enter_context(hooked(block, before_block, after_block))
        if not residual:
            for module in set(anatomy.sites[site]):
                hooks.enter_context(hooked(module, after=keeper(lambda: finished)))
        elif anatomy.final_norm is not None:
            hooks.enter_context(hooked(anatomy.final_norm, after=keeper(lambda: depth + 1)))
        network.forward(ids)

    _check_finite(network, weights, [(stream_norms, 0), (norms, 0 if residual else 1)])
    stacks = stack if stack.is_cuda else stack.numpy()
    parts = zip(stacks, norms.cpu().numpy(), stream_norms.cpu().numpy(), strict=True)
    return [States(*each) for each in parts]


def _check_finite(network: Network, dtype: torch.dtype, sizes: list[tuple[Tensor, int]]) -> None:
    """`sizes` pairs per-token figures, (batch, layers, tokens), with their first layer's number."""
    broken = [
        first + index
        for figures, first in sizes
        for index in (~figures.isfinite()).any(2).any(0).nonzero().flatten().tolist()
    ]
    if broken:
        remedy = (
            "That is overflow: use model.dtype=bfloat16 or float32."
            if dtype == torch.float16
            else "The weights may be damaged, or training may have diverged."
        )
        raise EffdimError(
            f"Layer {min(broken)} of {network.name} holds NaN or infinity in "
            f"{str(dtype).removeprefix('torch.')}.\n{remedy}"
        )
