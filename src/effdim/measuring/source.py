"""Where the main loop gets its rows. A model is one source, and given arrays are another."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from effdim.corpus.window import Window
from effdim.geometry.stacks import Stacks
from effdim.measuring.memory import Memory
from effdim.measuring.quantity import Rows
from effdim.runs.layers import LayerChoice


@dataclass(frozen=True)
class Feed:
    """A source that is open."""

    rows_of: Callable[[list[Window]], Iterator[Rows]]  # in the order in which they are ready
    layers: tuple[int, ...]
    stacks: Stacks
    samples_per_batch: int = 1


class Source(Protocol):
    @property
    def choice(self) -> LayerChoice: ...

    def key(self, windows: list[Window]) -> str:
        """Equal exactly when the windows' states are, in all layers."""
        ...

    def opened(
        self, samples: list[list[Window]], memory: Memory, needs_head: bool
    ) -> AbstractContextManager[Feed]:
        """It is opened only if the cache lacks something, and refuses what cannot fit."""
        ...
