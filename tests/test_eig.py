"""The eigenvalues and vectors of general matrices."""

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linear_sum_assignment

import mgsolve as mg
from tests.matrices import THRESHOLD, gaussian, host, ldexp, norm, spectral_types, tiles


def geev_types(n, dtype):
    """LAPACK's kinds of matrix for geev, and those on which a QR iteration is known to stall."""
    eps, g = float(np.finfo(dtype).eps), gaussian((3, n, n), np.result_type(dtype, float))
    jordan, cycle = np.eye(n) + np.eye(n, k=1), np.roll(np.eye(n), 1, 0)
    q, grade = np.linalg.qr(g[0]).Q, np.geomspace(1, eps**0.5, n)
    x = q * grade @ np.linalg.qr(g[1]).Q
    companion = np.eye(n, k=-1)
    companion[0] = -np.poly(np.linspace(-1, 1, n))[1:]
    turns = np.kron(np.eye(n), [[0, 1], [-1, 0]])[:n, :n]
    types = [*g, jordan, jordan.T, jordan - np.eye(n), q @ jordan @ q.conj().T, cycle, cycle.T, q]
    types += [cycle + eps**0.5 * g[2], companion, turns, turns + np.eye(n, k=2), np.tril(g[2])]
    types += [g[0] - g[0].T, g[1] * (abs(g[2]) > 1.5), g[0] * grade / grade[:, None]]
    for values in np.linspace(1, eps, n), np.geomspace(1, eps, n), np.where(np.arange(n), eps, 1):
        triangle = np.triu(g[2], 1) + np.diag(values)
        types += [q @ triangle @ q.conj().T, x * values @ np.linalg.inv(x)]
    return np.concatenate([np.stack(types).astype(dtype), spectral_types(n, n, dtype)])


def assert_eig(a, w, v):
    eps, n = float(np.finfo(a.dtype).eps), a.shape[-1]
    assert w.dtype == v.dtype == np.result_type(a.dtype, "F")
    size = np.maximum(norm(a.astype(complex)), np.finfo(float).tiny)[..., None, None]
    wide = v.astype(complex)
    ratios = norm(a / size @ wide - wide * (w[..., None, :] / size)) / (norm(wide) * n * eps)
    assert ratios.max() < THRESHOLD, ratios.argmax()
    assert_allclose(np.linalg.norm(wide, axis=-2), 1, atol=THRESHOLD * eps)
    if a.dtype.kind == "f":
        *matrix, first = np.nonzero(w.imag > 0)
        assert (w.imag < 0).sum() == len(first)
        assert_array_equal(w[(*matrix, first + 1)], w[(*matrix, first)].conj())
        assert_array_equal(v.mT[(*matrix, first + 1)], v.mT[(*matrix, first)].conj())
        assert not v.mT[w.imag == 0].imag.any()


def assert_same_values(found, wanted, atol):
    distances = abs(np.subtract.outer(found, wanted))
    assert distances[linear_sum_assignment(distances)].max() <= atol


@pytest.mark.parametrize("n", [1, 2, 3, 5, 10, 50])
def test_lapacks_ratios(device, dtype, n):
    a = geev_types(n, dtype)
    assert_eig(a, *dask.compute(*mg.eig(a)))


@pytest.mark.parametrize("n", [5, 50])
def test_eigvals_are_lapacks(device, dtype, n):
    a = gaussian((40, n, n), dtype)
    for found, wanted in zip(host(mg.eigvals(a)), np.linalg.eigvals(a), strict=True):
        assert_same_values(found, wanted, 200 * n * np.finfo(dtype).eps)


def test_matrices_beyond_the_fused_sizes(device, dtype):
    a = geev_types(130, dtype)[[0, 3, 4, 7, 12, -4, -5, -6]]
    assert_eig(a, *dask.compute(*mg.eig(a)))
    assert_same_values(host(mg.eigvals(a[0])), np.linalg.eigvals(a[0]), 1e4 * np.finfo(dtype).eps)


@pytest.mark.parametrize("n", [5, 50])
def test_a_permuted_triangle_gives_its_diagonal_exactly(device, n):
    order = np.random.default_rng(0).permutation(n)
    a = np.stack([np.eye(n) + np.eye(n, k=-1), np.triu(gaussian((n, n)))])[:, order][:, :, order]
    assert_array_equal(np.sort(host(mg.eigvals(a))), np.sort(a.diagonal(0, 1, 2)))


@pytest.mark.parametrize("n", [5, 50])
def test_balancing_recovers_a_badly_scaled_matrix(device, n):
    a, d = gaussian((2, n, n)), 2.0 ** np.random.default_rng(0).integers(-100, 100, n)
    for found, wanted in zip(
        host(mg.eigvals(a * d / d[:, None])), np.linalg.eigvals(a), strict=True
    ):
        assert_same_values(found, wanted, 1e-11)


@pytest.mark.parametrize("end", ["minexp", "maxexp"])
def test_both_ends_of_the_range(device, dtype, end):
    a, real = np.rint(4 * gaussian((2, 5, 5), dtype)), np.finfo(dtype)
    power = real.minexp - 2 if end == "minexp" else real.maxexp - 6
    w, v = dask.compute(*mg.eig(ldexp(a, power, dtype)))
    assert_eig(a, ldexp(w, -power, dtype), v)


@pytest.mark.parametrize("n", [5, 130])
def test_one_bad_matrix_fails_alone(device, n):
    a = gaussian((3, n, n))
    a[1, 0, -1] = np.inf
    with pytest.raises(mg.LinAlgError, match=r"matrix at \(1,\) holds NaN or inf"):
        mg.eigvals(a).compute()
    w, v = dask.compute(*mg.eig(a, errors="nan"))
    assert np.isnan(w[1]).all()
    assert_eig(a[::2], w[::2], v[::2])


@pytest.mark.parametrize("shape", [(0, 0), (2, 0, 0), (0, 3, 3)])
def test_empty_input(device, shape):
    w, v = dask.compute(*mg.eig(np.ones(shape)))
    assert (w.shape, v.shape, v.dtype) == (shape[:-1], shape, complex)


def test_a_split_matrix_is_gathered_or_else_refused(device):
    a = gaussian((2, 10, 10))
    lazy = da.from_array(a, 3)
    with tiles(4):
        assert mg.explain(mg.eig, lazy).strategy == "single"
        assert_eig(a, *dask.compute(*mg.eig(lazy)))
    with (
        dask.config.set({"mgsolve.worker-memory": "8GB"}),
        pytest.raises(ValueError, match=r"50,000 × 50,000 matrix .* would need .* and has 7\.45"),
    ):
        mg.eig(da.ones((50_000, 50_000), chunks=5000))


def test_the_eager_routines(xp):
    a = gaussian((3, 5, 5))
    a[1, 2, 2] = np.nan
    w, v, info = map(host, mg.local.eig(xp.asarray(a)))
    assert_eig(a[::2], w[::2], v[::2])
    x, codes = map(host, mg.local.expm(xp.asarray(a)))
    assert_allclose(x[::2], scipy.linalg.expm(a[::2]), atol=1e-12)
    assert info.tolist() == codes.tolist() == [0, mg.NOT_FINITE, 0]
    assert np.isnan([x[1], v[1]]).all()
