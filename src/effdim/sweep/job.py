"""One Hydra job: measure, write the files, and only then tell MLflow."""

import gc
import os
import traceback
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from effdim.console.terminal import progress_bar, say
from effdim.credentials import redact
from effdim.errors import EffdimError, first_line
from effdim.ledger import Outcome, read_sweep
from effdim.settings import Settings
from effdim.signals import unwind_on_sigterm
from effdim.sweep.mistakes import explain
from effdim.sweep.schema import settings_of
from effdim.sweep.secrets import scrub
from effdim.sweep.workers import take_share
from effdim.tracking.runs import log_failure, log_result
from effdim.tracking.store import open_store

if TYPE_CHECKING:
    from effdim.result import Result


def run_job(config: DictConfig) -> None:
    """Failures are recorded, not raised: Hydra would keep the traceback, and with it the model."""
    unwind_on_sigterm()
    hydra = HydraConfig.get()
    multirun = hydra.mode == RunMode.MULTIRUN
    sweep = read_sweep(Path(hydra.sweep.dir if multirun else hydra.run.dir))
    folder, number = Path(hydra.runtime.output_dir), int(hydra.job.num) if multirun else 0
    launcher = hydra.launcher._target_.rpartition(".")[2] if multirun else "BasicLauncher"
    outcome = Outcome(
        sweep.id, number, sweep.names[number], folder=os.path.relpath(folder, sweep.folder)
    )
    settings = settings_of(config)
    title = f"[{number + 1}/{len(sweep.names)}] {outcome.name}" if multirun else outcome.name
    serial = launcher == "BasicLauncher"
    if serial and multirun:
        say(f"\n{title}")

    result = None
    try:
        scrub(folder.glob(f"{hydra.output_subdir}/*.yaml"))
        device = take_share(launcher, sweep.folder, len(sweep.names), settings.device)
        if settings.model.device_map is None:
            settings = replace(settings, device=device)
        result = _measure(settings, folder, live=serial)
        outcome.state = "finished"
    except Exception as error:
        outcome.state, outcome.cause = "failed", explain(error) or _fault(error)
    if result is None:
        say(outcome.cause if serial else f"{title}: {outcome.cause}", "error")
        gc.collect()
    elif launcher == "JoblibLauncher":  # workers share the terminal, so they keep it short
        say(f"{title}: finished")
    else:
        from effdim.console.summary import show_result

        show_result(result)

    with suppress(OSError):  # on a full disk, the job then counts as unfinished
        sweep.record(outcome)
        if settings.tracking.enabled:
            _track(settings, result, folder, outcome)
            sweep.record(outcome)


def _measure(settings: Settings, folder: Path, live: bool) -> "Result":
    from effdim.models.checkpoint import open_checkpoint
    from effdim.study import run_study

    with progress_bar(live) as progress:
        result = run_study(settings, open_checkpoint(settings.model), progress=progress)
    result.save(folder)
    return result


def _track(settings: Settings, result: "Result | None", folder: Path, outcome: Outcome) -> None:
    try:
        store = open_store(settings.tracking)
        if result is None:
            log_failure(store, settings, outcome)
        else:
            log_result(store, result, folder, outcome, settings.tracking.reuse)
        outcome.tracked = True
    except EffdimError as error:
        outcome.tracking_problem = str(error)


def _fault(error: Exception) -> str:
    say("".join(traceback.format_exception(error)), "error")
    return redact(f"Unexpected {type(error).__name__}: {first_line(error)}")
