"""The principal square root and logarithm of a stack, from LAPACK's Schur form.

The root of the triangle is by Björck and Hammarling's recurrence. The logarithm takes roots until
the triangle is near I, and then a Padé approximant. Each step runs across the whole stack.
"""

import numpy as np
import scipy.linalg
from numpy.lib.stride_tricks import as_strided

from mgsolve.backends.host.screening import blank
from mgsolve.backends.host.triangular import trsm
from mgsolve.backends.protocol import Array
from mgsolve.errors import NOT_FINITE

NOT_CONVERGED, SINGULAR, NEGATIVE = 1, 2, 3

_NEAR, _DEGREE = 0.26, 7  # Within this distance of I, the approximant's error is below rounding.
_MOST_ROOTS = 2044


def principal(a: Array, logarithm: bool) -> tuple[Array, Array]:
    """Return the function of each matrix, and info. It computes in double precision."""
    n, real = a.shape[-1], a.dtype.kind == "f"
    info = np.where(np.isfinite(a).all((1, 2)), 0, NOT_FINITE).astype(np.int32)
    wide = np.where(info[:, None, None] == 0, a, np.eye(n))
    exponents = np.frexp(np.maximum(abs(wide.real), abs(wide.imag)).max((1, 2)))[1] // 2
    scales = np.ldexp(1.0, np.where(abs(exponents) > 20, exponents, 0))[:, None, None]
    t, z = _schur(wide * (1 / scales) * (1 / scales), info)
    noise = n * np.finfo(a.dtype).eps * _norm(t)[:, None]
    _settle(t, noise, info, real, logarithm)
    t[info != 0] = np.eye(n)
    f = _logarithm(t) + 2 * np.log(scales) * np.eye(n) if logarithm else _root(t, noise) * scales
    x = z @ f @ z.conj().mT
    x = (x.real if real else x).astype(a.dtype)
    info[(info == 0) & ~np.isfinite(x).all((1, 2))] = SINGULAR
    blank(info, x)
    return x, info


def _schur(a: Array, info: Array) -> tuple[Array, Array]:
    """The complex Schur form. A real matrix's real eigenvalues stay exactly real in it."""
    t, z = np.empty((2, *a.shape), complex)
    for i, matrix in enumerate(a):
        try:
            own = scipy.linalg.schur(matrix, check_finite=False)
        except np.linalg.LinAlgError:
            own, info[i] = (np.eye(len(matrix)),) * 2, NOT_CONVERGED
        paired = own[0].diagonal(-1).any()
        t[i], z[i] = scipy.linalg.rsf2csf(*own, check_finite=False) if paired else own
    return t, z


def _settle(t: Array, noise: Array, info: Array, real: bool, logarithm: bool) -> None:
    """Settle the eigenvalues that rounding has left near the negative axis, and find failures."""
    w = _superdiagonal(t, 0)
    on_axis = (w.real < 0) & (abs(w.imag) <= (0 if real else np.minimum(noise, -w.real)))
    small = on_axis & (-w.real <= noise)
    w[...] = np.where(on_axis, np.where(small & (not logarithm), 0, w.real), w)
    singular = logarithm & ((w == 0) | (small & real)).any(1)
    codes = np.where(real & (on_axis & ~small).any(1), NEGATIVE, SINGULAR * singular)
    np.copyto(info, codes, where=info == 0, casting="unsafe")


def _superdiagonal(t: Array, distance: int) -> Array:
    """A view that can be written to."""
    n = t.shape[-1]
    return t.reshape(len(t), -1, copy=False)[:, distance : n * (n - distance) : n + 1]


def _root(t: Array, noise: Array | float) -> Array:
    """Overwrite the triangles with their roots. Between two zero eigenvalues, noise is dropped."""
    (count, n, _), (step, down, across), w = t.shape, t.strides, _superdiagonal(t, 0)
    np.sqrt(w, out=w)
    for distance in range(1, n):
        shape, own = (count, n - distance, distance - 1), _superdiagonal(t, distance)
        rows = as_strided(t[:, 0, 1:], shape, (step, down + across, across))
        columns = as_strided(t[:, 1, distance:], shape, (step, down + across, down))
        rest, sums = (
            own - np.einsum("cik,cik->ci", rows, columns),
            w[:, distance:] + w[:, :-distance],
        )
        own[...] = np.where((sums == 0) & (abs(rest) <= noise), 0, rest / sums)
    return t


def _logarithm(t: Array) -> Array:
    eye, roots, values = np.eye(t.shape[-1]), np.zeros(len(t), int), np.log(_superdiagonal(t, 0))
    while (far := _norm(t - eye) > _NEAR).any() and roots.max() < _MOST_ROOTS:
        t[far], roots[far] = _root(t[far], 0), roots[far] + 1
    r, f = t - eye, np.zeros_like(t)
    for node, weight in zip(*np.polynomial.legendre.leggauss(_DEGREE), strict=True):
        trsm(eye + (node + 1) / 2 * r, term := r.mT.copy().mT, lower=False)
        f += weight / 2 * term
    f *= np.ldexp(1.0, roots)[:, None, None]
    _superdiagonal(f, 0)[...] = values
    return f


def _norm(t: Array) -> Array:
    return abs(t).sum(1).max(1)
