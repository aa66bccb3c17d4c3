"""From samples to measurements, computing only those that the cache lacks."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cache, partial

import numpy as np
import torch

from effdim.corpus.window import Sample, Window
from effdim.geometry.fitter import SampleFitter
from effdim.geometry.sinks import find_sinks, variance_shares
from effdim.geometry.views import VIEWS
from effdim.measuring.keys import model_key, sample_key
from effdim.measuring.workspace import Workspace
from effdim.models.capture import States, capture, tokens_per_batch
from effdim.models.device import layers_per_stack
from effdim.models.network import Network, running, untrained_network
from effdim.results.measurement import SINK_FIELDS, Measurement
from effdim.settings import Settings
from effdim.storage.cache import key_of


def measure_condition(
    work: Workspace, condition: str, samples: list[Sample]
) -> list[dict[str, Measurement]]:
    settings = work.settings
    untrained = condition == "control" and settings.control.kind == "untrained"
    network = cache(partial(_untrained, work)) if untrained else work.network
    model = model_key(work.checkpoint.fingerprint, settings, untrained)
    keys = [sample_key(model, settings, sample) for sample in samples]
    found: list[dict[str, Measurement]] = [{} for _ in samples]
    windows_done, windows_in_all = 0, sum(map(len, samples))

    def advance(windows: int) -> None:
        nonlocal windows_done
        windows_done += windows
        work.progress(f"{condition} windows", windows_done, windows_in_all)

    def missing_views(index: int) -> list[str]:
        for view in settings.views:
            if view not in found[index] and (entry := work.cache.get(key_of(keys[index], view))):
                found[index][view] = Measurement(**entry)
        missing = [view for view in settings.views if view not in found[index]]
        if not missing:
            work.counts["cached"] += 1
            advance(len(samples[index]))
        return missing

    pending = [index for index in range(len(samples)) if missing_views(index)]
    while pending:
        with ExitStack() as claims:
            # Samples that another job is computing are passed over, then waited for.
            claimed = _claimed(work, claims, keys, pending)
            batch: dict[int, list[str]] = {}
            for index in claimed:
                pending.remove(index)
                if views := missing_views(index):
                    batch[index] = views
                    if len(batch) >= _samples_per_batch(network(), samples[index]):
                        break
            if not batch:
                continue
            tasks = {index: (samples[index], views) for index, views in batch.items()}
            for index, measured in measure_samples(
                network(), tasks, settings, work.seconds, advance
            ):
                for view, measurement in measured.items():
                    work.cache.put(key_of(keys[index], view), measurement.as_entry())
                found[index] |= measured
                work.counts["measured"] += 1
    return found


def _claimed(
    work: Workspace, claims: ExitStack, keys: list[str], pending: list[int]
) -> Iterator[int]:
    """The pending samples that are free, or else the first one as soon as it is."""
    any_free = False
    for index in list(pending):
        if claims.enter_context(work.cache.claim(keys[index], wait=False)):
            any_free = True
            yield index
    if not any_free:
        claims.enter_context(work.cache.claim(keys[pending[0]], wait=True))
        yield pending[0]


def _untrained(work: Workspace) -> Network:
    with work.timed("load"):
        return untrained_network(work.checkpoint, work.settings.device, work.settings.seed)


def _samples_per_batch(network: Network, sample: Sample) -> int:
    # A CPU gains nothing from it, and alone a sample's last digits cannot depend on the others.
    # Pooled samples each hold a stack of scatter matrices, so they go one at a time.
    if network.device.type != "cuda" or len(sample) > 1:
        return 1
    return min(tokens_per_batch(network) // len(sample[0]), 64)


def measure_samples(
    network: Network,
    tasks: dict[int, tuple[Sample, list[str]]],
    settings: Settings,
    seconds: dict[str, float],
    advance: Callable[[int], None],
) -> Iterator[tuple[int, dict[str, Measurement]]]:
    """Each task's sample in its views, as soon as the sample's last window is through."""
    fits = {index: _SampleFit(*task, settings, network) for index, task in tasks.items()}
    places = [(index, at) for index, (sample, _) in tasks.items() for at in range(len(sample))]
    windows = [tasks[index][0][at] for index, at in places]
    with running(network.model, settings.model.tf32):
        advance(0)
        clock = time.perf_counter()
        for number, states in capture(network, windows, settings.site):
            captured = time.perf_counter()
            index, at = places[number]
            fits[index].update(at, windows[number], states)
            del states  # or two windows' states would be held during the next pass
            measured = fits.pop(index).finish() if not fits[index].windows_left else None
            seconds["forward"] += captured - clock
            seconds["spectra"] += time.perf_counter() - captured
            if measured:
                yield index, measured
            advance(1)
            clock = time.perf_counter()


class _SampleFit:
    def __init__(
        self, sample: Sample, views: list[str], settings: Settings, network: Network
    ) -> None:
        self.views, self.windows, self.windows_left = views, len(sample), len(sample)
        self.fitter = SampleFitter(
            [VIEWS[view] for view in views],
            settings.sample.rows,
            settings.metrics.twonn,
            layers_per_stack(network.device, max(map(len, sample)), network.anatomy.width),
            threads=1 if network.device.type == "cuda" else torch.get_num_threads(),
        )
        self.sinks: list[tuple[int, int, int, float, int]] = []
        self.shares, self.width = np.zeros(()), network.anatomy.width

    def update(self, at: int, window: Window, states: States) -> None:
        sinks, ids = find_sinks(states.norms, window.special), window.ids
        self.fitter.update(states.stack, sinks.mask)
        self.sinks += [
            (at, position, ids[position], sinks.ratio[position], sinks.layer[position])
            for position in np.flatnonzero(sinks.mask).tolist()
        ]
        self.shares = self.shares + variance_shares(states.distances, sinks.mask) / self.windows
        self.windows_left -= 1

    def finish(self) -> dict[str, Measurement]:
        common = {
            "sinks": np.array(sorted(self.sinks), SINK_FIELDS),
            "shares": self.shares,
            "width": np.array(self.width),
        }
        return {
            view: Measurement(**self.fitter.finish(VIEWS[view]), **common) for view in self.views
        }
