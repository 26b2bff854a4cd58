"""LAPACK's test matrices and acceptance ratios."""

from pathlib import Path
from unittest import mock

import dask
import numpy as np
import pytest
import scipy.io

from mgsolve.plan.layout import Layout

THRESHOLD = 30
SIZES = 0, 1, 2, 3, 5, 10, 50
DATA = Path(__file__).parents[2] / "shared" / "data"


def host(x):
    """A Dask, CuPy or NumPy array in NumPy."""
    if dask.is_dask_collection(x):
        x = x.compute()
    return x.get() if hasattr(x, "get") else np.asarray(x)


def tiles(size):
    return dask.config.set({"mgsolve.tile-size": size})


def ungrouped():
    """Plan a task for each call, as work out of core gets them."""
    return mock.patch.multiple(Layout, on_lone_worker=False, on_several_workers=False)


def public_file(name):
    if not DATA.is_dir():
        pytest.skip("the public test data are not in ../shared/data")
    return DATA / name


def public_matrix(name):
    return scipy.io.mmread(public_file(f"{name}.mtx"), spmatrix=False).toarray()


def adjoint(a):
    return a.conj().swapaxes(-1, -2)


def op(a, trans):
    return {"N": a, "T": a.swapaxes(-1, -2), "C": adjoint(a)}[trans]


def gaussian(shape, dtype="float64", seed=0):
    rng = np.random.default_rng(seed)
    a = rng.standard_normal(shape)
    if np.dtype(dtype).kind == "c":
        a = a + 1j * rng.standard_normal(shape)
    return a.astype(dtype)


def positive(shape, dtype="float64", seed=0):
    a = gaussian(shape, dtype, seed)
    return (a @ adjoint(a) + shape[-1] * np.eye(shape[-1])).astype(dtype)


def tridiagonal(n):
    return 2 * np.eye(n) - np.eye(n, k=1) - np.eye(n, k=-1)


def lapack_types(n, dtype, definite):
    """One stack of every nonsingular type."""
    eps, wide = float(np.finfo(dtype).eps), np.result_type(dtype, np.float64)
    small = 0.25 * float(np.finfo(dtype).tiny) / eps
    u = np.linalg.qr(gaussian((n, n), wide, 1)).Q
    v = u if definite else np.linalg.qr(gaussian((n, n), wide, 2)).Q

    def with_spectrum(values):
        a = (u * values) @ adjoint(v)
        return (a + adjoint(a)) / 2 if definite else a

    # Rounding to the dtype must leave the matrix definite.
    worst = 0.1 / eps / (max(n, 1) ** 0.5 if definite else 1)
    mild = with_spectrum(np.geomspace(1, 1 / 2, n))
    types = [np.eye(n), np.diag(np.geomspace(1, 1 / 2, n)), mild, mild * small, mild / small]
    types += [with_spectrum(np.geomspace(1, 1 / cond, n)) for cond in ((0.1 / eps) ** 0.5, worst)]
    types += [with_spectrum(np.linspace(1, eps**0.5, n))]
    types += [with_spectrum(np.where(np.arange(n) == 0, 1, eps**0.5))]
    if not definite:
        r = np.linalg.qr(mild).R
        types += [r, r.T]
    return np.stack(types).astype(dtype)


def norm(a):
    return np.abs(a).sum(-2).max(-1, initial=0)


def _widen(*arrays):
    return [np.asarray(x, np.result_type(x.dtype, np.float64)) for x in arrays]


def _worst(residual, *scales):
    ratio = norm(residual)
    for scale in scales:
        ratio = ratio / np.where(scale == 0, 1, scale)
    return np.max(ratio, initial=0)


def factor_ratio(a, left, right):
    eps = np.finfo(left.dtype).eps
    a, left, right = _widen(a, left, right)
    return _worst(a - left @ right, norm(a), a.shape[-1], eps)


def cholesky_ratio(a, lower):
    assert not np.triu(lower, 1).any()
    return factor_ratio(a, lower, adjoint(lower))


def lu_ratio(a, lu, piv):
    m, n = a.shape[-2:]
    k, swapped = min(m, n), np.array(a)
    for index in np.ndindex(a.shape[:-2]):
        for i, j in enumerate(piv[index]):
            swapped[index][[i, j]] = swapped[index][[j, i]]
    lower = np.tril(lu[..., :k], -1) + np.eye(m, k, dtype=lu.dtype)
    return factor_ratio(swapped, lower, np.triu(lu[..., :k, :]))


def solve_ratio(a, x, b):
    eps = np.finfo(x.dtype).eps
    if b.ndim == 1:
        x, b = x[..., None], b[:, None]
    a, x, b = _widen(a, x, b)
    return _worst(b - a @ x, norm(a) * norm(x), eps)


def inverse_ratio(a, inverse):
    eps, n = np.finfo(inverse.dtype).eps, a.shape[-1]
    a, inverse = _widen(a, inverse)
    return _worst(np.eye(n) - inverse @ a, norm(a) * norm(inverse), n, eps)


def spectral_types(m, n, dtype, hermitian=False):
    """One stack of LAPACK's types for QR, eigenvalues and singular values."""
    eps, wide, k = float(np.finfo(dtype).eps), np.result_type(dtype, np.float64), min(m, n)
    small = float(np.finfo(dtype).tiny) / eps
    u = np.linalg.qr(gaussian((m, k), wide, 1)).Q
    v = u if hermitian else np.linalg.qr(gaussian((n, k), wide, 2)).Q
    signs = np.where(np.arange(k) % 3 == 1, -1, 1)
    even, first = np.linspace(1, eps, k), np.arange(k) == 0
    spectra = even, np.geomspace(1, eps, k), np.where(first, 1, eps), np.where(first, eps, 1)
    spectra += np.where(np.arange(k) < k // 2, even, 0), 1 + eps * np.arange(k)
    types = [(u * (signs * values)) @ adjoint(v) for values in spectra]
    grade = np.geomspace(1, eps, n)
    types += [types[0] * grade * (grade[:, None] if hermitian else 1)]
    types += [types[0] * small, types[0] / small / 8, np.zeros((m, n)), np.ones((m, n))]
    types += [np.eye(m, n), np.eye(m, n) * np.geomspace(eps, 1, n)]
    a = np.stack(types)
    return (a / 2 + adjoint(a) / 2 if hermitian else a).astype(dtype)


def orthogonality_ratio(q):
    """Of the columns."""
    eps, (wide,) = np.finfo(q.dtype).eps, _widen(q)
    return _worst(np.eye(q.shape[-1]) - adjoint(wide) @ wide, q.shape[-2], eps)


def product_ratio(a, left, right):
    """``factor_ratio`` with the longer side for n, as LAPACK has it for QR and the SVD."""
    return factor_ratio(a, left, right) * a.shape[-1] / max(*a.shape[-2:], 1)


def assert_qr(a, q, r):
    assert not np.tril(r, -1).any()
    assert product_ratio(a, q, r) < THRESHOLD
    assert orthogonality_ratio(q) < THRESHOLD


def assert_eigh(a, w, v):
    assert (np.diff(w) >= 0).all()
    assert factor_ratio(a, v, w[..., None].astype(float) * adjoint(v)) < 60
    assert orthogonality_ratio(v) < 60


def assert_svd(a, u, s, vh):
    k = s.shape[-1]
    assert (np.diff(s) <= 0).all()
    assert (s >= 0).all()
    assert product_ratio(a, u[..., :k], s[..., None].astype(float) * vh[..., :k, :]) < 50
    assert max(orthogonality_ratio(u), orthogonality_ratio(adjoint(vh))) < 50


def ldexp(x, power, dtype=None):
    """Rounded once, to the precision of ``dtype``."""
    flat, shape = np.ravel(x).astype(np.result_type(x, float)), np.shape(x)
    with np.errstate(over="ignore"):
        parts = np.ldexp(flat.view(float), power).astype(np.finfo(dtype or float).dtype)
    return parts.view(np.result_type(parts.dtype, "F" if flat.dtype.kind == "c" else "f")).reshape(
        shape
    )


def assert_scaled(found, wanted, power, dtype, slack=500):
    """``found`` is ``wanted`` · 2 ^ power, up to rounding. What is beyond the range is infinite."""
    found, real = host(found), np.finfo(dtype)
    assert found.shape == np.shape(wanted)
    assert np.finfo(found.dtype).dtype == real.dtype
    bound = slack * float(real.eps) * abs(wanted).max()
    spacing = ldexp(float(real.smallest_subnormal), -power)
    for part in np.real, np.imag:
        ours, theirs = part(ldexp(found, -power)), part(wanted)
        beyond = np.isinf(ldexp(abs(theirs) + bound, power, dtype))
        with np.errstate(invalid="ignore"):
            assert ((abs(ours - theirs) <= bound + spacing) | (beyond & np.isinf(ours))).all()
