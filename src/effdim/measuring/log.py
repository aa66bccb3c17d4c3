"""What happened during a run, for its record and for whoever is watching."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from effdim.messages import Progress, Warn, no_progress
from effdim.runs.contents import Note, warning


@dataclass
class Steps:
    """The progress of one stage."""

    progress: Progress
    stage: str
    total: int
    done: int = 0

    def advance(self, steps: int) -> None:
        self.done += steps
        self.progress(self.stage, self.done, self.total)


@dataclass
class RunLog:
    progress: Progress = no_progress
    notes: list[Note] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    device: str | None = None  # stays None if no weights are needed

    def add(self, note: Note) -> None:
        if note not in self.notes:
            self.notes.append(note)

    def warner(self, kind: str) -> Warn:
        """For the parts that know nothing of kinds."""
        return lambda text: self.add(warning(kind, text))

    def steps(self, stage: str, total: int) -> Steps:
        self.progress(stage, 0, total)
        return Steps(self.progress, stage, total)

    @contextmanager
    def timed(self, stage: str) -> Iterator[None]:
        """Count the time for this stage, apart from that of any stage within it."""
        start = time.perf_counter() - sum(self.seconds.values())
        yield
        self.seconds[stage] += time.perf_counter() - sum(self.seconds.values()) - start
