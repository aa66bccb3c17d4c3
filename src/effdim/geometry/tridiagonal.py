"""LAPACK's two steps to a symmetric matrix's eigenvalues, taken apart.

They are called through ctypes, because SciPy's own wrappers hold the GIL.
"""

import ctypes
from typing import Any

import numpy as np
from scipy.linalg import cython_lapack

_WORK_COLUMNS = 64  # room for LAPACK's blocked algorithm


def tridiagonal(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The diagonal and the off-diagonal of a similar matrix, with the first axis left fixed.

    The matrix may be overwritten.
    """
    matrix, size = np.ascontiguousarray(matrix, np.float64), len(matrix)
    diagonal, beside, reflectors = np.empty((3, size))
    work = np.empty(size * _WORK_COLUMNS)
    _call(_DSYTRD, b"L", size, matrix, size, diagonal, beside, reflectors, work, len(work))
    return diagonal, beside[:-1]


def eigenvalues(diagonal: np.ndarray, beside: np.ndarray) -> np.ndarray:
    """Ascending."""
    values = np.array(diagonal, np.float64)
    _call(_DSTERF, len(values), values, np.array(beside, np.float64))
    return values


def _call(routine: Any, *arguments: bytes | int | np.ndarray) -> None:
    status = ctypes.c_int()
    routine(*map(_pointer, arguments), ctypes.byref(status))
    if status.value:
        raise np.linalg.LinAlgError(f"LAPACK ended with status {status.value}")


def _pointer(value: bytes | int | np.ndarray) -> Any:
    if isinstance(value, np.ndarray):
        return value.ctypes.data_as(ctypes.c_void_p)
    return ctypes.byref(ctypes.c_int(value)) if isinstance(value, int) else value


def _routine(name: str, arguments: int) -> Any:
    capsule, api = cython_lapack.__pyx_capi__[name], ctypes.pythonapi
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", api))
    open_it = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    signature = name_of(capsule)
    if not signature.endswith(b", int *)"):
        raise ImportError(f"SciPy's {name} does not take 32-bit integers: {signature!r}")
    address = open_it(("PyCapsule_GetPointer", api))(capsule, signature)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * arguments)(address)


_DSYTRD, _DSTERF = _routine("dsytrd", 10), _routine("dsterf", 4)
