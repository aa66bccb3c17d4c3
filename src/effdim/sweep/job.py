"""One Hydra job: measure, write the files, and only then tell MLflow."""

import gc
import os
import time
import traceback
from contextlib import redirect_stderr, redirect_stdout, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from effdim.console.terminal import progress_bar, say
from effdim.errors import EffdimError, first_line
from effdim.messages.credentials import redact
from effdim.messages.wording import as_text, size_text
from effdim.runs.labels import flat_settings
from effdim.runs.ledger import Outcome, Sweep, read_sweep
from effdim.settings import Settings
from effdim.storage.processes import unwind_on_sigterm
from effdim.sweep.checkpoints import opened
from effdim.sweep.configs import settings_of
from effdim.sweep.drawing import drawing
from effdim.sweep.mistakes import explain
from effdim.sweep.secrets import hide_secrets, scrub
from effdim.sweep.workers import JOBLIB, LOCAL, SERIAL, launcher_of, received, share_machine
from effdim.tracking.connection import resolve_uri, sqlite_file
from effdim.tracking.runs import log_failure, log_result
from effdim.tracking.store import open_store

if TYPE_CHECKING:
    from effdim.runs.data import RunData


def run_job(config: DictConfig) -> None:
    """Failures are recorded, not raised: Hydra would keep the traceback, and with it the model."""
    unwind_on_sigterm()
    hydra = HydraConfig.get()
    info = received(hydra)
    sweep = read_sweep(Path(info.sweep_folder))
    settings = settings_of(config)
    hide_secrets(config)  # which submitit pickles with the job's result
    folder = Path(hydra.runtime.output_dir)
    number = int(hydra.job.num) if sweep.multirun else 0
    launcher = launcher_of(hydra) if sweep.multirun else SERIAL
    outcome = Outcome(sweep.id, number, sweep.names[number])
    outcome.folder = os.path.relpath(folder, sweep.folder)

    started = time.monotonic()
    result = None
    draws_later = False
    try:
        scrub(folder.glob(f"{hydra.output_subdir}/*.yaml"))
        if launcher in (JOBLIB, LOCAL):
            device = share_machine(hydra, info, settings.device)
            if settings.model.device_map is None:
                settings = replace(settings, device=device)
        measured = _measure(settings, folder, live=launcher == SERIAL)
        may_wait = launcher == SERIAL and len(sweep.names) > 2
        draws_later = _save(measured, folder, settings.cache.folder, may_wait)
        result = measured
        outcome.state = "finished"
    except Exception as error:
        outcome.state = "failed"
        outcome.cause = explain(error) or _fault(error)
        outcome.params = {key: as_text(x) for key, x in flat_settings(settings).items()}
    outcome.seconds = round(time.monotonic() - started, 3)
    if result is None:
        gc.collect()
    _show(sweep, outcome, result, folder)

    track = partial(_track, settings, result, folder, sweep, outcome)
    sweep.record(outcome)
    if draws_later:
        drawing.add(folder, settings.cache.folder, track)
    else:
        track()


def _show(sweep: Sweep, outcome: Outcome, result: "RunData | None", folder: Path) -> None:
    """In a sweep, a job gets one line, and its table goes to its log."""
    opening = f"{sweep.title(outcome.number)}: " if sweep.multirun else ""
    if result is None:
        earlier = [n for n in range(outcome.number) if sweep.outcome(n).cause == outcome.cause]
        say(opening + (f"As in job {earlier[0] + 1}." if earlier else outcome.cause), "error")
        return
    from effdim.console.summary import show_result

    if not sweep.multirun:
        show_result(result)
        return
    say(f"{opening}finished in {outcome.seconds:.1f} s, in folder {outcome.folder}")
    with (
        suppress(OSError),
        (folder / "effdim.log").open("a", encoding="utf-8") as log,
        redirect_stdout(log),
        redirect_stderr(log),
    ):
        show_result(result)


def _measure(settings: Settings, folder: Path, live: bool) -> "RunData":
    from effdim.study import measure_plan, network_of, prepare

    checkpoint = opened(settings.model)
    with progress_bar(live) as progress:
        plan = prepare(settings, checkpoint, progress=progress)
    if plan.kept_bytes:
        copies = [folder]
        database = settings.tracking.enabled and sqlite_file(resolve_uri(settings.tracking.uri))
        if database:
            copies.append(database.parent)
        say(f"Keeping {size_text(plan.kept_bytes)}, and a copy each in the cache and in MLflow")
        plan.check_disk(copies)
    with progress_bar(live) as progress:
        return measure_plan(plan, network_of(plan), progress)


def _save(result: "RunData", folder: Path, cache: Path | None, may_wait: bool) -> bool:
    """Return whether its figures are still to be drawn."""
    from effdim.findings import displays
    from effdim.findings.saving import save_with_figures
    from effdim.runs.files import save_run

    is_large = any(each.is_large for each in result.contents.arrays.values())  # to keep waiting
    if may_wait and displays.figures_of(result) and not is_large:
        save_run(result, folder, {})
        return True
    save_with_figures(result, folder, cache)
    return False


def _track(
    settings: Settings, result: "RunData | None", folder: Path, sweep: Sweep, outcome: Outcome
) -> None:
    if not settings.tracking.enabled:
        return
    try:
        store = open_store(settings.tracking)
        if result is None:
            log_failure(store, outcome)
        else:
            log_result(store, result, folder, outcome, settings.tracking.reuse)
        outcome.tracked = True
    except EffdimError as error:
        outcome.tracking_problem = str(error)
    sweep.record(outcome)


def _fault(error: Exception) -> str:
    say("".join(traceback.format_exception(error)), "error")
    return redact(f"Unexpected {type(error).__name__}: {first_line(error)}")
