"""A window, and what the corpus needs to know of a tokenizer to make one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np


@dataclass(frozen=True, eq=False)
class Window:
    """One token sequence, with a mask each for its special tokens and for those that count."""

    ids: np.ndarray
    special: np.ndarray
    counted: np.ndarray
    record: int | None = None  # its number in the source, if the window is one record

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def body(self) -> np.ndarray:
        """The text's own tokens."""
        return self.ids[~self.special]


Sample: TypeAlias = list[Window]


@dataclass(frozen=True, eq=False)
class Vocabulary:
    encode: Callable[[str], list[int]]  # adds no special token, and finds none in the text
    decode: Callable[[list[int]], str]
    prefix: tuple[int, ...]
    suffix: tuple[int, ...]
    ordinary: np.ndarray  # the ids that are not special, in order
    unknown: int | None

    def spell(self, token: int) -> str:
        return self.decode([token]).replace("\0", "␀")  # CSV readers stop at a NUL

    def window(self, body: list[int], record: int | None = None) -> Window:
        ids = np.array([*self.prefix, *body, *self.suffix], "<i8")
        special = np.ones(len(ids), bool)
        special[len(self.prefix) : len(self.prefix) + len(body)] = False
        return Window(ids, special, np.ones(len(ids), bool), record)
