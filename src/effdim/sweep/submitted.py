"""The jobs that this command gave to submitit. Hydra's launcher keeps them to itself."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from unittest.mock import patch

import psutil

from effdim.storage.signals import uninterrupted
from effdim.sweep.workers import LOCAL, SLURM


@contextmanager
def recording(jobs: list[Any]) -> Iterator[None]:
    from submitit import AutoExecutor

    submit = AutoExecutor.map_array

    def recorded(*args: Any) -> list[Any]:
        with uninterrupted():  # or a job could be submitted and not be known
            jobs.extend(submitted := submit(*args))
        return submitted

    with patch.object(AutoExecutor, "map_array", recorded):
        yield


def stop(launcher: str, jobs: list[Any]) -> None:
    """joblib stops its own workers. submitit's would run on."""
    if launcher == LOCAL:
        # They ignore SIGTERM. Files are written atomically, so a kill loses nothing finished.
        for job in jobs:
            with suppress(psutil.NoSuchProcess):
                controller = psutil.Process(int(job.job_id))
                is_ours = controller.ppid() == psutil.Process().pid
                for each in [*controller.children(recursive=True), controller] if is_ours else []:
                    with suppress(psutil.NoSuchProcess):
                        each.kill()
    elif launcher == SLURM and jobs:
        arrays = sorted({str(job.job_id).partition("_")[0] for job in jobs})
        subprocess.run(["scancel", *arrays], check=False, capture_output=True)
