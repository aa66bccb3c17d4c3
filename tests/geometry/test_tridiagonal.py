import numpy as np
import pytest
from scipy.linalg import cython_lapack

import effdim
from effdim.geometry.tridiagonal import checked_routines

TABLE = cython_lapack.__pyx_capi__
CHANGED_TABLES = {
    "gone": None,
    "empty": {},
    "no capsule": {"dsytrd": 1, "dsterf": 1},
    "other arguments": TABLE | {"dsytrd": TABLE["dsyev"]},
    "another routine": TABLE | {"dsterf": TABLE["dpttrf"]},  # with the same arguments
}


@pytest.fixture(autouse=True)
def checked_anew():
    checked_routines.cache_clear()
    yield
    checked_routines.cache_clear()


def test_the_installed_scipy_is_reached_directly():
    lapack = checked_routines()
    for size in (1, 2, 3, 70):
        rows = np.random.default_rng(size).normal(size=(size, size))
        matrix = rows + rows.T
        diagonal, beside = lapack.tridiagonal(matrix.copy())
        np.testing.assert_allclose(lapack.eigenvalues(diagonal, beside), np.linalg.eigvalsh(matrix))
        if size > 1:  # the first axis stays fixed
            rest = lapack.eigenvalues(diagonal[1:], beside[1:])
            np.testing.assert_allclose(rest, np.linalg.eigvalsh(matrix[1:, 1:]))


@pytest.mark.parametrize("change", CHANGED_TABLES)
def test_the_public_solver_serves_if_scipys_table_changes(change, monkeypatch):
    monkeypatch.setattr(cython_lapack, "__pyx_capi__", CHANGED_TABLES[change])
    assert checked_routines() is None
    rows = np.random.default_rng(0).normal(size=(40, 9))
    rows[0] *= 50  # one sink
    spectra = effdim.from_states({"x": rows}, views=["raw", "no_sinks"]).spectra
    for view, kept in {"raw": rows, "no_sinks": rows[1:]}.items():
        expected = np.linalg.svdvals(kept - kept.mean(0)) ** 2
        np.testing.assert_allclose(spectra[f"real/{view}/0"][0], expected)
