"""Locks that end with their process, even on a kill, and leave no file behind."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout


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
