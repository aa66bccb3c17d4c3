"""The main loop: computing those quantities of some samples that the cache lacks."""

from collections.abc import Generator
from contextlib import closing, nullcontext
from dataclasses import dataclass, replace

from effdim.corpus.window import Sample
from effdim.geometry.arrays import as_numpy, one_blas_thread
from effdim.measuring.collector import Collector, Feed, RowSource
from effdim.measuring.log import RunLog
from effdim.measuring.memory import Memory
from effdim.measuring.quantity import Measurement, Quantity
from effdim.settings import Settings
from effdim.storage.cache import Cache


@dataclass(frozen=True)
class Entries:
    """By view, then by quantity."""

    samples: list[dict[str, Measurement]]
    whole_run: dict[str, Measurement]
    measured: int  # how many of the samples the cache could not serve


def measure_samples(
    samples: list[Sample],
    quantities: dict[str, Quantity],
    source: RowSource,
    settings: Settings,
    cache: Cache,
    log: RunLog,
    stage: str,
) -> Entries:
    of_a_sample = {name: each for name, each in quantities.items() if not each.whole_run}
    of_the_run = {name: each for name, each in quantities.items() if each.whole_run}
    windows = [window for sample in samples for window in sample]
    collectors = [Collector(sample, of_a_sample, source, settings, cache) for sample in samples]
    whole = Collector(windows, of_the_run, source, settings, cache)
    for collector in [*collectors, whole]:
        collector.read_cache()

    measured = 0
    with cache.claim(f"{whole.key}-run", wait=True) if whole.missing else nullcontext():
        whole.read_cache()  # another job may have got there first
        lacking = {name for collector in [*collectors, whole] for name in collector.missing}
        if lacking:
            needed = [quantities[name] for name in lacking]
            memory = Memory(needed, samples, settings)
            needs_head = any(quantity.needs_head for quantity in needed)
            with source.opened(samples, memory, needs_head) as feed:
                measured = _complete(collectors, whole, feed, cache, log, stage)
    return Entries([collector.found for collector in collectors], whole.found, measured)


def _complete(
    samples: list[Collector], whole: Collector, feed: Feed, cache: Cache, log: RunLog, stage: str
) -> int:
    """Return how many samples went through the source."""
    keys = {n: sample.key for n, sample in enumerate(samples) if whole.missing or sample.missing}
    pool = len(samples[0].windows)
    steps = log.steps(stage, total=len(keys) * pool)
    measured = 0
    whole.start(feed)
    with closing(_claimed(cache, keys)) as numbers, log.timed("forward"):
        for number in numbers:
            sample = samples[number]
            sample.read_cache()  # another job may have finished it meanwhile
            if not (whole.missing or sample.missing):
                steps.advance(pool)
                continue
            sample.start(feed)
            for rows in feed.rows_of(sample.windows):
                with log.timed("spectra"), one_blas_thread():
                    if not feed.stacks.on_device:
                        rows = replace(rows, states=as_numpy(rows.states))
                    sample.update(rows)
                    whole.update(replace(rows, window=number * pool + rows.window))
                del rows  # or two windows' states would be held during the next pass
                steps.advance(1)
            with log.timed("spectra"):
                sample.finish()
            measured += 1
    with log.timed("spectra"):
        whole.finish()
    return measured


def _claimed(cache: Cache, keys: dict[int, str]) -> Generator[int, None, None]:
    """Yield the keys' numbers, each claimed until the next is asked for.

    What another job holds is passed over, and waited for when nothing else is left.
    """
    pending = dict(keys)
    for wait in (False, True):
        for number, key in list(pending.items()):
            with cache.claim(key, wait) as is_ours:
                if is_ours:
                    del pending[number]
                    yield number
