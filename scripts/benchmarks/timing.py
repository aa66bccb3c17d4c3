"""Clocks and gauges."""

import argparse
import statistics
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psutil


@contextmanager
def peak_memory(peaks: list[int], process: psutil.Process | None = None) -> Iterator[None]:
    """Appends the process's highest resident memory during the block."""
    process = process or psutil.Process()
    done = threading.Event()
    highest = [0]

    def watch() -> None:
        while not done.wait(0.02):
            with suppress(psutil.NoSuchProcess):
                highest[0] = max(highest[0], process.memory_info().rss)

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        peaks.append(highest[0])


def race(
    methods: dict[str, Callable[[], Any]], options: argparse.Namespace, units: int = 1
) -> tuple[dict[str, Any], dict[str, float]]:
    """Prints each method's seconds a unit beside effdim's. Returns last outputs, and medians."""
    clock = time.process_time if options.cpu_time else time.perf_counter
    seconds = defaultdict(list)
    peaks = defaultdict(list)
    outputs = {}
    for _ in range(options.repeats):  # interleaved, so that drift touches all alike
        for name, method in methods.items():
            with peak_memory(peaks[name]):
                start = clock()
                outputs[name] = method()
                seconds[name].append((clock() - start) / units)
    medians = {name: statistics.median(times) for name, times in seconds.items()}
    print(f"{'':<8}{'seconds':>10}{'range':>16}{'effdim/this':>13}{'peak GB':>9}")
    for name, median in medians.items():
        spread = f"{min(seconds[name]):.3f}–{max(seconds[name]):.3f}"
        ratio = medians["effdim"] / median
        print(f"{name:<8}{median:>10.3f}{spread:>16}{ratio:>13.2f}{max(peaks[name]) / 1e9:>9.2f}")
    return outputs, medians


def print_stages(result: Any) -> None:
    print("effdim by stage:", ", ".join(f"{x} {y:.1f}" for x, y in result.record.timings.items()))
