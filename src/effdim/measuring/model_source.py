"""A model as a source of rows: the forward pass, and the mask of sinks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import starmap
from typing import Any

import numpy as np
import torch

from effdim.corpus.reference import reference_window
from effdim.corpus.window import Sample, Window
from effdim.geometry.arrays import Stacks
from effdim.geometry.views import find_sinks, selected
from effdim.measuring.collector import Feed
from effdim.measuring.keys import tokens_key
from effdim.measuring.memory import Memory
from effdim.measuring.plan import Plan
from effdim.measuring.quantity import Rows
from effdim.models.capture import States, capture
from effdim.models.device import bytes_for_moments, device_memory, layers_per_stack, resolve_device
from effdim.models.head import Head
from effdim.models.network import Network, running
from effdim.models.sites import Site, find_site
from effdim.runs.layers import LayerChoice
from effdim.storage.cache import key_of

SHORT = 8  # tokens; in fewer, sinks can be the majority
REFERENCE_TOKENS = 24


@dataclass(frozen=True)
class ModelSource:
    plan: Plan
    weights_key: list[Any]
    load: Callable[[], Network]

    @property
    def choice(self) -> LayerChoice:
        return self.plan.layers

    def key(self, windows: list[Window]) -> str:
        settings = self.plan.settings
        parts = self.weights_key, settings.site, settings.sample.rows, tokens_key(windows)
        return key_of("states", *parts)

    @contextmanager
    def opened(self, samples: list[Sample], memory: Memory, needs_head: bool) -> Iterator[Feed]:
        settings = self.plan.settings
        expected = self.plan.size([])
        gpu_memory = device_memory(resolve_device(settings.device))
        is_width_known = not settings.site.startswith("module:")
        if is_width_known and memory.needed(expected.layers, expected.width) > gpu_memory:
            memory.check(expected.layers, expected.width)  # before the weights are waited for

        network = self.load()
        longest = max(len(window) for sample in samples for window in sample)
        with running(network.model, settings.model.tf32):
            site = find_site(network, settings.site)
            site = site.only(self.choice.places(len(site.layers)))
            head = Head(network, "metrics.loss") if needs_head else None
            yield Feed(
                rows_of=partial(rows_of, network, site=site, head=head),
                layers=site.layers,
                stacks=_stacks(network, site, memory, longest),
            )


def rows_of(
    network: Network, windows: list[Window], site: Site, head: Head | None = None
) -> Iterator[Rows]:
    """Each window's rows, in the order in which they are ready. Call it within `running`."""
    typical = _typical_norms(network) if any(map(_is_short, windows)) else None
    # Not a loop, whose variable would keep one window's states alive through the next pass.
    return starmap(
        lambda number, states: _rows(number, windows[number], states, typical),
        capture(network, windows, site, head),
    )


def _rows(number: int, window: Window, states: States, typical: np.ndarray | None) -> Rows:
    sinks = find_sinks(states.stream_norms, window.special, typical if _is_short(window) else None)
    counted = window.counted
    return Rows(
        states=selected(states.stack, counted),
        ids=window.ids[counted],
        sinks=sinks.mask[counted],
        window=number,
        positions=np.flatnonzero(counted),
        norms=states.norms[:, counted],
        peak_ratios=sinks.ratio[counted],
        peak_layers=sinks.layer[counted],
        losses=None if states.losses is None else states.losses[counted],
    )


def _is_short(window: Window) -> bool:
    return len(window) < SHORT


def _typical_norms(network: Network) -> np.ndarray:
    """Each layer's median norm on a fixed text, which keeps a sample independent of the others."""
    window = reference_window(network.vocabulary, REFERENCE_TOKENS)
    ((_, states),) = capture(network, [window], find_site(network, "residual"))
    return np.median(states.stream_norms, axis=-1)


def _stacks(network: Network, site: Site, memory: Memory, longest: int) -> Stacks:
    """On the GPU if what accumulates fits there beside the weights, and else on the host."""
    layers = len(site.layers)
    if memory.needed(layers, site.width) >= bytes_for_moments(network.device):
        memory.check(layers, site.width)
        threads = min(torch.get_num_threads(), memory.layers_at_once(layers, site.width))
        return Stacks(layers, threads=threads)
    size = layers_per_stack(network.device, longest, site.width)
    return Stacks(layers, size, on_device=True)
