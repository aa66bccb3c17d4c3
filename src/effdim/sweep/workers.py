"""Sharing one machine between a launcher's workers, and stopping them."""

import os
import subprocess
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil
from filelock import BaseFileLock, FileLock, Timeout

MAX_LOCAL_WORKERS = 8
SHARED_MACHINE = ("JoblibLauncher", "LocalLauncher")


def take_share(launcher: str, folder: Path, jobs: int, device: str) -> str:
    """Waits for a place on the machine, and returns the device that this worker should use."""
    if launcher not in SHARED_MACHINE:
        return device
    # joblib limits its workers and their threads. submitit starts every job at once, so each
    # waits here, before it has imported anything large.
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    is_joblib = launcher == "JoblibLauncher"
    places = jobs if is_joblib else min(jobs, cores, MAX_LOCAL_WORKERS)
    place, _ = _place(folder.absolute(), places)
    if not is_joblib:
        os.environ.setdefault("OMP_NUM_THREADS", str(cores // places))

    import torch

    return spread(device, place, torch.cuda.device_count())


def spread(device: str, place: int, gpus: int) -> str:
    return f"cuda:{place % gpus}" if gpus and device in ("auto", "cuda") else device


@cache
def _place(folder: Path, places: int) -> tuple[int, BaseFileLock]:
    """The first free place, held for the life of the process so that its model stays put."""
    while True:
        for number in range(places):
            lock = FileLock(folder / ".jobs" / f"place-{number}.lock", timeout=0)
            with suppress(Timeout):
                lock.acquire()
                return number, lock
        time.sleep(0.2)


def stop_workers(launcher: str, submitit_folder: str | None) -> None:
    """joblib stops its own workers. submitit's would run on."""
    if launcher == "LocalLauncher":
        # They ignore SIGTERM. Files are written atomically, so a kill loses nothing finished.
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                child.kill()
    elif launcher == "SlurmLauncher" and submitit_folder:
        submitted = Path(submitit_folder.partition("%")[0]).rglob("*_submitted.pkl")
        if ids := sorted({path.name.partition("_")[0] for path in submitted}):
            subprocess.run(["scancel", *ids], check=False, capture_output=True)
