"""Drawing a job's figures in other processes, while the next job measures."""

import gc
import multiprocessing
import os
import signal
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor
from functools import cached_property
from pathlib import Path

from effdim.console.ending import GC_THRESHOLD
from effdim.console.terminal import say
from effdim.errors import first_line
from effdim.storage.processes import uninterrupted
from effdim.sweep.workers import cores, end_with

HELPERS = min(cores(), 3)
MOST_WAITING = 4  # jobs, for which a signal then waits


class Drawing:
    def __init__(self) -> None:
        self._waiting: deque[tuple[Future[None], Callable[[], None]]] = deque()

    def add(self, folder: Path, cache: Path | None, afterwards: Callable[[], None]) -> None:
        """`afterwards` is called in this process, in the jobs' order."""
        self._waiting.append((self._helpers.submit(_draw, folder, cache), afterwards))
        while self._waiting and (self._waiting[0][0].done() or len(self._waiting) > MOST_WAITING):
            self._take_next()

    def finish(self) -> None:
        while self._waiting:
            self._take_next()
        if "_helpers" in vars(self):
            vars(self).pop("_helpers").shutdown(wait=False)

    @cached_property
    def _helpers(self) -> ProcessPoolExecutor:
        context = multiprocessing.get_context("spawn")
        return ProcessPoolExecutor(HELPERS, context, _start_helper, (os.getpid(),))

    def _take_next(self) -> None:
        with uninterrupted():
            drawn, afterwards = self._waiting.popleft()
            error = drawn.exception()
            if error:
                say(f"A run is saved without its figures: {first_line(error)}", "warning")
            afterwards()


def _start_helper(command: int) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):  # the command waits for what is begun
        signal.signal(number, signal.SIG_IGN)
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
    gc.set_threshold(GC_THRESHOLD)  # or a seventh of the drawing is the search for cycles
    if hasattr(os, "nice"):
        os.nice(19)  # a forward pass would wait for its slowest thread
    end_with(command)


def _draw(folder: Path, cache: Path | None) -> None:
    from effdim.findings.saving import add_figures

    add_figures(folder, cache)


drawing = Drawing()
