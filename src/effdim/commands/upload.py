"""Log finished runs to MLflow. Those that it already has are not repeated."""

import argparse
import os
import re
from collections import Counter, defaultdict
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeAlias

from effdim.console.terminal import progress_bar, say
from effdim.errors import EffdimError
from effdim.messages.credentials import MASK
from effdim.messages.wording import counted
from effdim.runs.data import RunData
from effdim.runs.files import read_run
from effdim.runs.labels import short_names
from effdim.runs.ledger import Job, Sweep, find_jobs
from effdim.settings import TrackingSettings
from effdim.tracking.runs import close_abandoned, log_failure, log_report, log_result
from effdim.tracking.store import Store, open_store
from effdim.tracking.views import publish_view

Place: TypeAlias = tuple[str | None, str | None]  # a store and an experiment


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folders", nargs="+", type=Path, help="of runs or sweeps, or above them")
    parser.add_argument("--uri", help="default: the runs' own tracking.uri")
    parser.add_argument("--experiment", help="default: the runs' own tracking.experiment")


def run(options: argparse.Namespace) -> int:
    warn = partial(say, kind="warning")
    jobs = [job for folder in options.folders for job in find_jobs(folder, warn)]
    finished = [job for job in jobs if job.outcome.state == "finished"]
    store_at = cache(lambda place: open_store(TrackingSettings(*place)))
    done: dict[object, str] = {}
    members: dict[tuple[Place, str], list[Job]] = defaultdict(list)  # by sweep or training
    damaged = 0
    with progress_bar(live=True) as progress:
        for number, job in enumerate(finished):
            progress("runs", number, len(finished))
            try:
                result = read_run(job.folder)
            except EffdimError as error:
                say(str(error), "error")
                damaged += 1
                continue
            place = _destination(result, options.uri, options.experiment)
            outcome = job.outcome
            if result.record.training:
                name = f"step {result.settings.model.step} {_name_of(result.record.training)}"
                outcome = replace(outcome, sweep=_tag_of(result.record.training), name=name)
            state = log_result(store_at(place), result, job.folder, outcome, reuse=True)
            done.setdefault((place, result.identity), state)
            members[place, outcome.sweep].append(job)
    for job in jobs:
        if job.outcome.state == "failed":
            places = [place for place, sweep in members if sweep == job.outcome.sweep]
            place = next(iter(places), (options.uri, options.experiment))
            log_failure(store_at(place), job.outcome)
            members[place, job.outcome.sweep].append(job)
    if not members and not damaged:
        raise EffdimError("None of these jobs ended, so there is nothing to log.")

    for (place, sweep_id), own in members.items():
        close_abandoned(store_at(place), sweep_id)
        sweep = own[0].sweep
        if sweep and (sweep.folder / "report.html").exists():
            log_report(store_at(place), sweep, sum(x.outcome.state == "finished" for x in own))
        elif sweep_id and not sweep:
            _log_training(store_at(place), sweep_id, own)
    states = Counter(done.values())
    say(
        f"MLflow has {counted(len(done), 'run')} from there: {states['logged']} new, "
        f"{states['found']} as before, {states['restored']} with their files restored."
    )
    for place in dict.fromkeys(place for place, _ in members):
        only, *others = (sweep_id for each, sweep_id in members if each == place)
        say(publish_view(store_at(place), None if others else only))
    return 1 if damaged else 0


def _name_of(training: str) -> str:
    return str(short_names([training])[0])


def _tag_of(training: str) -> str:
    """Return its id in the characters that MLflow allows in a key."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", training)


def _log_training(store: Store, tag: str, steps: list[Job]) -> None:
    """Log a run with the counts and the losses by step, and the training's report."""
    from effdim.report.build import build_report
    from effdim.report.runs import read_runs
    from effdim.tracking.metric_keys import training_points

    runs, failures = read_runs(steps)
    name = _name_of(str(runs[0].record.training))
    with TemporaryDirectory() as scratch:
        build_report(runs, failures, Path(scratch))
        sweep = Sweep(Path(scratch), tag, [job.folder.name for job in steps], name=name)
        log_report(store, sweep, len(runs), training_points([run.stored for run in runs]))


def _destination(result: RunData, uri: str | None, experiment: str | None) -> Place:
    own = result.settings.tracking
    if uri is None and MASK not in (own.uri or ""):
        uri = own.uri
    elif uri is None and "MLFLOW_TRACKING_URI" not in os.environ:
        raise EffdimError(
            f"The credentials for {own.uri} were not stored. Give the whole address with --uri."
        )
    return uri, experiment or own.experiment
