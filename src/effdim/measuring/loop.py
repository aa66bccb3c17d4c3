"""The main loop: computing those quantities of a condition that the cache lacks."""

import time
from collections.abc import Callable
from contextlib import closing, nullcontext
from dataclasses import dataclass, replace

import torch

from effdim.corpus.window import Window
from effdim.geometry.arrays import as_numpy
from effdim.geometry.stacks import Stacks, one_blas_thread
from effdim.measuring.claims import claimed_batches
from effdim.measuring.collector import Tally
from effdim.measuring.keys import states_key
from effdim.measuring.log import Journal
from effdim.measuring.memory import check_host_memory
from effdim.measuring.model_source import rows_of
from effdim.measuring.plan import Condition, Plan
from effdim.measuring.quantities import quantities_of
from effdim.measuring.quantity import Measurement, Quantity
from effdim.models.capture import tokens_per_batch
from effdim.models.device import device_memory, layers_per_stack, resolve_device, room_to_accumulate
from effdim.models.network import Network, running
from effdim.storage.cache import Cache

MAX_SAMPLES_PER_BATCH = 64


@dataclass(frozen=True)
class Measured:
    """A condition's measurements, by view."""

    samples: list[dict[str, Measurement]]
    whole_run: dict[str, Measurement]


def measure_condition(
    plan: Plan,
    condition: Condition,
    load: Callable[[], Network],
    cache: Cache,
    journal: Journal,
) -> Measured:
    settings = plan.settings

    def tally_of(windows: list[Window], quantities: dict[str, Quantity]) -> Tally:
        key = states_key(condition.weights.key, settings, windows)
        tally = Tally(key, windows, quantities, settings, cache)
        tally.read_cache()
        return tally

    samples = [tally_of(sample, quantities_of(settings)) for sample in condition.samples]
    of_the_run = quantities_of(settings, whole_run=True) if condition.name == "real" else {}
    whole = tally_of(condition.windows, of_the_run)

    measured = 0
    with cache.claim(f"{whole.key}-run", wait=True) if whole.missing else nullcontext():
        whole.read_cache()  # another job may have got there first
        if whole.missing or any(sample.missing for sample in samples):
            memory = max(_memory(sample, plan) for sample in samples) + _memory(whole, plan)
            if memory > device_memory(resolve_device(settings.device)):
                check_host_memory(memory, settings)  # before the weights are waited for
            network = load()
            stacks = _stacks(network, whole, memory)
            measured = _fill(network, stacks, samples, whole, journal, f"{condition.name} windows")
    journal.samples["measured"] += measured
    journal.samples["cached"] += len(samples) - measured
    return Measured([sample.found for sample in samples], whole.found)


def _fill(
    network: Network,
    stacks: Stacks,
    samples: list[Tally],
    whole: Tally,
    journal: Journal,
    stage: str,
) -> int:
    """Completes the tallies, and returns how many samples went through the model."""
    settings, pool = whole.settings, len(samples[0].windows)
    needs_all = bool(whole.missing)
    keys = {at: each.key for at, each in enumerate(samples) if needs_all or each.missing}
    size = _samples_per_batch(network, whole.windows, pool)
    measured, done = 0, 0

    whole.start(stacks)
    journal.progress(stage, 0, len(keys) * pool)
    batches = claimed_batches(whole.cache, keys, size)
    with running(network.model, settings.model.tf32), closing(batches):
        for claimed in batches:
            for at in claimed:
                samples[at].read_cache()
                samples[at].start(stacks)
            batch = [at for at in claimed if needs_all or samples[at].missing]
            measured += len(batch)
            done += (len(claimed) - len(batch)) * pool

            windows = [window for at in batch for window in samples[at].windows]
            clock = time.perf_counter()
            for rows in rows_of(network, windows, settings.site):
                journal.seconds["forward"] += time.perf_counter() - clock
                at, place = batch[rows.window // pool], rows.window % pool
                with journal.timed("spectra"), one_blas_thread():
                    if not stacks.on_device:
                        rows = replace(rows, states=as_numpy(rows.states))
                    samples[at].update(replace(rows, window=place))
                    whole.update(replace(rows, window=at * pool + place))
                del rows  # or two windows' states would be held during the next pass
                done += 1
                journal.progress(stage, done, len(keys) * pool)
                clock = time.perf_counter()

            with journal.timed("spectra"):
                for at in batch:
                    samples[at].finish()
        with journal.timed("spectra"):
            whole.finish()
    return measured


def _memory(tally: Tally, plan: Plan) -> int:
    extent, names = plan.extent(tally.windows), {name for name, _ in tally.missing}
    return sum(tally.quantities[name].memory(extent, plan.settings) for name in names)


def _stacks(network: Network, whole: Tally, memory: int) -> Stacks:
    """On the GPU if what accumulates fits there beside the weights, and else on the host."""
    device, layers = network.device, network.anatomy.layers_at(whole.settings.site)
    if memory >= room_to_accumulate(device):
        check_host_memory(memory, whole.settings)
        return Stacks(layers, threads=torch.get_num_threads())
    size = layers_per_stack(device, max(map(len, whole.windows)), network.anatomy.width)
    return Stacks(layers, size, on_device=True)


def _samples_per_batch(network: Network, windows: list[Window], pool: int) -> int:
    # A CPU gains nothing from it, and alone a sample's last digits cannot depend on the others.
    # Pooled samples each hold a stack of scatter matrices, so they go one at a time.
    if network.device.type != "cuda" or pool > 1:
        return 1
    return max(1, min(tokens_per_batch(network) // max(map(len, windows)), MAX_SAMPLES_PER_BATCH))
