"""The public functions on stacks, which keep no factor, at fused and at blocked sizes."""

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
    assert_eigh,
    assert_scaled,
    cholesky_ratio,
    factor_ratio,
    gaussian,
    inverse_ratio,
    lapack_types,
    ldexp,
    norm,
    orthogonality_ratio,
    positive,
    solve_ratio,
    spectral_types,
)

small_sizes = pytest.mark.parametrize("n", [1, 3, 7, 20, 45])
all_sizes = pytest.mark.parametrize("n", [1, 3, 7, 20, 45, 90, 131, 260])
RECTANGLES = [(3, 3), (9, 1), (7, 4), (4, 7), (20, 20), (60, 9), (45, 45)]


def wide(a):
    return a.astype(np.result_type(a.dtype, float))


@all_sizes
def test_inv(device, dtype, n):
    a = np.concatenate([lapack_types(n, dtype, definite=False), gaussian((3, n, n), dtype)])
    a[-1, :, n // 2], a[-2, -1, 0] = 0, np.inf
    x = mg.inv(a, errors="nan").compute()
    assert inverse_ratio(a[:-2], x[:-2]) < THRESHOLD
    assert np.isnan(x[-2:]).all()
    with pytest.raises(mg.LinAlgError) as caught:
        mg.inv(a).compute()
    assert caught.value.indices == [(len(a) - 2,), (len(a) - 1,)]
    assert caught.value.info.tolist() == [mg.NOT_FINITE, n // 2 + 1]


@pytest.mark.parametrize("n", [4, 30])
def test_an_inverse_is_one_from_the_left_however_ill_conditioned(device, n):
    u, v = (np.linalg.qr(gaussian((40, n, n), seed=seed)).Q for seed in (1, 2))
    a = u * np.geomspace(1, 1e-13, n) @ v
    assert inverse_ratio(a, mg.inv(a).compute()) < THRESHOLD


@all_sizes
def test_determinants(device, dtype, n):
    a = gaussian((3, 3, n, n), dtype) / dtype.type(np.sqrt(n / np.e * (1 + (dtype.kind == "c"))))
    a[0, 1, :, -1], a[1, 2, 0, -1] = 0, np.nan
    sign, size = dask.compute(*mg.slogdet(a, errors="nan"))
    det, close = mg.det(a, errors="nan").compute(), 3000 * n * np.finfo(dtype).eps
    with np.errstate(invalid="ignore"):
        wanted = np.linalg.slogdet(wide(np.nan_to_num(a)))
    wanted.sign[1, 2] = wanted.logabsdet[1, 2] = np.nan
    assert (sign.dtype, size.dtype, det.dtype) == (dtype, np.finfo(dtype).dtype, dtype)
    assert_allclose(sign, wanted.sign, atol=close)
    assert_allclose(size, wanted.logabsdet, atol=close)
    assert_allclose(det, wanted.sign * np.exp(wanted.logabsdet), close)


@all_sizes
def test_a_determinant_is_exact_where_the_product_of_the_pivots_is(device, n):
    diagonal = np.resize([2.0**400, -(2.0**450), 2.0**-450, 2.0**-400], n)
    diagonal[0] *= 3
    wanted = (
        3 * np.prod(np.sign(diagonal)) * 2.0 ** np.log2(abs(diagonal / 3 ** np.eye(n)[0])).sum()
    )
    assert_array_equal(mg.det(np.stack([np.diag(diagonal)] * 8)), [wanted] * 8)


@all_sizes
@pytest.mark.parametrize(("lower", "k"), [(False, 1), (True, 2), (False, 9)])
def test_the_definite_solve_reads_one_triangle(device, dtype, n, lower, k):
    a = np.concatenate([lapack_types(n, dtype, definite=True), positive((2, n, n), dtype)])
    b = a @ gaussian((n, k), dtype)
    given = np.where(np.tri(n, dtype=bool) if lower else np.tri(n, dtype=bool).T, a, np.nan)
    given[-1, n // 2, n // 2], given[-2, -1, -1] = -1, np.inf
    x = mg.solve(given, b, assume_a="pos", lower=lower, errors="nan").compute()
    assert solve_ratio(a[:-2], x[:-2], b[:-2]) < THRESHOLD
    assert np.isnan(x[-2:]).all()
    with pytest.raises(mg.LinAlgError) as caught:
        mg.solve(given, b, assume_a="pos", lower=lower).compute()
    assert caught.value.info.tolist() == [mg.NOT_FINITE, n // 2 + 1]


@pytest.mark.parametrize("n", [3, 20, 131])
@pytest.mark.parametrize("end", ["top", "bottom"])
def test_one_matrix_at_an_end_of_the_range(device, dtype, n, end):
    real = np.finfo(dtype)
    a, b = (np.round(x) for x in (positive((8, n, n), dtype), 4 * gaussian((8, n, 2), dtype)))
    power = (real.maxexp - 12 if end == "top" else real.minexp - 8) // 2 * 2
    big, sides = a.copy(), b.copy()
    big[1], sides[1] = ldexp(a[1], power, dtype), ldexp(b[1], power, dtype)
    for assume in "gen", "pos":
        assert solve_ratio(a, mg.solve(big, sides, assume_a=assume).compute(), b) < THRESHOLD
    lower = mg.cholesky(big).compute()
    assert cholesky_ratio(a[1], ldexp(lower[1], -power // 2, dtype)) < THRESHOLD
    wanted = np.linalg.slogdet(wide(a)).logabsdet + np.eye(8)[1] * n * power * np.log(2)
    assert_allclose(mg.slogdet(big).logabsdet, wanted, 100 * real.eps)
    assert_scaled(mg.inv(big)[1], np.linalg.inv(wide(a[1])), -power, dtype)
    assert_scaled(mg.pinv(big)[1], np.linalg.inv(wide(a[1])), -power, dtype)
    assert_scaled(mg.eigvalsh(big, b=a)[1], np.ones(n), power, dtype)
    assert_scaled(mg.polar(big).p[1], wide(a[1]), power, dtype)
    assert_array_equal(mg.matrix_rank(big), [n] * 8)


@small_sizes
def test_the_generalized_eigenproblem(device, dtype, n):
    a, b = gaussian((5, n, n), dtype), positive((5, n, n), dtype, 1)
    a, eps = a + adjoint(a), np.finfo(dtype).eps
    given = [np.where(np.tri(n, dtype=bool), x, np.nan) for x in (a, b)]
    given[1][3, n // 2, n // 2], given[0][4, -1, 0] = -1, np.nan
    f = mg.Eigh(given[0], b=given[1], errors="nan")
    w, v, info = dask.compute(f.eigenvalues, f.eigenvectors, f.info)
    assert info.tolist() == [0, 0, 0, n + n // 2 + 1, mg.NOT_FINITE]
    assert np.isnan(w[3:]).all()
    assert np.isnan(v[3:]).all()
    a, b, w, v = (wide(x[:3]) for x in (a, b, w, v))
    assert (norm(a @ v - b @ v * w[:, None]) / (norm(a) * norm(v) * n * eps) < 60).all()
    assert (norm(adjoint(v) @ b @ v - np.eye(n)) / (n * eps) < 60).all()
    some = mg.eigvalsh(given[0][:3], b=given[1][:3], subset_by_index=(n // 2, n - 1))
    assert_allclose(some, w[:, n // 2 :], atol=60 * eps * abs(w).max())


@pytest.mark.parametrize("shape", RECTANGLES)
@pytest.mark.parametrize("side", ["right", "left"])
def test_polar(device, dtype, shape, side):
    a = spectral_types(*shape, dtype)
    u, p = dask.compute(*mg.polar(a, side))
    assert orthogonality_ratio(u if shape[0] >= shape[1] else adjoint(u)) < 50
    assert factor_ratio(a, *((u, p) if side == "right" else (p, u))) * shape[1] / max(shape) < 50
    assert_array_equal(p, adjoint(p))
    w = np.linalg.eigvalsh(wide(p))
    assert (w[:, 0] >= -50 * max(shape) * np.finfo(dtype).eps * w[:, -1]).all()


@pytest.mark.parametrize("shape", RECTANGLES)
def test_pinv_and_rank_where_only_some_matrices_are_deficient(device, dtype, shape):
    k, a = min(shape), gaussian((70, *shape), dtype)
    low = (4 * gaussian((shape[0], k // 2), dtype)).round() @ (4 * a[0, : k // 2]).round()
    a[5], a[40], a[69, 0, 0] = low, 0, np.nan
    ranks = np.full(70, k)
    ranks[[5, 40, 69]] = k // 2, 0, -1
    x, wanted = mg.pinv(a, 1e-9, errors="nan").compute(), np.linalg.pinv(wide(a[:69]), 1e-9)
    close = max(np.finfo(dtype).eps, 1e-11) * abs(wanted).max((1, 2), keepdims=True)
    assert (abs(x[:69] - wanted) <= close).all()
    assert np.isnan(x[69]).all()
    assert_array_equal(mg.matrix_rank(a, errors="nan"), ranks, strict=True)
    for options in {"tol": 1.5}, {"rtol": 0.3}:
        assert_array_equal(
            mg.matrix_rank(a[:9], **options), np.linalg.matrix_rank(a[:9], **options)
        )


def test_pinv_loses_no_digits_to_the_scales_of_the_columns(device):
    a, scales = gaussian((5, 12, 4)), np.array([1e-6, 1, 1e6, 1e-3])
    assert_allclose(mg.pinv(a * scales) * scales[:, None], np.linalg.pinv(a), atol=1e-14)


@pytest.mark.parametrize("shape", [(5, 3), (4, 4), (3, 5)])
def test_every_form_of_qr_and_svd(device, shape):
    a = gaussian((2, 3, *shape), "complex128")
    assert_allclose(mg.qr(a, "r"), np.linalg.qr(a, "r"), atol=1e-13, strict=True)
    for ours, theirs in zip(mg.qr(a, "complete"), np.linalg.qr(a, "complete"), strict=True):
        assert_allclose(ours, theirs, atol=1e-13, strict=True)
    u, s, vh = dask.compute(*mg.svd(a))
    assert max(orthogonality_ratio(u), orthogonality_ratio(vh)) < 50
    assert factor_ratio(a, u[..., : min(shape)] * s[..., None, :], vh[..., : min(shape), :]) < 50


def awkward_tridiagonals(n):
    """Those that try divide and conquer: close pairs, tight clusters, and grading."""
    i, rng = np.arange(n), np.random.default_rng(n)
    bands = [(abs(i - n // 2), np.ones(n)), (np.full(n, 2), -np.ones(n)), (0 * i, np.sqrt(i + 1))]
    bands += [(abs(i % 21 - 10), np.where(i % 21 == 20, glue, 1)) for glue in (1e-4, 1e-8, 1e-14)]
    bands += [(np.ones(n), x * rng.random(n)) for x in (1e-7, 1e-15)]
    bands += [(x, x) for x in (0.7**i, 0.7 ** i[::-1], 10 ** rng.uniform(-30, 0, n))]
    bands += [(rng.integers(-1, 2, n), rng.integers(-1, 2, n))]
    return np.stack([np.diag(d) + np.diag(e[:-1], 1) + np.diag(e[:-1], -1) for d, e in bands])


@pytest.mark.parametrize("n", [97, 200, 256])
def test_large_eigenproblems(device, dtype, n):
    a = [spectral_types(n, n, dtype, hermitian=True), awkward_tridiagonals(n), np.ones((1, n, n))]
    a = np.concatenate(a).astype(dtype)
    given = np.concatenate([np.where(np.tri(n, dtype=bool), a, np.nan), a[:1] * np.nan])
    f = mg.Eigh(da.from_array(given, -1), errors="nan")
    w, v, info = dask.compute(f.eigenvalues, f.eigenvectors, f.info)
    assert info.tolist() == [0] * len(a) + [mg.NOT_FINITE]
    assert np.isnan(v[-1]).all()
    assert_eigh(a, w[:-1], v[:-1])
    alone = mg.eigvalsh(da.from_array(a, -1)).compute()
    assert (abs(alone - w[:-1]).max(1) <= 60 * np.finfo(dtype).eps * abs(w[:-1]).max(1)).all()


@pytest.mark.parametrize("n", [5, 131])
@pytest.mark.parametrize("k", [1, 40])
@pytest.mark.parametrize("trans", "NTC")
@pytest.mark.parametrize("lower", [True, False])
def test_triangular_solves(device, n, k, trans, lower):
    a, b = positive((8, n, n), "complex128"), gaussian((8, n, k), "complex128")
    wanted = [scipy.linalg.solve_triangular(*x, trans, lower) for x in zip(a, b, strict=True)]
    assert_allclose(mg.solve_triangular(a, b, trans, lower), wanted, atol=1e-14)


@pytest.mark.parametrize(
    "call",
    [
        mg.cholesky,
        mg.inv,
        mg.det,
        mg.slogdet,
        mg.pinv,
        mg.matrix_rank,
        mg.polar,
        mg.eigh,
        mg.qr,
        mg.svd,
    ],
)
def test_the_host_makes_no_call_for_each_matrix(monkeypatch, call):
    for module in "backend", "square_stacks":
        monkeypatch.setattr(f"mgsolve.backends.host.{module}.get_lapack_funcs", forbidden)
    monkeypatch.setattr("mgsolve.backends.host.triangular.get_blas_funcs", forbidden)
    a = positive((50, 4, 4))
    a[7, 2, 0] = np.nan
    (found,) = dask.compute(call(a, errors="nan"))
    first = found[0] if isinstance(found, tuple) else found
    assert_array_equal(
        np.flatnonzero((np.isnan(first) | (first == -1)).reshape(50, -1).all(1)), [7]
    )


def forbidden(names, **_):
    def call(*_, **__):
        raise AssertionError(f"{names} was called")

    return call if isinstance(names, str) else [call] * len(names)


def test_a_few_refused_matrices_are_found_in_a_long_stack(device):
    a, failed = positive((1000, 3, 3)), [0, 255, 256, 700, 999]
    clean = mg.cholesky(a).compute()
    a[failed, 1] = a[failed, :, 1] = 0
    for call in mg.cholesky, mg.inv, lambda x: mg.solve(x, np.ones(3)):
        with pytest.raises(mg.LinAlgError) as caught:
            call(a).compute()
        assert caught.value.indices == [(i,) for i in failed]
        assert caught.value.info.tolist() == [2] * 5
    clean[failed] = np.nan
    assert_array_equal(mg.cholesky(a, errors="nan"), clean)
