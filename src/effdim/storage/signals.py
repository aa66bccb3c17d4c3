"""Stopping in good order. By default, SIGTERM ends Python without running any `finally`."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class Terminated(KeyboardInterrupt):
    """SIGTERM, made to unwind as Ctrl-C does."""


def unwind_on_sigterm() -> None:
    def terminated(*_: Any) -> None:
        raise Terminated

    # submitit has a handler of its own, which lets a pre-empted job live to be requeued.
    if _on_main_thread() and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, terminated)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Holds Ctrl-C and SIGTERM back until the block has ended."""
    held: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM) if _on_main_thread() else ()
    before = {each: signal.signal(each, lambda number, _: held.append(number)) for each in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        if held:
            signal.raise_signal(held[0])


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
