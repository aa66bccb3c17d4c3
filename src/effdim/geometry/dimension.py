"""Counting the components that hold a share of the variance."""

from numbers import Real
from typing import Any

import numpy as np

from effdim.errors import EffdimError
from effdim.geometry.arrays import precision
from effdim.geometry.moments import Moments
from effdim.geometry.spectrum import spectrum_of, uncentred_spectrum


def check_threshold(threshold: Any) -> None:
    is_number = isinstance(threshold, Real) and not isinstance(threshold, bool)
    if is_number and 0 < threshold <= 1:
        return
    hint = f" Did you mean {threshold / 100:g}?" if is_number and 1 < threshold <= 100 else ""
    shown = f"{threshold:g}" if is_number else repr(threshold)
    raise EffdimError(f"threshold must be a fraction in (0, 1], not {shown}.{hint}")


def count_components(spectrum: np.ndarray, threshold: float | np.ndarray) -> np.ndarray:
    """The smallest k whose first k components hold `threshold` of each spectrum's sum."""
    # Summed from the small end, so that a threshold of 1 sees every component that is not zero.
    left_out = np.cumsum(spectrum[..., ::-1], axis=-1)
    total = left_out[..., -1:]
    # The slack keeps an exact tie, such as 19 of 20 equal components, from turning on round-off.
    allowed = (1 - threshold) * total * (1 + 1e-11)
    return np.maximum((left_out > allowed).sum(-1), total[..., 0] > 0)


def effective_dim(matrix: Any, threshold: float = 0.95, center: bool = True) -> int:
    """The number of components that hold `threshold` of a matrix's variance.

    `matrix` is a NumPy array or a torch tensor whose rows are observations. With `center=False`
    the column means stay in, and count as variance.
    """
    check_threshold(threshold)
    rows, eps = _checked(matrix)
    if center and len(rows) == 1:
        return 0
    # A power of two changes no digit, and keeps the squares within float64's range.
    rows = np.ldexp(rows, -np.frexp(np.abs(rows).max())[1])[None]
    if center:
        moments = Moments()
        moments.update(rows)
        spectrum = spectrum_of([moments], eps)
    else:
        spectrum = uncentred_spectrum(rows, eps)
    return int(count_components(spectrum[0], threshold))


def real_array(values: Any, what: str) -> np.ndarray:
    """An array or a tensor as NumPy, if all its values are finite real numbers."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        if values.is_floating_point() and values.element_size() < 4:
            values = values.float()  # NumPy has no bfloat16
        values = values.numpy()
    if np.ma.is_masked(values):
        raise EffdimError(f"{what} has masked entries. Drop those rows, or fill them.")
    try:
        array = np.asarray(values)
    except ValueError:
        raise EffdimError(f"{what} has parts of different shapes. Cut them to one.") from None
    if array.dtype.kind not in "biuf":
        raise EffdimError(f"{what} must hold real numbers, not {array.dtype}.")
    for name, found in (("NaN", np.isnan(array)), ("infinity", np.isinf(array))):
        if found.any():
            places = zip(("column", "row", "sample"), np.argwhere(found)[0][::-1], strict=False)
            place = ", ".join(reversed([f"{axis} {at}" for axis, at in places]))
            raise EffdimError(f"{what} holds {name}, first at {place}.")
    return array


def _checked(matrix: Any) -> tuple[np.ndarray, float]:
    """The matrix in float64, and the precision that it came with."""
    array = real_array(matrix, "The matrix")
    if array.ndim != 2 or array.size == 0:
        raise EffdimError(f"The matrix must have rows and columns; its shape is {array.shape}.")
    return array.astype(np.float64), precision(array) if array.dtype.kind == "f" else 0.0
