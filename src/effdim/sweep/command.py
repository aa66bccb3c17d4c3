"""The command around Hydra's app: clear errors before the jobs, and a summary after them.

This is not a Hydra callback, because those are skipped when a launcher fails.
"""

import os
import shlex
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from hydra._internal.utils import get_args_parser

from effdim.console.terminal import say
from effdim.errors import EffdimError, first_line
from effdim.ledger import Outcome, Sweep
from effdim.signals import uninterrupted
from effdim.sweep.mistakes import check_syntax, explain
from effdim.sweep.preflight import Launch, Preflight
from effdim.sweep.secrets import moved_to_environment, scrub
from effdim.sweep.workers import stop_workers
from effdim.tracking.runs import close_abandoned, in_sweep, log_report
from effdim.tracking.store import Store, open_store
from effdim.wording import counted


def run_app(app: Callable[[], None]) -> int:
    for override in get_args_parser().parse_args().overrides:
        check_syntax(override)
    sys.argv[1:] = map(moved_to_environment, sys.argv[1:])
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then raises, instead of printing a traceback
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")

    launches: list[Launch] = []
    with ExitStack() as watching:
        Preflight.listeners[:] = [
            launches.append,
            lambda new: watching.enter_context(_watched(new)),
        ]
        try:
            app()
        except BaseException as error:
            if not launches:
                raise
            with uninterrupted():
                stop_workers(launches[0].launcher, launches[0].submitit_folder)
                if not isinstance(error, Exception):
                    _tidy_up(launches[0])
                    raise
            cause = explain(error) or f"{type(error).__name__}: {first_line(error)}"
            say(f"The launcher stopped. {cause}\nRepeat the command to go on from here.", "error")
    return _finish(launches[0]) if launches else 0


@contextmanager
def _watched(launch: Launch) -> Iterator[None]:
    """submitit's jobs print to log files, so their outcomes are shown here as they arrive."""
    if not launch.submitit_folder or not launch.sweep.multirun:
        yield
        return
    sweep, done = launch.sweep, threading.Event()
    say(f"Submitting {counted(len(sweep.names), 'job')}. Their logs go to {sweep.folder}/.submitit")

    def watch() -> None:
        waiting, last_look = list(range(len(sweep.names))), False
        while not last_look:
            last_look = done.wait(1)
            for outcome in [sweep.outcome(number) for number in waiting]:
                if outcome.state != "unfinished":
                    waiting.remove(outcome.number)
                    _show_outcome(sweep, outcome)

    thread = threading.Thread(target=watch, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def _show_outcome(sweep: Sweep, outcome: Outcome) -> None:
    title = f"[{outcome.number + 1}/{len(sweep.names)}] {outcome.name}"
    say(f"{title}: {outcome.cause or 'finished'}", "error" if outcome.cause else None)


def _tidy_up(launch: Launch) -> list[Store]:
    """Leaves no secret on disk and no run RUNNING. Returns the stores that answer."""
    scrub(launch.sweep.folder.glob("multirun.yaml"))
    stores = []
    for tracking in launch.stores:
        try:
            store = open_store(tracking)
            close_abandoned(store, launch.sweep.id)
        except EffdimError:
            continue  # the jobs have recorded why
        stores.append(store)
    return stores


def _finish(launch: Launch) -> int:
    sweep, stores = launch.sweep, _tidy_up(launch)
    outcomes = sweep.outcomes()
    finished = [outcome for outcome in outcomes if outcome.state == "finished"]
    problems = [outcome.tracking_problem for outcome in finished if outcome.tracking_problem]
    if sweep.multirun:
        from effdim.report.build import build_report
        from effdim.report.runs import from_folders

        say(f"\n{len(finished)} of {counted(len(outcomes), 'job')} finished.")
        for outcome in outcomes:
            if outcome.state != "finished":
                say(f"  {outcome.state}: {outcome.name}: {outcome.cause.splitlines()[0]}")
        for warning in build_report(*from_folders([sweep.folder]), sweep.folder):
            say(warning, "warning")
        say(f"Report:  {sweep.folder / 'report.html'}")
        for store in stores:
            try:
                log_report(store, sweep)
            except EffdimError as error:
                problems.append(str(error))
    if finished:
        say(f"Results: {sweep.folder}")
        if any(outcome.tracked for outcome in finished):
            for store in stores:
                say(store.directions(in_sweep(sweep.id)))
    if problems:
        upload = shlex.join(["python", "-m", "effdim.upload", str(sweep.folder)])
        say(f"{problems[0]}\nNo result is lost. Log them later with: {upload}", "warning")
    return int(len(finished) < len(outcomes))
