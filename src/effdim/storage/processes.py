"""Stopping in good order, and locks that end with their process and leave no file behind."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout


class Terminated(KeyboardInterrupt):
    """SIGTERM, made to unwind as Ctrl-C does. By default, it runs no `finally`."""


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


@contextmanager
def locked(path: Path, wait: bool = True) -> Iterator[bool]:
    """Whether this process may go ahead. Where there are no locks, every process may."""
    # filelock's stand-in for flock is a marker file, which a killed job would leave for ever.
    lock = FileLock(path, timeout=-1 if wait else 0, fallback_to_soft=False)
    is_held_elsewhere = False
    try:
        lock.acquire()
    except Timeout:
        is_held_elsewhere = True
    except (OSError, NotImplementedError):
        pass
    try:
        yield not is_held_elsewhere
    finally:
        if not is_held_elsewhere:
            with suppress(OSError):
                path.unlink()  # while it is held; whoever waits notices, and opens a new one
        with suppress(OSError):
            lock.release()
