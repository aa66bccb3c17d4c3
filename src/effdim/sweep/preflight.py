"""What happens before the first job: every job's settings are checked, and the plan is written."""

import os
import shlex
import sys
import uuid
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, TypeVar

from hydra.experimental.callback import Callback
from hydra.types import RunMode
from omegaconf import DictConfig, read_write

from effdim.console.terminal import say
from effdim.corpus.selection import mistake_in
from effdim.errors import EffdimError
from effdim.messages.credentials import redact
from effdim.runs.labels import run_names
from effdim.runs.ledger import Sweep
from effdim.settings import Settings, TrackingSettings
from effdim.sweep.checkpoints import opened
from effdim.sweep.configs import planned_jobs, raw_list
from effdim.sweep.expansion import job_overrides
from effdim.sweep.mistakes import Refused, explain
from effdim.sweep.secrets import hide_secrets
from effdim.sweep.workers import LOCAL, SERIAL, LaunchInfo, launcher_of, start_in_batches
from effdim.tracking.connection import Unreachable
from effdim.tracking.store import open_store

MANY_JOBS = 12  # from here on, checking them takes a moment
T = TypeVar("T")


@dataclass
class Launch:
    sweep: Sweep
    stores: list[TrackingSettings]
    launcher: str  # its class
    scratch: str
    cache: Path | None


class Preflight(Callback):
    """Hydra makes the instance, so the command learns of the launch through `listeners`."""

    listeners: list[Any] = []  # noqa: RUF012
    held = ExitStack()  # until the command ends

    def on_run_start(self, config: DictConfig, **kwargs: Any) -> None:
        try:
            launch = _prepare(config, config.hydra.mode == RunMode.MULTIRUN, self.held)
        except Exception as error:
            raise Refused(explain(error) or f"{type(error).__name__}: {error}") from error
        for listener in self.listeners:
            listener(launch)

    on_multirun_start = on_run_start


def _prepare(config: DictConfig, multirun: bool, held: ExitStack) -> Launch:
    hydra = config.hydra
    if hydra.job.chdir:
        raise EffdimError("hydra.job.chdir would break every relative path. Leave it off.")
    overrides = job_overrides(config) if multirun else [raw_list(hydra.overrides.task)]
    if len(overrides) > MANY_JOBS:
        say(f"Checking {len(overrides):,} jobs")
    planned = planned_jobs(config, overrides)
    with read_write(hydra):
        if multirun:  # its values have joined the overrides
            hydra.sweeper.params = None
            hydra.overrides.hydra.append("hydra.sweeper.params=null")
    hide_secrets(config)
    folder, count = Counter(folder for _, folder in planned).most_common(1)[0]
    if count > 1:
        raise EffdimError(
            f"{count} jobs would overwrite each other in {folder}. Put ${{hydra.job.num}} into "
            "hydra.sweep.subdir."
        )
    jobs = [settings for settings, _ in planned]
    _check_inputs(jobs)
    repeats = len(jobs) - len(_distinct(jobs))
    if repeats:
        say(
            f"{repeats} of the {len(jobs)} jobs repeat another: an override hides a swept value.",
            "warning",
        )
    stores = _distinct(job.tracking for job in jobs if job.tracking.enabled)
    for tracking in stores:
        try:
            open_store(tracking)
        except Unreachable as error:
            say(f"{error} The results will be on disk, to upload later.", "warning")

    sweep = Sweep(
        folder=Path(hydra.sweep.dir if multirun else hydra.run.dir),
        id=f"{datetime.now():%Y%m%d_%H%M%S}_{uuid.uuid4().hex[:6]}",
        names=run_names(jobs),
        multirun=multirun,
        overrides=overrides,
        command=redact(shlex.join(["effdim", *sys.argv[1:]])),
    )
    held.enter_context(sweep.started())
    launcher = launcher_of(hydra) if multirun else SERIAL
    if launcher == LOCAL:
        start_in_batches(hydra)
    info = LaunchInfo(
        sweep_folder=str(sweep.folder),
        scratch=mkdtemp(prefix="effdim-"),
        process=os.getpid(),
        visible_gpus=os.environ.get("CUDA_VISIBLE_DEVICES"),
        at_once=min(len(jobs), hydra.sweeper.get("max_batch_size") or len(jobs)),
    )
    info.pass_on(config, multirun)
    return Launch(sweep, stores, launcher, info.scratch, jobs[0].cache.folder)


def _distinct(settings: Iterable[T]) -> list[T]:
    return list({repr(each): each for each in settings}.values())


def _check_inputs(jobs: list[Settings]) -> None:
    for job in {repr(list(job.factors)): job for job in jobs if job.factors}.values():
        from effdim.analyses import check_factors

        check_factors(job)
    for job in {repr(job.metrics): job for job in jobs if job.metrics.extra}.values():
        from effdim.measuring.extra import extra_metrics

        extra_metrics(job)
    # A mistake in only some of the texts fails their jobs alone.
    mistakes = [mistake_in(dataset) for dataset in _distinct(job.dataset for job in jobs)]
    if all(mistakes) and all(job.reads_one_column for job in jobs):
        raise EffdimError(mistakes[0])
    if len(jobs) > 1:
        _check_against_models(jobs)


def _check_against_models(jobs: list[Settings]) -> None:
    """The mistakes that only a model's config shows, such as a window beyond its context."""
    doubtful = defaultdict(list)
    for job in jobs:
        sizes = (job.sample.length, job.sample.stride, job.control.block_size)
        if any(sizes) or job.layers or job.metrics.loss or job.ablation.kind != "none":
            doubtful[repr(job.model)].append(job)
    for group in doubtful.values():
        from effdim.study import resolve

        try:
            checkpoint = opened(group[0].model)
        except EffdimError:
            continue  # a model that cannot be had fails only its own jobs
        for job in group:
            resolve(job, checkpoint)
