"""Running windows through a network, and keeping the hidden states of one site."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from effdim.corpus.window import Window
from effdim.errors import EffdimError
from effdim.geometry.arrays import Array
from effdim.models.device import batch_tokens, is_out_of_memory
from effdim.models.head import Head
from effdim.models.network import Network
from effdim.models.sites import Site
from effdim.models.trace import hooked, state_in, state_out
from effdim.models.wrappers import inner_model


@dataclass(frozen=True)
class States:
    """One window's."""

    stack: Array  # (layers, tokens, width): a tensor on a GPU, else a NumPy array
    norms: np.ndarray  # (layers, tokens)
    stream_norms: np.ndarray  # (layers 0…L of the residual stream, tokens), whatever the site
    losses: np.ndarray | None  # (tokens,), NaN for the first


def windows_per_batch(network: Network, site: Site, length: int) -> int:
    heads = getattr(inner_model(network.model).config.get_text_config(), "num_attention_heads", 0)
    width = max(site.width, network.anatomy.width)
    scores = length * int(np.max(heads or 0))  # a config may have a number for each block
    return max(1, batch_tokens(network.device, len(site.layers), width, scores) // length)


def capture(
    network: Network, windows: list[Window], site: Site, head: Head | None = None
) -> Iterator[tuple[int, States]]:
    """Each window's index and states, and with a head its losses. Call it within `running`.

    Only windows of one length share a batch. Nothing is ever padded, so it does not matter
    whether a model honours an attention mask.
    """
    by_length = defaultdict(list)
    for index, window in enumerate(windows):
        by_length[len(window)].append(index)
    for length, indices in by_length.items():
        size = windows_per_batch(network, site, length)
        while indices:
            batch = indices[:size]
            ids = torch.from_numpy(np.stack([windows[index].ids for index in batch]))
            try:
                states = _forward(network, ids.to(network.device), site, head)
            except Exception as error:
                if len(batch) == 1 or not is_out_of_memory(error):
                    raise
                size = len(batch) // 2
                continue
            del indices[: len(batch)]
            yield from zip(batch, states, strict=True)
            del states  # or they would be held during the next pass


def _forward(network: Network, ids: Tensor, site: Site, head: Head | None) -> list[States]:
    recorder = _Recorder(network, site, ids.shape)
    with recorder.hooks():
        output = network.forward(ids) if head is None else head.input_of(ids)
    recorder.check_finite()

    losses: Any = [None] * len(ids)
    if head is not None:
        losses = head.losses(output, ids).cpu().numpy()
        losses = np.pad(losses, [(0, 0), (1, 0)], constant_values=np.nan)
    stacks = recorder.stack if recorder.stack.is_cuda else recorder.stack.numpy()
    norms = recorder.norms.cpu().numpy()
    stream_norms = recorder.stream_norms.cpu().numpy()
    return [States(*each) for each in zip(stacks, norms, stream_norms, losses, strict=True)]


class _Recorder:
    """Keeps the site's layers of one batch, and the norms of the stream in every layer."""

    def __init__(self, network: Network, site: Site, shape: torch.Size) -> None:
        self.network = network
        self.site = site
        self.slots = {layer: slot for slot, layer in enumerate(site.layers)}
        self.finished = 0  # blocks
        self.dtype = next(x.dtype for x in network.trunk.parameters() if x.is_floating_point())
        self.like: dict[str, Any] = {
            "dtype": torch.promote_types(self.dtype, torch.float32),
            # The spectra need float64, which Apple's GPUs lack.
            "device": network.device if network.device.type == "cuda" else "cpu",
        }
        batch, tokens = shape
        blocks = len(network.anatomy.blocks)
        # NaN until written, so that a layer that did not run cannot pass for data.
        self.stream_norms = torch.full((batch, blocks + 1, tokens), torch.nan, **self.like)
        self.norms = torch.full((batch, len(site.layers), tokens), torch.nan, **self.like)
        self.stack = torch.empty((*self.norms.shape, site.width), **self.like)

    @contextmanager
    def hooks(self) -> Iterator[None]:
        anatomy = self.network.anatomy
        others = set(self.site.modules or [])
        if self.site.name == "residual" and anatomy.final_norm is not None:
            others.add(anatomy.final_norm)
        with (
            hooked(others, after=self._after_module),
            hooked(anatomy.blocks, self._before_block, self._after_block),
        ):
            yield

    def check_finite(self) -> None:
        broken = _not_finite(self.stream_norms)
        broken += [self.site.layers[slot] for slot in _not_finite(self.norms)]
        if not broken:
            return
        remedy = "The weights may be damaged, or training may have diverged."
        if self.dtype == torch.float16:
            remedy = "That is overflow: use model.dtype=bfloat16 or float32."
        raise EffdimError(
            f"Layer {min(broken)} of {self.network.name} holds NaN or infinity in "
            f"{str(self.dtype).removeprefix('torch.')}.\n{remedy}"
        )

    def _before_block(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if self.finished == 0:
            self._on_stream(state_in(args, kwargs))

    def _after_block(self, output: Any) -> None:
        self.finished += 1
        self._on_stream(state_out(output))

    def _after_module(self, output: Any) -> None:
        if self.finished + 1 in self.slots:
            self._keep(self.finished + 1, state_out(output))

    def _on_stream(self, state: Tensor) -> None:
        layer = self.finished
        self.stream_norms[:, layer] = state.to(**self.like).norm(dim=-1)
        if self.site.modules is not None or layer not in self.slots:
            return
        final_norm = self.network.anatomy.final_norm
        if self.site.name == "normed" and final_norm is not None:
            state = final_norm(state)
        self._keep(layer, state)

    def _keep(self, layer: int, state: Tensor) -> None:
        slot = self.slots[layer]
        kept = self.stack[:, slot]
        kept.copy_(state.reshape(kept.shape))
        self.norms[:, slot] = kept.norm(dim=-1)


def _not_finite(figures: Tensor) -> list[int]:
    """The places of the layers that are not, in (batch, layers, tokens)."""
    return (~figures.isfinite()).any(2).any(0).nonzero().flatten().tolist()
