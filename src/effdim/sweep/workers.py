"""Sharing one machine between a launcher's workers."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import psutil
from omegaconf import DictConfig, read_write

from effdim.errors import EffdimError
from effdim.storage.locks import locked
from effdim.sweep.launch import Handover

SERIAL, JOBLIB, LOCAL, SLURM = "BasicLauncher", "JoblibLauncher", "LocalLauncher", "SlurmLauncher"
MAX_LOCAL_WORKERS = 8
_YEAR_MINUTES = 525_600
_places = ExitStack()  # never closed: a place is held for the life of the process


def launcher_of(hydra: Any) -> str:
    return str(hydra.launcher._target_.rpartition(".")[2])


def lift_time_limit(hydra: DictConfig) -> None:
    """submitit's clock would run while a job waits for its place. `working` keeps the time."""
    with read_write(hydra):
        hydra.launcher.timeout_min = _YEAR_MINUTES


@contextmanager
def working(
    launcher: str, options: Any, handover: Handover, jobs: int, device: str
) -> Iterator[str]:
    """Waits for a place on the machine, and yields the device that this worker should use."""
    if launcher not in (JOBLIB, LOCAL):
        yield device
        return
    if os.getpid() != handover.process:
        _end_with(handover.process)
    # joblib limits its workers and their threads. submitit starts every job at once, so each
    # waits here, before it has imported anything large.
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    places = jobs if launcher == JOBLIB else min(jobs, cores, MAX_LOCAL_WORKERS)
    place = _place(Path(handover.scratch), places)
    if launcher == LOCAL:
        os.environ.setdefault("OMP_NUM_THREADS", str(cores // places))
        _show_gpus(handover.visible_gpus, options.gpus_per_node)
    with _time_limit(options.timeout_min if launcher == LOCAL else None):
        import torch

        # device_count also counts GPUs whose driver torch cannot use.
        yield spread(device, place, torch.cuda.device_count() if torch.cuda.is_available() else 0)


def spread(device: str, place: int, gpus: int) -> str:
    return f"cuda:{place % gpus}" if gpus and device in ("auto", "cuda") else device


def _show_gpus(visible: str | None, asked: int | None) -> None:
    """submitit hides them all, unless it is asked for a number of them."""
    if visible is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(visible.split(",")[:asked])
    elif asked is None:
        os.environ.pop("CUDA_VISIBLE_DEVICES", None)


@cache
def _place(folder: Path, places: int) -> int:
    """The first free place, kept so that the process's model stays on one GPU."""
    while True:
        for number in range(places):
            with ExitStack() as attempt:
                if attempt.enter_context(locked(folder / f"place-{number}.lock", wait=False)):
                    _places.enter_context(attempt.pop_all())
                    return number
        time.sleep(0.2)


@cache
def _end_with(parent: int) -> None:
    """After a kill -9 of the command, nothing else would free this worker's model."""

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            command = psutil.Process(parent)
            while command.is_running() and command.status() != psutil.STATUS_ZOMBIE:
                time.sleep(1)
        os._exit(1)  # files are written atomically, so nothing finished is lost

    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def _time_limit(minutes: int | None) -> Iterator[None]:
    if not minutes:
        yield
        return

    def expired(*_: Any) -> None:
        raise EffdimError(
            f"The job ran for over hydra.launcher.timeout_min={minutes}. "
            "Raise that, or repeat the command to go on from the cache."
        )

    signal.signal(signal.SIGALRM, expired)
    signal.alarm(60 * minutes)
    try:
        yield
    finally:
        signal.alarm(0)
