"""The few operations that NumPy and torch spell differently.

The geometry is written once, on stacks of shape (layers, rows, width). It runs in NumPy on the
CPU, whose symmetric product and eigensolver are faster there, and in torch on a GPU.
"""

import sys
from typing import Any, TypeAlias

import numpy as np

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
