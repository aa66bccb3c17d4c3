"""A sweep's plan and its jobs' outcomes, as files: all that its processes need to share."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from effdim.errors import EffdimError, first_line
from effdim.messages import Warn
from effdim.messages.wording import counted, natural_order
from effdim.storage.atomic import write_json
from effdim.storage.processes import locked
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
    seconds: float = 0
    params: dict[str, str] = field(default_factory=dict)  # of a failed job, which has no record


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
    command: str = ""
    name: str = ""  # once it has ended

    @contextmanager
    def started(self) -> Iterator[None]:
        """Write the plan, and keep other commands out of the folder."""
        plan = self.folder / PLAN_FILE
        if _is_anothers(plan):
            raise EffdimError(f"{plan} was not written by effdim. Move it, or use another folder.")
        (self.folder / ".jobs").mkdir(parents=True, exist_ok=True)
        with locked(self.folder / ".effdim-sweep.lock", wait=False) as is_free:
            if not is_free:
                key = "hydra.sweep.dir" if self.multirun else "hydra.run.dir"
                raise EffdimError(
                    f"Another command is running in {self.folder}. Wait for it, or set another "
                    f"{key}."
                )
            self.created = datetime.now(UTC).isoformat(timespec="microseconds")
            self.save()
            yield

    def save(self) -> None:
        plan = {key: value for key, value in vars(self).items() if key != "folder"}
        write_json(self.folder / PLAN_FILE, plan)

    @property
    def label(self) -> str:
        """Its name, with an end that tells it from its namesakes."""
        return f"{self.name or self.chosen_name or 'sweep'}~{self.id}"

    @property
    def chosen_name(self) -> str | None:
        """Its folder's name, unless that is only a time."""
        name = self.folder.resolve().name
        return None if re.fullmatch(r"[\d_-]{8,}", name) else name

    def title(self, number: int) -> str:
        return f"[{number + 1}/{len(self.names)}] {self.names[number]}"

    def record(self, outcome: Outcome) -> None:
        with suppress(OSError):  # on a full disk, the job then counts as unfinished
            write_json(self._outcome_file(outcome.number), asdict(outcome))

    def outcome(self, number: int) -> Outcome:
        recorded = self._read(number)
        if recorded and recorded.sweep == self.id:  # a folder that is used again holds older ones
            return recorded
        cause = "It did not finish: it was stopped, killed or never started."
        return Outcome(self.id, number, self.names[number], cause=cause)

    def jobs(self) -> list[Job]:
        """A job with no outcome has finished if its own folder holds a run that is new enough."""
        jobs = []
        for number in range(len(self.names)):
            outcome = self.outcome(number)
            own_folder = str(number) if self.multirun else "."
            # The first release's plans have no date to tell an earlier sweep's run by.
            can_tell = bool(self.created) or self.is_lost(number)
            if outcome.state == "unfinished" and can_tell and self._has_new_run(own_folder):
                outcome = replace(outcome, state="finished", folder=own_folder, cause="")
            folder = Path(os.path.normpath(self.folder / outcome.folder))
            jobs.append(Job(self, outcome, folder))
        return jobs

    def is_lost(self, number: int) -> bool:
        """Whether a job's outcome is damaged, or gone with all the others."""
        path = self._outcome_file(number)
        if path.exists():
            return self._read(number) is None
        return not path.parent.exists()

    def is_left_over(self, run: Path) -> bool:
        """Whether a run that is none of this sweep's jobs is an earlier sweep's in its folder."""
        if not (self.multirun and run.is_relative_to(self.folder)):
            return False
        is_numbered = run.parent == self.folder and run.name.isdigit()
        if is_numbered and not self.created:
            return True
        return (is_numbered or (run / ".hydra").is_dir()) and _created(run) < self.created

    def _has_new_run(self, folder: str) -> bool:
        run = self.folder / folder
        return (run / "run.json").exists() and _created(run) >= self.created

    def _read(self, number: int) -> Outcome | None:
        try:
            outcome = Outcome(**json.loads(self._outcome_file(number).read_bytes()))
        except _DAMAGE:
            return None
        is_sound = isinstance(outcome.folder, str) and isinstance(outcome.cause, str)
        return outcome if is_sound and outcome.number == number else None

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
    folder = Path(os.path.normpath(folder.expanduser()))
    if not folder.is_dir():
        raise EffdimError(f"{folder} is not a folder. Name the folder of a run or a sweep.")
    sweeps = []
    for plan in sorted(folder.rglob(PLAN_FILE)):
        try:
            sweeps.append(read_sweep(plan.parent))
        except DamagedPlan as error:
            warn(f"{error} Its runs are read without it.")
    jobs = [job for sweep in sweeps for job in _known_jobs(sweep, warn)]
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


def _known_jobs(sweep: Sweep, warn: Warn) -> list[Job]:
    """Without those whose outcome is lost: they may have failed, or have a run of another name."""
    known = [
        job
        for job in sweep.jobs()
        if job.outcome.state != "unfinished" or not sweep.is_lost(job.outcome.number)
    ]
    lost = len(sweep.names) - len(known)
    if lost:
        warn(
            f"{sweep.folder} has lost its record of how {counted(lost, 'job')} ended. "
            "Any run that is there is read without it."
        )
    return known


def _created(run: Path) -> str:
    with suppress(*_DAMAGE):
        return str(json.loads((run / "run.json").read_bytes())["created"])
    return "9999"  # a damaged run is kept in, to be reported


def _is_anothers(plan: Path) -> bool:
    with suppress(*_DAMAGE):
        return "format_version" not in json.loads(plan.read_bytes())
    return False  # there is none, or a damaged one, which is worth nothing
