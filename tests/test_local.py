"""The eager layer."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import mgsolve as mg
from tests.matrices import (
    SIZES,
    THRESHOLD,
    assert_eigh,
    assert_qr,
    assert_svd,
    cholesky_ratio,
    gaussian,
    host,
    lapack_types,
    lu_ratio,
    positive,
    solve_ratio,
    spectral_types,
)


@pytest.mark.parametrize("n", SIZES)
def test_lapacks_ratios(xp, dtype, n):
    definite, general = (lapack_types(n, dtype, definite) for definite in (True, False))
    b = general @ gaussian((n, 2), dtype)
    lower, first = mg.local.cholesky(xp.asarray(definite))
    lu, piv, second = mg.local.lu(xp.asarray(general))
    x, third = mg.local.solve(xp.asarray(general), xp.asarray(b))
    assert all(isinstance(y, xp.ndarray) for y in (lower, lu, piv, x, first, second, third))
    assert not any(info.any() or info.dtype != np.int32 for info in (first, second, third))
    assert cholesky_ratio(definite, host(lower)) < THRESHOLD
    assert lu_ratio(general, host(lu), host(piv)) < THRESHOLD
    assert solve_ratio(general, host(x), b) < THRESHOLD


def test_failures_are_returned_and_their_results_are_nan(xp):
    a = xp.asarray([[[4.0, 0], [0, 4]], [[1, 1], [1, 1]], [[1, 0], [np.inf, 1]]])
    lower, info = map(host, mg.local.cholesky(a))
    assert info.tolist() == [0, 2, mg.NOT_FINITE]
    assert_array_equal(lower, [2 * np.eye(2), *np.full((2, 2, 2), np.nan)])
    x, info = map(host, mg.local.solve(a, [4, 8]))
    assert info.tolist() == [0, 2, mg.NOT_FINITE]
    assert_array_equal(x, [[1, 2], [np.nan] * 2, [np.nan] * 2])
    lu, piv, info = map(host, mg.local.lu(a))
    assert info.tolist() == [0, 2, mg.NOT_FINITE]
    assert_array_equal(lu[1:], [[[1, 1], [1, 0]], np.full((2, 2), np.nan)])
    assert_array_equal(piv, [[0, 1]] * 3)


@pytest.mark.parametrize(
    ("ours", "theirs"), [((), (4,)), ((2, 1), (3,)), ((2,), (3, 1)), ((2, 3), ()), ((1,), (0,))]
)
def test_solve_broadcasts(xp, ours, theirs):
    a, b = positive((*ours, 5, 5)), gaussian((*theirs, 5, 2))
    x, info = mg.local.solve(xp.asarray(a), xp.asarray(b))
    assert info.shape == ours
    np.testing.assert_allclose(host(x), np.linalg.solve(a, b), strict=True)


def test_nested_lists():
    lower, info = mg.local.cholesky([[4, 0], [0, 9]])
    assert_array_equal(lower, np.diag([2.0, 3.0]), strict=True)
    assert info == 0


@pytest.mark.parametrize("n", SIZES)
def test_orthogonal_factorizations(xp, dtype, n):
    def results(call, a):
        *found, info = call(xp.asarray(a))
        assert (info.shape, info.dtype, info.any()) == (a.shape[:-2], np.int32, False)
        return map(host, found)

    a = spectral_types(n, n, dtype, hermitian=True)
    assert_eigh(a, *results(mg.local.eigh, np.tril(a)))
    for shape in (n, n), (n + 3, n), (n, n + 3):
        a = spectral_types(*shape, dtype)
        assert_qr(a, *results(mg.local.qr, a))
        assert_svd(a, *results(mg.local.svd, a))


@pytest.mark.parametrize(
    ("name", "shape"),
    [("qr", (4, 3)), ("eigh", (3, 3)), ("svd", (3, 3)), ("svd", (4, 3)), ("svd", (3, 4))],
)
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_not_finite_marks_one_matrix_alone(xp, name, shape, bad):
    a = gaussian((3, *shape))
    a[1, 2, 0] = bad
    *found, info = map(host, getattr(mg.local, name)(xp.asarray(a)))
    assert info.tolist() == [0, mg.NOT_FINITE, 0]
    assert all(np.isnan(x).reshape(3, -1).mean(1).tolist() == [0, 1, 0] for x in found)
