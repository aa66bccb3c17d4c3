"""The settings of a task."""

from dataclasses import dataclass, field

from effdim.errors import EffdimError
from effdim.messages.checks import check_choice


@dataclass
class TaskSettings:
    kind: str = "none"
    test: str | None = None
    pair: list[str] | None = None
    query_prefix: str | None = None
    widths: list[int] | None = None
    bases: list[str] = field(default_factory=lambda: ["pca", "whitened"])
    margin: float = 0.01

    def check(self) -> None:
        check_choice("task", self.kind, "none", "classify", "similarity", "retrieval", "neighbours")
        if self.kind == "none" and self != TaskSettings():
            raise EffdimError(
                "A task's settings have no effect without one, such as task=classify."
            )
