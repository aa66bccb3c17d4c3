"""A sweep's plan and its jobs' outcomes, as files: all that its processes need to share."""

import json
import os
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from effdim.errors import EffdimError, first_line
from effdim.messages import Warn
from effdim.messages.wording import counted, natural_order
from effdim.storage.atomic import write_json
from effdim.storage.version import FORMAT_VERSION, check_format

PLAN_FILE = "sweep.json"
_DAMAGE = (OSError, ValueError, KeyError, TypeError, AttributeError)


class DamagedPlan(EffdimError):
    """sweep.json cannot be read."""


@dataclass
class Outcome:
    sweep: str
    number: int
    name: str
    state: str = "unfinished"  # or "finished", "failed"
    folder: str = ""  # relative to the sweep's
    cause: str = ""
    tracked: bool = False
    tracking_problem: str = ""


class Job(NamedTuple):
    sweep: "Sweep | None"
    outcome: Outcome
    folder: Path


@dataclass
class Sweep:
    """A single run is a sweep of one job, without a report."""

    folder: Path
    id: str
    names: list[str]  # a job each
    multirun: bool = True
    format_version: int = FORMAT_VERSION
    overrides: list[list[str]] = field(default_factory=list)
    created: str = ""  # as a run's record has it

    def start(self) -> None:
        if (plan := self.folder / PLAN_FILE).exists() and _is_anothers(plan):
            raise EffdimError(f"{plan} was not written by effdim. Move it, or use another folder.")
        self.created = datetime.now(UTC).isoformat(timespec="seconds")
        write_json(self.folder / PLAN_FILE, {k: v for k, v in vars(self).items() if k != "folder"})
        (self.folder / ".jobs").mkdir(exist_ok=True)

    def record(self, outcome: Outcome) -> None:
        write_json(self._outcome_file(outcome.number), asdict(outcome))

    def outcome(self, number: int) -> Outcome:
        cause = "It did not finish: it was stopped, killed or never started."
        return self._recorded(number) or Outcome(self.id, number, self.names[number], cause=cause)

    def jobs(self) -> list[Job]:
        """Where an outcome is lost, a run that lies in its place speaks for the job."""
        outcomes = [self.outcome(number) for number in range(len(self.names))]
        lost = [each for each in outcomes if self._is_lost(each.number)]
        runs = set(self._runs_since_start()) - {each.folder for each in outcomes} if lost else set()
        renamed = sorted(each for each in runs if not each.isdigit())  # by hydra.sweep.subdir
        for outcome in lost:
            if str(outcome.number) in runs or renamed:
                outcome.folder = (
                    str(outcome.number) if str(outcome.number) in runs else renamed.pop(0)
                )
                outcome.state, outcome.cause = "finished", ""
            else:
                outcome.cause = "It left no run, and the record of why is missing."
        return [Job(self, x, Path(os.path.normpath(self.folder / x.folder))) for x in outcomes]

    def is_left_over(self, run: Path) -> bool:
        """Whether a run that is none of this sweep's jobs is an earlier sweep's in its folder."""
        if not (self.multirun and run.is_relative_to(self.folder)):
            return False
        is_numbered = run.parent == self.folder and run.name.isdigit()
        return is_numbered or ((run / ".hydra").is_dir() and _created(run) < self.created)

    def _recorded(self, number: int) -> Outcome | None:
        outcome = self._read(number)
        # A folder that is used again holds older outcomes.
        return outcome if outcome and outcome.sweep == self.id else None

    def _read(self, number: int) -> Outcome | None:
        with suppress(*_DAMAGE):
            outcome = Outcome(**json.loads(self._outcome_file(number).read_bytes()))
            is_sound = isinstance(outcome.folder, str) and isinstance(outcome.cause, str)
            return outcome if is_sound and outcome.number == number else None
        return None

    def _is_lost(self, number: int) -> bool:
        path = self._outcome_file(number)
        return not path.parent.exists() or (path.exists() and not self._read(number))

    def _runs_since_start(self) -> list[str]:
        found = self.folder.glob("*/**/run.json" if self.multirun else "run.json")
        runs = [each.parent for each in found if _created(each.parent) >= self.created]
        return [os.path.relpath(each, self.folder) for each in runs]

    def _outcome_file(self, number: int) -> Path:
        return self.folder / ".jobs" / f"{number}.json"


def read_sweep(folder: Path) -> Sweep:
    try:
        plan = json.loads((folder / PLAN_FILE).read_bytes())
        check_format(plan, folder)
        sweep = Sweep(folder, **plan)
        if [type(each) for each in (sweep.id, sweep.created, sweep.names)] != [str, str, list]:
            raise TypeError("a value is of the wrong type")
    except EffdimError:
        raise
    except _DAMAGE as error:
        raise DamagedPlan(f"{folder / PLAN_FILE} is damaged ({first_line(error)}).") from None
    return sweep


def find_jobs(folder: Path, warn: Warn) -> list[Job]:
    """Every job at or below a folder, and every run there that belongs to no sweep."""
    folder, sweeps = Path(os.path.normpath(folder.expanduser())), []
    if not folder.is_dir():
        raise EffdimError(f"{folder} is not a folder. Name the folder of a run or a sweep.")
    for plan in sorted(folder.rglob(PLAN_FILE)):
        try:
            sweeps.append(read_sweep(plan.parent))
        except DamagedPlan as error:
            warn(f"{error} Its runs are read without it.")
    jobs = [job for sweep in sweeps for job in sweep.jobs()]
    left_over = []
    known = {job.folder for job in jobs if job.outcome.folder}
    for run in sorted((each.parent for each in folder.rglob("run.json")), key=natural_order):
        # MLflow's copies of the same runs may lie below too.
        if run in known or "mlartifacts" in run.relative_to(folder).parts:
            continue
        if any(sweep.is_left_over(run) for sweep in sweeps):
            left_over.append(run)
        else:
            jobs.append(Job(None, Outcome("", len(jobs), "", "finished"), run))
    if left_over:
        warn(
            f"Left out {counted(len(left_over), 'run')} of an earlier sweep, as in {left_over[0]}."
        )
    if not jobs:
        raise EffdimError(f"{folder} holds no run. Name the folder of a run or a sweep.")
    return jobs


def _created(run: Path) -> str:
    with suppress(*_DAMAGE):
        return str(json.loads((run / "run.json").read_bytes())["created"])
    return "9999"  # a damaged run is kept in, to be reported


def _is_anothers(plan: Path) -> bool:
    with suppress(*_DAMAGE):
        return "format_version" not in json.loads(plan.read_bytes())
    return False  # a damaged one is worth nothing
