"""Right answers by the plainest method, sharing no code with effdim."""

import numpy as np
import pandas as pd


def svd_spectrum(rows):
    rows = np.asarray(rows, np.float64)
    values = np.linalg.svd(rows - rows.mean(0), compute_uv=False) ** 2
    return values[: min(len(rows) - 1, rows.shape[1])]


def svd_count(rows, threshold=0.95):
    spectrum = svd_spectrum(rows)
    return int(np.argmax(spectrum.cumsum() / spectrum.sum() >= threshold)) + 1


def scaled(rows, view):
    if view.endswith("standardized"):
        return rows / rows.std(0, ddof=1)
    if view.endswith("unit_rows"):
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)
    return rows


def assert_spectra_close(found, expected, tolerance=1e-9):
    assert found.shape == expected.shape
    assert (np.abs(found - expected).max(-1) <= tolerance * expected.max(-1)).all()


def assert_same_to_round_off(first, second):
    """A model that effdim loads gets a fused GELU, and a caller's own does not."""
    pd.testing.assert_frame_equal(first, second, rtol=1e-4, atol=1e-5)


def halves(first, second, threshold):
    """The three columns, from two halves' rows."""

    def held_out(fitted, tested):
        _, values, axes = np.linalg.svd(fitted - fitted.mean(0), full_matrices=False)
        distances = tested - fitted.mean(0)
        shares = ((distances @ axes[values > 1e-6 * values[0]].T) ** 2).sum(0) / (
            distances**2
        ).sum()
        return np.pad(shares, (0, fitted.shape[1] - len(shares))).cumsum()

    whole = svd_count(np.vstack([first, second]), threshold)
    halved = (svd_count(first, threshold) + svd_count(second, threshold)) / 2
    reached = np.flatnonzero(held_out(first, second) + held_out(second, first) >= 2 * threshold)
    a, b = np.cov(first.T), np.cov(second.T)
    return {
        "effdim_extrapolated": min(2 * whole - halved, first.shape[1]),
        "effdim_held_out": reached[0] + 1 if len(reached) else np.nan,
        "participation_ratio_unbiased": np.trace(a) * np.trace(b) / np.trace(a @ b),
    }
