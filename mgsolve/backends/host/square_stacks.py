"""Cholesky, LU and what comes of them, for a whole stack of shape (count, n, n) at once.

Each routine has the results of the GPU's fused one of its name. Like NumPy's own functions, most
compute single precision in double.
"""

from functools import partial

import numpy as np
from scipy.linalg import get_lapack_funcs

from mgsolve.backends.host import vectorized
from mgsolve.backends.host.screening import (
    blank,
    codes_of,
    despite_failures,
    screened,
    squares,
    without,
)
from mgsolve.backends.protocol import Array, Triangle
from mgsolve.errors import NOT_FINITE

Results = tuple[Array, ...] | None

_INVERSE_LIMIT = 4  # on the estimate of ‖I − X A‖, in units of eps ‖X‖ ‖A‖


def cholesky(a: Array, kept: bool = False) -> tuple[Array, ...]:
    info, real = np.zeros(len(a), np.int32), np.finfo(a.dtype)
    factor = despite_failures(np.linalg.cholesky, partial(_code, "potrf"), info, a)
    # NaN and inf reach the diagonal, which is also tiny if the matrix is.
    traces, low = np.einsum("kii->k", factor).real, float(real.tiny) ** 0.25
    if info.any() or not (traces.min() > low and traces.max() < 1 / low):
        suspects = np.flatnonzero((info != 0) | ~((traces > low) & (traces < 1 / low)))
        codes = codes_of(a[suspects], hermitian=True)
        info[suspects] = np.where(codes == 0, info[suspects], codes)
        _find_nan_pivots(a, np.isnan(traces), info)
    blank(info, factor)
    if not kept:
        return factor, info
    below = abs(np.tril(a, -1)).astype(float, copy=False)
    sums = np.einsum("kij->kj", below) + np.einsum("kij->ki", below) + abs(a.diagonal(0, 1, 2).real)
    return factor, info, np.where(info == NOT_FINITE, np.nan, sums.max(-1))


def posv(a: Array, b: Array, upper: bool) -> Results:
    # The transposed upper triangle is the lower one of the conjugate matrix.
    a, x = a.mT if upper else a, b.mT.copy().mT
    if vectorized.suits_trsm(x):
        factor, info = cholesky(a)
        vectorized.trsm(factor, x, True, False, upper)
        vectorized.trsm(factor.mT, x, False, False, not upper)
        return x, info
    # NumPy has no batched solve with triangles, and one call for each matrix can do everything.
    (a, info), routine = screened(a, hermitian=True), get_lapack_funcs("posv", dtype=a.dtype)
    for i, (matrix, sides) in enumerate(zip(a.mT if upper else a, x, strict=True)):
        _, sides[...], code = routine(matrix, sides, not upper, 0, 1)
        if code:
            info[i] = code
    _find_nan_pivots(a, np.isnan(x[:, 0, 0]), info)
    blank(info, x)
    return x, info


def lu(a: Array, kept: bool = False) -> Results:
    if not vectorized.suits_lu(a):
        return None
    (a, info), factor = screened(a), np.empty(a.shape, a.dtype)
    pivots, codes = vectorized.getrf(a, factor)
    blank(info, factor)
    results = factor, pivots, np.where(info == 0, codes, info)
    if not kept:
        return results
    norms = np.einsum("kij->kj", abs(a), dtype=float).max(-1)
    return *results, row_order(pivots, a.shape[-1]), np.where(info == 0, norms, np.nan)


def substitute(
    a: Array,
    b: Array,
    lower: Triangle = "skip",
    upper: Triangle = "skip",
    transposed: bool = False,
    conjugated: bool = False,
    order: Array = None,
) -> Results:
    if not vectorized.suits_trsm(b):
        return None
    rows = None if order is None else order.reshape(*b.shape[:2], 1)
    x = b.copy() if rows is None or transposed else np.take_along_axis(b, rows, 1)
    if transposed:
        a, lower, upper = a.swapaxes(1, 2), upper, lower
    if lower != "skip":
        vectorized.trsm(a, x, True, lower == "unit", conjugated)
    if upper == "adjoint":
        vectorized.trsm(a.swapaxes(1, 2), x, False, False, not conjugated)
    elif upper != "skip":
        vectorized.trsm(a, x, False, upper == "unit", conjugated)
    if rows is not None and transposed:
        np.put_along_axis(x, rows, x.copy(), 1)
    return (x,)


def solve(a: Array, b: Array) -> Results:
    a, info = screened(a)
    x = despite_failures(np.linalg.solve, partial(_code, "getrf"), info, a, b)
    blank(info, x)
    return x, info


def transposed_inverse(a: Array) -> Results:
    a, info = screened(a)
    x = despite_failures(np.linalg.inv, partial(_code, "getrf"), info, a)
    if a.dtype.char in "dD":
        _mend_inverses(without(a, info), x)
    blank(info, x)
    return x.swapaxes(1, 2), info


def det(a: Array, logarithm: bool = False) -> Results:
    a, info = screened(a)
    if logarithm:
        results = tuple(np.linalg.slogdet(a))
    else:  # NumPy's goes through the logarithm, and so is not exact even for diag(1, 2, 4).
        results = (_product(*_diagonal_of_lu(a)).astype(a.dtype),)
    blank(info, *results)
    return *results, info


def row_order(pivots: Array, m: int) -> Array:
    """The order of m rows after the swaps in each row of ``pivots``."""
    order, each = np.tile(np.arange(m, dtype=np.int32), (len(pivots), 1)), np.arange(len(pivots))
    for k, other in enumerate(pivots.T):
        order[each, k], order[each, other] = order[each, other], order[each, k]
    return order


def _code(routine: str, a: Array) -> int:
    """LAPACK's code for one matrix, in the precision in which NumPy refused it."""
    a = a.astype(np.result_type(a.dtype, float))
    if routine == "getrf":
        return get_lapack_funcs("getrf", dtype=a.dtype)(a)[-1]
    factor, code = get_lapack_funcs("potrf", dtype=a.dtype)(a, lower=True)
    broken = np.flatnonzero(np.isnan(factor.diagonal()[: code or None]))
    return broken[0] + 1 if len(broken) else code


def _find_nan_pivots(a: Array, suspects: Array, info: Array) -> None:
    """OpenBLAS's Cholesky lets a NaN pivot pass, where reference LAPACK stops at it."""
    for i in np.flatnonzero(suspects & (info == 0)):
        info[i] = _code("potrf", a[i])


def _mend_inverses(a: Array, x: Array) -> None:
    """NumPy makes A X near to I. Where a probe shows that X A is not, invert by getri instead."""
    probe = np.random.default_rng(0).uniform(0.5, 1.5, a.shape[-1])
    probe[::2] *= -1
    defects = np.einsum("kij,kj->ki", x, np.einsum("kij,j->ki", a, probe)) - probe
    limits = squares(a) * squares(x) * (_INVERSE_LIMIT * np.finfo(float).eps) ** 2
    getrf, getri = get_lapack_funcs(("getrf", "getri"), dtype=a.dtype)
    for i in np.flatnonzero(squares(defects[..., None]) > limits):
        mended, code = getri(*getrf(a[i])[:2])
        x[i] = x[i] if code else mended


def _diagonal_of_lu(a: Array) -> tuple[Array, Array]:
    """U's diagonal in double precision, and the pivots."""
    diagonal = np.empty(a.shape[:2], np.result_type(a.dtype, float))
    if vectorized.suits_lu(a):
        return diagonal, vectorized.getrf(a, diagonal)[0]
    getrf, pivots = get_lapack_funcs("getrf", dtype=a.dtype), np.empty(a.shape[:2], np.int32)
    for piece in vectorized.pieces(len(a), a[0].nbytes, 1):
        factors = a[piece].mT.copy().mT
        pivots[piece] = [getrf(matrix, 1)[1] for matrix in factors]
        diagonal[piece] = factors.diagonal(0, 1, 2)
    return diagonal, pivots


def _product(diagonal: Array, pivots: Array) -> Array:
    """The determinants, with exponents kept apart so that no partial product leaves the range."""
    product, exponent = np.ones(len(diagonal), diagonal.dtype), np.zeros(len(diagonal), np.int32)
    for k, (pivot, row) in enumerate(zip(diagonal.T.copy(), pivots.T.copy(), strict=True)):
        product *= np.where(row == k, pivot, -pivot)
        own = np.maximum(np.frexp(abs(product))[1], -1000)
        product *= np.ldexp(1.0, -own)
        exponent += own
    parts = np.ldexp(product[:, None].view(float), exponent[:, None])
    return np.where(np.einsum("ki->k", diagonal == 0), 0, parts.view(product.dtype)[:, 0])
