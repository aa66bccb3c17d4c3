"""Stacks of layers: how they are shared out, and what NumPy and torch spell differently.

The geometry is written once, on stacks of shape (layers, rows, width). It runs in NumPy on the
CPU, whose symmetric product and eigensolver are faster there, and in torch on a GPU.
"""

import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

T = TypeVar("T")

Array: TypeAlias = Any


def library(array: Array) -> Any:
    return np if isinstance(array, np.ndarray) else sys.modules["torch"]


def as_float64(array: Array) -> Array:
    return array.astype(np.float64, copy=False) if isinstance(array, np.ndarray) else array.double()


def as_numpy(array: Array) -> np.ndarray:
    return array if isinstance(array, np.ndarray) else array.cpu().numpy()


def precision(array: Array) -> float:
    """The relative size of one rounding step of the array's type."""
    return float(library(array).finfo(array.dtype).eps)


def row_norms(stack: Array) -> Array:
    if isinstance(stack, np.ndarray):
        return np.sqrt(np.vecdot(stack, stack))
    return library(stack).linalg.vector_norm(stack, dim=-1)


def reciprocal(values: Array) -> Array:
    """1 / values, and 0 where they are 0."""
    return (values != 0) / (values + (values == 0))


def joined(stacks: list[Array]) -> Array:
    return stacks[0] if len(stacks) == 1 else library(stacks[0]).concatenate(stacks, axis=-2)


def like(model: Array, values: np.ndarray) -> Array:
    """The values in the library, the type and the place of `model`."""
    if isinstance(model, np.ndarray):
        return values.astype(model.dtype, copy=False)
    return library(model).as_tensor(values).to(model.device, model.dtype)


@dataclass(frozen=True)
class Stacks:
    """A GPU takes many layers at a time, and each core of a CPU takes its own."""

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
