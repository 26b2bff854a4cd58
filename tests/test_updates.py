"""Factors from a user's arrays, from other factors, and from parts of a stack."""

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal

import mgsolve as mg
from tests.matrices import (
    THRESHOLD,
    adjoint,
    cholesky_ratio,
    gaussian,
    host,
    ldexp,
    positive,
    solve_ratio,
    tiles,
)


def assert_factor_of(f, a):
    b = gaussian((a.shape[-1], 2), a.dtype)
    x, rcond = map(host, dask.compute(f.solve(b), f.rcond()))
    assert (f.shape, f.dtype) == (a.shape, a.dtype)
    assert solve_ratio(a, x, b) < THRESHOLD
    assert (abs(np.log(rcond * np.linalg.cond(a, 1).real) - 0.7) < 0.71).all()
    if isinstance(f, mg.Cholesky):
        assert cholesky_ratio(a, lower := host(f.L)) < THRESHOLD
        assert (lower.diagonal(0, -2, -1).real > 0).all()


def test_cholesky_from_a_users_triangle(strategy, dtype):
    a = positive((2, 5, 5), dtype)
    lower = np.linalg.cholesky(a) * np.array([1, -1, 1, 1j if dtype.kind == "c" else 1, -1], dtype)
    assert_factor_of(mg.Cholesky.from_factor(lower + np.triu(a * np.nan, 1)), a)
    assert_factor_of(mg.Cholesky.from_factor(da.from_array(adjoint(lower), 3), upper=True), a)
    with pytest.raises(ValueError, match="upper=True"):
        mg.Cholesky.from_factor(adjoint(lower)).logdet().compute()
    lower[0, 3, 3], lower[1, 4, 0] = 0, np.inf
    assert host(mg.Cholesky.from_factor(lower).info).tolist() == [4, mg.NOT_FINITE]


def test_lu_from_a_users_arrays(strategy, dtype):
    a = gaussian((2, 5, 5), dtype)
    lu, piv = scipy.linalg.lu_factor(a)
    f = mg.LU.from_factor(lu, piv.astype(np.int64))
    assert_factor_of(f, a)
    assert_allclose(f.slogdet().sign, np.linalg.slogdet(a).sign, atol=1e-5)
    assert_array_equal(f.lu, lu)
    with pytest.raises(ValueError, match="counted from 0"):
        mg.LU.from_factor(lu, piv + 1).inv().compute()
    with pytest.raises(ValueError, match=r"min\(m, n\) integers"):
        mg.LU.from_factor(lu, piv[:, 1:])
    lu[1, 2, 2] = 0
    assert host(mg.LU.from_factor(lu, piv).info).tolist() == [0, 3]


@pytest.mark.parametrize(("n", "k"), [(4, 1), (5, 1), (4, 3), (5, 4), (0, 3), (1, 1), (3, 0)])
def test_extend(strategy, dtype, n, k):
    a = positive((2, n + k, n + k), dtype)
    old = mg.Cholesky(a[:, :n, :n]).persist()
    before = host(old.L)
    assert_factor_of(old.extend(a[:, :n, n:], np.tril(a[:, n:, n:])), a)
    assert_array_equal(old.L, before)


def test_extend_by_a_vector_and_from_the_upper_triangle(strategy):
    a = positive((7, 7), complex)
    f = mg.Cholesky(np.triu(a[:4, :4]), upper=True).extend(a[:4, 4], a[4, 4])
    assert_factor_of(f.extend(a[:5, 5:], np.triu(a[5:, 5:])), a)


@pytest.mark.parametrize("k", [1, 3, 19])
def test_update_and_downdate(strategy, dtype, k):
    a, v = positive((2, 7, 7), dtype), gaussian((7, k), dtype, 3)
    assert_factor_of(mg.Cholesky(a).update(v[:, 0] if k == 1 else v), a + v @ adjoint(v))
    assert_factor_of(
        mg.Cholesky(a + v @ adjoint(v)).update(v / 2, downdate=True), a + v @ adjoint(v) * 0.75
    )


@pytest.mark.parametrize("tile", ["auto", 300])
def test_an_update_of_a_large_and_nearly_singular_matrix_is_stable(device, tile):
    x, v = np.linspace(0, 1, 530), gaussian((530, 5))
    a = np.exp(-((x[:, None] - x) ** 2)) + 1e-12 * np.eye(530)
    with tiles(tile):
        assert cholesky_ratio(a + v @ v.T, host(mg.Cholesky(a).update(v).L)) < 1


def test_each_matrix_fails_alone_with_its_code(strategy):
    a, v = np.tile(np.eye(5), (4, 1, 1)), np.zeros((4, 5, 20))
    a[0, 1, 1], v[1, 4, 0], v[1, 2, 19], v[2, 0, 0], v[3, 0, 0] = -1, 2, 2, np.nan, 0.5
    f = mg.Cholesky(a, errors="nan")
    assert host(f.update(v, downdate=True).info).tolist() == [2, 3, mg.NOT_FINITE, 0]
    assert host(f.extend(v[..., :2], np.eye(2)).info).tolist() == [2, 6, mg.NOT_FINITE, 0]


def test_a_subnormal_matrix_is_extended_and_updated(strategy):
    a, v = np.rint(positive((6, 6))), np.arange(6.0)
    tiny = ldexp(a, -1060)
    f = mg.Cholesky(tiny[:3, :3]).extend(tiny[:3, 3:], tiny[3:, 3:]).update(ldexp(v, -530))
    assert_allclose(ldexp(host(f.L), 530), np.linalg.cholesky(a + np.outer(v, v)), atol=1e-13)
    assert 1 <= host(f.rcond()) * np.linalg.cond(a + np.outer(v, v), 1) * (1 + 1e-9) < 4


def test_a_thousand_extensions_leave_no_slivers_and_no_growing_graph():
    a = positive((1010, 1010))
    with tiles(400):
        f = mg.Cholesky(a[:10, :10]).persist()
        for n in range(10, 1010):
            f = f.extend(a[:n, n], a[n, n]).persist()
            assert len(f.__dask_graph__()) <= 8
    assert f.L.chunks == ((400, 400, 210),) * 2
    assert_allclose(f.L, np.linalg.cholesky(a), atol=1e-11)


def test_on_several_workers_the_old_tiles_are_shared(client):
    a, v = positive((30, 30)), gaussian((30, 2))
    with tiles(8):
        old = mg.Cholesky(a[:27, :27]).persist()
        new = old.extend(a[:27, 27:], a[27:, 27:]).persist()
    assert set(old.__dask_keys__()) & set(new.__dask_keys__())
    del old
    assert_factor_of(new.update(v), a + v @ v.T)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda f: f.update(np.ones(4)), ValueError, "has 3 rows"),
        (lambda f: f.update(np.ones(3) * 1j), TypeError, "factor is real"),
        (lambda f: f.update(np.ones((5, 3, 1))), ValueError, "does not broadcast"),
        (lambda f: f.extend(np.ones((3, 2)), np.eye(3)), ValueError, "cross has 2 columns"),
        (lambda f: f[0, 0], IndexError, "only those can be indexed"),
        (lambda f: f[2], IndexError, "out of bounds"),
        (lambda f: f[0.5], IndexError, "is no index"),
        (lambda f: f[f.info == 0], IndexError, "compute it first"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call(mg.Cholesky(positive((2, 3, 3))))


INDICES = [
    1,
    (-1, 2),
    (slice(1, None), slice(None, None, -2)),
    (..., 0),
    [4, 0, 0, 3],
    np.arange(5) % 2 == 0,
    slice(0),
]
FACTORS = [mg.Cholesky, mg.LU, mg.QR, mg.SVD, lambda a, **k: mg.LU(a, precision="mixed", **k)]


@pytest.mark.parametrize("factor", FACTORS)
def test_a_stack_of_factors_is_indexed_like_its_matrices(one_call, factor):
    a = positive((5, 3, 4, 4))
    a[3, 2, 0, 0] = np.nan
    f = factor(da.from_array(a, (2, 2, 4, 4)), errors="nan").persist()
    x, info = map(host, dask.compute(f.solve(np.ones(4)), f.info))
    for index in INDICES:
        batch = index if isinstance(index, tuple) else (index,)
        own = f[index]
        assert own.shape == (*info[batch].shape, 4, 4)
        assert_array_equal(own.persist().info, info[batch])
        assert_allclose(own.solve(np.ones(4)), x[(*batch, slice(None))], atol=1e-14)


def test_compute_brings_the_factor_here(client):
    a = positive((6, 6))
    f = mg.Eigh(a).compute()
    assert (f.shape, f.dtype) == ((6, 6), np.float64)
    assert_allclose(f.eigenvalues.compute(scheduler="synchronous"), np.linalg.eigvalsh(a))
