"""Sharing out the layers: a GPU takes many at a time, and each core of a CPU takes its own."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

T = TypeVar("T")


@dataclass(frozen=True)
class Stacks:
    layers: int
    size: int = 1  # layers that are worked on together
    threads: int = 1
    on_device: bool = False

    def each(self, work: Callable[[slice], T]) -> list[T]:
        stacks = [slice(at, at + self.size) for at in range(0, self.layers, self.size)]
        if self.threads == 1:
            return [work(stack) for stack in stacks]
        # A pool for each call, since a forked process would inherit a kept one without threads.
        with one_blas_thread(), ThreadPoolExecutor(self.threads) as pool:
            return list(pool.map(work, stacks))

    def gather(self, work: Callable[[slice], dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
        """`work`'s arrays, which have a line a layer, for all the layers."""
        parts = self.each(work)
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def one_blas_thread() -> AbstractContextManager[Any]:
    """The eigensolver scales badly across cores, and BLAS's idle threads slow the model down."""
    return _blas().limit(limits=1)


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
