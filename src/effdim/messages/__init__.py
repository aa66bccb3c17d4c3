"""How a part tells the user something, without knowing of a terminal."""

from collections.abc import Callable
from typing import TypeAlias

Warn: TypeAlias = Callable[[str], None]
# Called with a stage's name, the steps done, and the steps in all if that is known.
# With None for the steps done, the name is a sentence to show at once, such as a cost.
Progress: TypeAlias = Callable[[str, int | None, int | None], None]


def no_progress(stage: str, done: int | None, total: int | None) -> None:
    pass
