"""Right answers by the plainest method, sharing no code with effdim."""

import numpy as np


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
