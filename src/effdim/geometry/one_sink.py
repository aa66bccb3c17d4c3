"""The spectra with and without one sink, for the price of one.

With the sink, the scatter is that of the other rows plus zzᵀ. Bordering the matrix by z makes z
its first axis, which tridiagonalisation leaves fixed, so one reduction serves both.
"""

from typing import Any

import numpy as np

from effdim.geometry.arrays import joined
from effdim.geometry.moments import Moments, scatter_of
from effdim.geometry.spectrum import without_round_off
from effdim.geometry.tridiagonal import checked_routines


def applies(ordinary: Moments, sinks: Moments) -> bool:
    """To one layer on the CPU, with one sink."""
    if sinks.count != 1 or ordinary.count < 2 or not checked_routines():
        return False
    return isinstance(sinks.waiting[0], np.ndarray) and len(sinks.waiting[0]) == 1


def both_spectra(ordinary: Moments, sinks: Moments, eps: float) -> tuple[np.ndarray, np.ndarray]:
    """With the sink, and without it: (1, ceiling) each."""
    lapack: Any = checked_routines()
    count = ordinary.count
    sink = sinks.waiting[0]
    width = sink.shape[-1]
    weight = (count / (count + 1)) ** 0.5
    if count >= width:
        scatter = scatter_of([ordinary])
        mean = scatter.mean
        bordered = np.zeros((width + 1, width + 1))
        bordered[1:, 1:] = scatter.matrix[0]
        bordered[0, 1:] = bordered[1:, 0] = weight * (sink - mean)[0, 0]
        diagonal, beside = lapack.tridiagonal(bordered)
        without = lapack.eigenvalues(diagonal[1:], beside[1:])
        diagonal[1] += beside[0] ** 2  # which is |z|²
        with_sink = lapack.eigenvalues(diagonal[1:], beside[1:])
    else:  # on the smaller side, z is one more row
        rows = joined(ordinary.waiting)
        mean = rows.mean(-2, keepdims=True)
        centred = np.concatenate([weight * (sink - mean)[0], (rows - mean)[0]])
        diagonal, beside = lapack.tridiagonal(centred @ centred.T)
        with_sink = lapack.eigenvalues(diagonal, beside)
        without = lapack.eigenvalues(diagonal[1:], beside[1:])
    return (
        without_round_off(with_sink[None], mean + (sink - mean) / (count + 1), count + 1, eps),
        without_round_off(without[None], mean, count, eps),
    )
