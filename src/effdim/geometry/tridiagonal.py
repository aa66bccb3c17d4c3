"""LAPACK's two steps to a symmetric matrix's eigenvalues, taken apart.

They are called through ctypes, because SciPy's own wrappers hold the GIL. That way leads through
a private table of SciPy's, so it is checked once, and is not used if the check fails.
"""

import ctypes
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from scipy.linalg import cython_lapack

_WORK_COLUMNS = 64  # room for LAPACK's blocked algorithm
_POINTERS = {"c": r"char \*", "i": r"int \*", "d": r"\w*(_d|double) \*"}


@dataclass(frozen=True)
class Routines:
    dsytrd: Callable[..., None]
    dsterf: Callable[..., None]

    def tridiagonal(self, matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the diagonal and the off-diagonal of a similar matrix, with the same first axis.

        The matrix may be overwritten.
        """
        matrix = np.ascontiguousarray(matrix, np.float64)
        size = len(matrix)
        diagonal, beside, reflectors = np.empty((3, size))
        work = np.empty(size * _WORK_COLUMNS)
        _call(self.dsytrd, b"L", size, matrix, size, diagonal, beside, reflectors, work, len(work))
        return diagonal, beside[:-1]

    def eigenvalues(self, diagonal: np.ndarray, beside: np.ndarray) -> np.ndarray:
        values = np.array(diagonal, np.float64)
        _call(self.dsterf, len(values), values, np.array(beside, np.float64))
        return values


@cache
def checked_routines() -> Routines | None:
    known = np.array([[2.0, 1, 1], [1, 2, 1], [1, 1, 2]])
    try:
        routines = Routines(_routine("dsytrd", "cididdddii"), _routine("dsterf", "iddi"))
        found = routines.eigenvalues(*routines.tridiagonal(known))
    except (AttributeError, KeyError, TypeError, ValueError):
        return None
    return routines if np.allclose(found, [1, 1, 4], rtol=1e-12, atol=0) else None


def _call(routine: Callable[..., None], *arguments: bytes | int | np.ndarray) -> None:
    status = ctypes.c_int()
    routine(*map(_pointer, arguments), ctypes.byref(status))
    if status.value:
        raise np.linalg.LinAlgError(f"LAPACK ended with status {status.value}")


def _pointer(value: bytes | int | np.ndarray) -> Any:
    if isinstance(value, np.ndarray):
        return value.ctypes.data_as(ctypes.c_void_p)
    return ctypes.byref(ctypes.c_int(value)) if isinstance(value, int) else value


def _routine(name: str, arguments: str) -> Callable[..., None]:
    """`arguments` has a letter for each pointer. A call with other ones could crash."""
    capsule = cython_lapack.__pyx_capi__[name]
    get_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    signature = get_name(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    expected = ", ".join(_POINTERS[letter] for letter in arguments)
    if not re.fullmatch(rf"void \({expected}\)", signature.decode()):
        raise TypeError(f"SciPy's {name} has changed: {signature!r}")
    address = get_pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, signature)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(arguments))(address)
