"""A window, and what the corpus needs to know of a tokenizer to make one."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np


@dataclass(frozen=True, eq=False)
class Window:
    """One token sequence: the text's tokens, between the special tokens that were added."""

    prefix: tuple[int, ...]
    body: np.ndarray
    suffix: tuple[int, ...]

    def __len__(self) -> int:
        return len(self.prefix) + len(self.body) + len(self.suffix)

    @property
    def ids(self) -> np.ndarray:
        return np.concatenate([self.prefix, self.body, self.suffix]).astype("<i8")

    @property
    def special(self) -> np.ndarray:
        return np.repeat([True, False, True], [len(self.prefix), len(self.body), len(self.suffix)])

    def with_body(self, body: np.ndarray) -> "Window":
        return replace(self, body=body)


Sample: TypeAlias = list[Window]


@dataclass(frozen=True, eq=False)
class Vocabulary:
    encode: Callable[[str], list[int]]  # adds no special token, and finds none in the text
    decode: Callable[[list[int]], str]
    prefix: tuple[int, ...]
    suffix: tuple[int, ...]
    ordinary: np.ndarray  # the ids that are not special, in order
    unknown: int | None

    def window(self, body: list[int]) -> Window:
        return Window(self.prefix, np.array(body, dtype=np.int32), self.suffix)
