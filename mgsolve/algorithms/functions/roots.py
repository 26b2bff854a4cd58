"""The principal square root and logarithm, by the Schur form or else by products and solves.

The root is Meini's cyclic reduction, a stable form of Newton's iteration that never inverts A. The
logarithm takes such roots until the matrix is near I, and then a Padé approximant. The iteration
cannot settle an eigenvalue on the negative real axis, or for the logarithm one near 0. A matrix for
which it fails goes to LAPACK's Schur form on the host, unless that would take too long.
"""

import math

import numpy as np

from mgsolve.algorithms import dispatch, lu, pblas
from mgsolve.algorithms.functions.arithmetic import (
    FunctionValue,
    chosen,
    combination,
    factored,
    one_norm,
    solved,
)
from mgsolve.backends import HOST, backend_of
from mgsolve.backends.protocol import Array
from mgsolve.errors import NOT_FINITE
from mgsolve.flow.record import kernel
from mgsolve.flow.schedule import Schedule
from mgsolve.flow.steering import now, steered
from mgsolve.flow.tiles import Tiles

LARGEST_SCHUR = 4096

_QUICK_SCHUR = 256  # Above this order the host's iteration is quicker than its Schur form.
_NEAR, _DEGREE = 0.58, 12  # Within this distance of I, the approximant's error is below rounding.
_MOST_ROOTS = 64
_RESIDUAL = 4  # times n eps, which a root's square may be off by


def factor(A: Tiles, schedule: Schedule, logarithm: bool) -> FunctionValue:
    return steered(_principal, schedule, FunctionValue.awaited(A), A, logarithm=logarithm)


def _principal(A: Tiles, logarithm: bool) -> FunctionValue:
    n = A.rows[-1]
    if n <= _QUICK_SCHUR and (
        fused := dispatch.try_whole("principal", A, dtype=A.dtype, logarithm=logarithm)
    ):
        return FunctionValue(pblas.each(A, lambda *_: fused[0]), fused[1])
    anorm = one_norm(A)
    if not (n and anorm.size):
        return FunctionValue.of(A, np.zeros(anorm.shape))
    finite = ~np.isnan(anorm)
    # A is its scale times the square of a power of two. One that is not finite is replaced by I.
    halves = np.clip(np.frexp(np.where(finite, anorm, 1))[1] // 2, -511, 511)
    X = combination((np.ldexp(1.0 * finite, -2 * halves), A), shift=1.0 * ~finite)
    X, done = _logarithm(X, 2 * halves) if logarithm else _root(X, np.ldexp(1.0, halves))
    codes = np.where(finite, ~done, NOT_FINITE)
    if (codes > 0).any() and n <= LARGEST_SCHUR:
        whole = (pblas.regrid(Y, (0, n), (0, n))[0, 0] for Y in (A, X))
        x, info = _by_schur(*whole, np.asarray(codes, np.int32), logarithm)
        X, codes = pblas.regrid(A.holding(x, n, n), A.rows, A.columns), now(info)
    return FunctionValue.of(X, codes)


def _root(
    A: Tiles, factor: np.ndarray | float = 1, strict: bool = False
) -> tuple[Tiles, np.ndarray]:
    """``factor`` times the root, and for which matrices it was found.

    With ``strict`` the smallest eigenvalues must have converged too, and not only the residual.
    """
    n, real = A.rows[-1], np.finfo(A.dtype)
    eps, anorm, half = float(real.eps), one_norm(A), _half_exponent(A)
    scale = np.ldexp(1.0, -2 * half)
    Y, Z = combination((-scale, A), shift=1), combination((2 * scale, A), shift=2)
    done = np.zeros(anorm.shape, bool)
    for _ in range(real.nmant // 2 + (2 if strict else 8)):
        W = solved(factored(Z), Y)
        step = one_norm(W)
        Y = combination((-1.0 * ~done, pblas.product(Y, W)))
        Z = combination((1, Z), (2, Y))
        # Z / 4 is Newton's iterate, and its residual is the square of Y / 2.
        size = one_norm(Y)
        done |= (step**2 <= eps) | ((size**2 <= eps * scale * anorm) & (not strict))
        if (done | np.isnan(size)).all():
            break
    X = combination((np.ldexp(0.25, half), Z))
    residual = one_norm(combination((1, pblas.product(X, X)), (-1, A)))
    done &= residual <= _RESIDUAL * n * eps * one_norm(X) ** 2
    return combination((factor * done, X), shift=1.0 * ~done), done


def _half_exponent(A: Tiles) -> np.ndarray:
    """Half of log₂ of a typical eigenvalue. A norm could be far larger than any of them."""
    n, logdet = A.rows[-1], now(lu.logabsdet(factored(A)))
    typical = np.fmax(np.exp(logdet / n), abs(now(pblas.trace(A))) / n)
    return np.maximum(np.frexp(typical)[1], np.finfo(A.dtype).minexp // 4) // 2


def _logarithm(A: Tiles, exponents: np.ndarray) -> tuple[Tiles, np.ndarray]:
    """log(2^exponents A), and for which matrices it was found."""
    centre = 2 * _half_exponent(A)
    centre = np.where(abs(centre + exponents) <= 2, -exponents, centre)
    X, roots = combination((np.ldexp(1.0, -centre), A)), np.zeros(centre.shape, int)
    done = np.ones(centre.shape, bool)
    while (far := _is_far(X)).any():
        root, found = _root(X, strict=True)
        X, roots = chosen(far, root, X), roots + far
        done &= ~far | (found & (roots < _MOST_ROOTS))
        X = X if done.all() else combination((1.0 * done, X), shift=1.0 * ~done)
    R, total = combination((1, X), shift=-1), None
    del X
    for node, weight in zip(*np.polynomial.legendre.leggauss(_DEGREE), strict=True):
        term = (
            np.ldexp(weight / 2, roots),
            solved(factored(combination(((node + 1) / 2, R), shift=1)), R),
        )
        shift = (centre + exponents) * math.log(2)
        total = combination(term, shift=shift) if total is None else combination(term, (1, total))
    assert total
    return total, done


def _is_far(X: Tiles) -> np.ndarray:
    """Is X too far from I for the approximant? Like the exponential, this goes by the powers."""
    R = combination((1, X), shift=-1)
    if not (far := one_norm(R) > _NEAR).any():
        return far
    square = pblas.product(R, R)
    fourth = pblas.product(square, square)
    bounds = one_norm(fourth) ** (1 / 4), one_norm(pblas.product(fourth, R)) ** (1 / 5)
    return far & ~(np.maximum(*bounds) <= _NEAR)


@kernel(outputs=2)
def _by_schur(a: Array, x: Array, codes: Array, logarithm: bool) -> tuple[Array, Array]:
    """x and the codes, with those that have failed taken from the Schur form."""
    backend, codes = backend_of(a), HOST.adopt(codes).copy()
    out = backend.copy(x)
    for index in map(tuple, np.argwhere(codes > 0).tolist()):
        found, codes[index] = HOST.fused("principal", HOST.adopt(a[index]), logarithm=logarithm)
        backend.copy(backend.adopt(found), out=out[index])
    return out, backend.adopt(codes)
