"""A sweep's plan and its jobs' outcomes, as files: all that its processes need to share."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from effdim.errors import EffdimError, first_line
from effdim.storage.atomic import write_json
from effdim.storage.version import FORMAT_VERSION, check_format

PLAN_FILE = "sweep.json"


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


@dataclass
class Sweep:
    """A single run is a sweep of one job, without a report."""

    folder: Path
    id: str
    names: list[str]  # a job each
    multirun: bool = True
    format_version: int = FORMAT_VERSION
    overrides: list[list[str]] = field(default_factory=list)

    def save(self) -> None:
        write_json(self.folder / PLAN_FILE, {k: v for k, v in vars(self).items() if k != "folder"})

    def record(self, outcome: Outcome) -> None:
        write_json(self._outcome_file(outcome.number), asdict(outcome))

    def outcome(self, number: int) -> Outcome:
        try:
            outcome = Outcome(**json.loads(self._outcome_file(number).read_text("utf-8")))
            if outcome.sweep == self.id:  # a folder that is used again holds older outcomes
                return outcome
        except FileNotFoundError:
            pass
        cause = "It did not finish: it was stopped, killed or never started."
        return Outcome(self.id, number, self.names[number], cause=cause)

    def outcomes(self) -> list[Outcome]:
        return [self.outcome(number) for number in range(len(self.names))]

    def _outcome_file(self, number: int) -> Path:
        return self.folder / ".jobs" / f"{number}.json"


def read_sweep(folder: Path) -> Sweep:
    try:
        plan = json.loads((folder / PLAN_FILE).read_text("utf-8"))
        check_format(plan, folder)
        return Sweep(folder, **plan)
    except (json.JSONDecodeError, KeyError, TypeError) as error:
        raise EffdimError(
            f"{folder / PLAN_FILE} is damaged ({first_line(error)}). Name the run folders instead."
        ) from None


def find_outcomes(folder: Path) -> list[tuple[Sweep | None, Outcome, Path]]:
    """Every job at or below a folder: its sweep, its outcome and its own folder."""
    if not folder.is_dir():
        raise EffdimError(f"{folder} is not a folder. Name the folder of a run or a sweep.")
    found: list[tuple[Sweep | None, Outcome, Path]] = []
    for plan in sorted(folder.rglob(PLAN_FILE)):
        sweep = read_sweep(plan.parent)
        found += [(sweep, each, sweep.folder / each.folder) for each in sweep.outcomes()]
    known = {path for _, outcome, path in found if outcome.folder}
    for record in sorted(folder.rglob("run.json")):
        # MLflow's copies of the same runs may lie below too.
        if record.parent not in known and "mlartifacts" not in record.relative_to(folder).parts:
            found.append((None, Outcome("", 0, "", "finished"), record.parent))
    if not found:
        raise EffdimError(f"{folder} holds no run. Name the folder of a run or a sweep.")
    return found
