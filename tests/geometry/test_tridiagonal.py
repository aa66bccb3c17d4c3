import numpy as np
import pytest
from scipy.linalg import cython_lapack

from effdim.geometry.tridiagonal import checked_routines, eigenvalues, tridiagonal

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


def assert_solves():
    for size in (1, 2, 3, 70):
        rows = np.random.default_rng(size).normal(size=(size, size))
        matrix = rows + rows.T
        diagonal, beside = tridiagonal(matrix.copy())
        np.testing.assert_allclose(eigenvalues(diagonal, beside), np.linalg.eigvalsh(matrix))
        if size > 1:  # the first axis stays fixed
            rest = eigenvalues(diagonal[1:], beside[1:])
            np.testing.assert_allclose(rest, np.linalg.eigvalsh(matrix[1:, 1:]))


def test_the_installed_scipy_is_reached_directly():
    assert checked_routines() is not None
    assert_solves()


@pytest.mark.parametrize("change", CHANGED_TABLES)
def test_the_public_solver_serves_if_scipys_table_changes(change, monkeypatch):
    monkeypatch.setattr(cython_lapack, "__pyx_capi__", CHANGED_TABLES[change])
    assert checked_routines() is None
    assert_solves()
