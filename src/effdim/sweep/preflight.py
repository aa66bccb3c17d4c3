"""What happens before the first job: every job's settings are checked, and the plan is written."""

import uuid
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from hydra import compose
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf

from effdim.console.terminal import say
from effdim.credentials import redact
from effdim.errors import EffdimError
from effdim.ledger import Sweep
from effdim.results.labels import run_names
from effdim.settings import Settings, TrackingSettings
from effdim.sweep.mistakes import Refused, explain
from effdim.sweep.schema import CONF, settings_of
from effdim.tracking.store import StoreError, Unreachable, open_store


@dataclass
class Launch:
    sweep: Sweep
    stores: list[TrackingSettings]
    launcher: str  # its class
    submitit_folder: str | None


class Preflight(Callback):
    """Hydra makes the instance, so the command learns of the launch through `listeners`."""

    listeners: list[Any] = []  # noqa: RUF012

    def on_run_start(self, config: DictConfig, **kwargs: Any) -> None:
        self._start(config, multirun=False)

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        self._start(config, multirun=True)

    def _start(self, config: DictConfig, multirun: bool) -> None:
        try:
            launch = _prepare(config, multirun)
        except Exception as error:
            raise Refused(explain(error) or f"{type(error).__name__}: {error}") from error
        for listener in self.listeners:
            listener(launch)


def _prepare(config: DictConfig, multirun: bool) -> Launch:
    hydra = config.hydra
    if hydra.job.chdir:
        raise EffdimError("hydra.job.chdir would break every relative path. Leave it off.")
    overrides = _job_overrides(config) if multirun else [list(hydra.overrides.task)]
    jobs = [_checked(config, each) for each in overrides]
    if len(jobs) > 1:
        _check_against_models(jobs)
    if repeats := len(jobs) - len({repr(job) for job in jobs}):
        say(
            f"{repeats} of the {len(jobs)} jobs repeat another: an override hides a swept value.",
            "warning",
        )

    stores: list[TrackingSettings] = []
    for job in jobs:
        if job.tracking.enabled and job.tracking not in stores:
            stores.append(job.tracking)
    for tracking in stores:
        try:
            open_store(tracking)
        except Unreachable as error:
            say(f"{error} The results will be on disk, to upload later.", "warning")
        except StoreError as error:
            raise EffdimError(str(error)) from None

    sweep = Sweep(
        folder=Path(hydra.sweep.dir if multirun else hydra.run.dir),
        id=f"{datetime.now():%Y%m%d_%H%M%S}_{uuid.uuid4().hex[:6]}",
        names=run_names(jobs),
        multirun=multirun,
        overrides=[[redact(word) for word in each] for each in overrides],
    )
    sweep.save()
    launcher = hydra.launcher._target_.rpartition(".")[2] if multirun else ""
    return Launch(sweep, stores, launcher, OmegaConf.select(hydra, "launcher.submitit_folder"))


def _job_overrides(config: DictConfig) -> list[list[str]]:
    """The jobs that Hydra is about to run, in its order."""
    if not config.hydra.sweeper._target_.endswith(".BasicSweeper"):
        raise EffdimError("effdim's jobs have no score to optimise. Use hydra/sweeper=basic.")
    words = [f"{key}={values}" for key, values in (config.hydra.sweeper.params or {}).items()]
    parser = OverridesParser.create(GlobalHydra.instance().config_loader())
    parsed = parser.parse_overrides([*words, *config.hydra.overrides.task])
    return BasicSweeper.split_arguments(parsed, max_batch_size=None)[0]


def _checked(master: DictConfig, overrides: list[str]) -> Settings:
    hydra = master.hydra
    job = compose(hydra.job.config_name, [*hydra.overrides.hydra, *overrides], True)
    if job.hydra.sweeper.get("params") != hydra.sweeper.get("params"):
        raise EffdimError(
            f"preset={job.hydra.runtime.choices.preset} is a sweep itself, which a sweep over "
            "presets would drop. Run it with a command of its own."
        )
    _check_shadowing(job.hydra.runtime)
    settings = settings_of(OmegaConf.masked_copy(job, [str(key) for key in job if key != "hydra"]))
    settings.check()
    return settings


def _check_against_models(jobs: list[Settings]) -> None:
    """The mistakes that only a model's config shows, such as a window beyond its context."""
    doubtful = defaultdict(list)
    for job in jobs:
        sizes = (job.sample.length, job.sample.stride, job.control.block_size)
        if any(sizes) or job.ablation.kind != "none":
            doubtful[repr(job.model)].append(job)
    for group in doubtful.values():
        from effdim.measuring.plan import fitted_to_model
        from effdim.models.checkpoint import open_checkpoint

        try:
            checkpoint = open_checkpoint(group[0].model)
        except EffdimError:
            continue  # a model that cannot be had fails only its own jobs
        for job in group:
            fitted_to_model(job, checkpoint)


def _check_shadowing(runtime: DictConfig) -> None:
    """Hydra prefers a built-in file to the user's own of the same name, and does not say so."""
    folders = [Path(each.path) for each in runtime.config_sources if each.schema == "file"]
    if not folders or folders[0] != CONF:
        return
    for group, choice in runtime.choices.items():
        name = f"{group}/{choice}.yaml"
        for folder in folders[1:]:
            if folder != CONF and (CONF / name).exists() and (folder / name).exists():
                raise EffdimError(
                    f"{folder / name} has the name of a built-in config, which would be used "
                    "instead. Rename your file."
                )
