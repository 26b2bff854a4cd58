"""exp(A) by a Taylor polynomial with scaling and squaring, which takes nothing but products.

As Al-Mohy and Higham showed, the scaling should follow the norms of A's powers and not that of A,
which can be far larger. Paterson and Stockmeyer's scheme has the first four powers at hand anyway.

The ones on the diagonal are kept apart while it squares, as expm1 keeps them from a number. So a
slow mode loses no digits to the scaling that a fast one calls for.
"""

import math

import numpy as np

from mgsolve.algorithms import dispatch, pblas
from mgsolve.algorithms.functions.arithmetic import FunctionValue, chosen, combination, one_norm
from mgsolve.backends import backend_of
from mgsolve.backends.protocol import Array
from mgsolve.errors import NOT_FINITE
from mgsolve.flow.record import Value, kernel
from mgsolve.flow.schedule import Schedule
from mgsolve.flow.steering import steered
from mgsolve.flow.tiles import Tiles
from mgsolve.kernels.dense import scaled_sum
from mgsolve.kernels.status import blanked

# By the bits of a real number: up to which norm the degrees 4, 8, 12 and so on have a backward
# error below the rounding, and log₂ of the norm up to which a fourth power cannot overflow.
_THETAS = {32: (5.1e-2, 0.58, 1.43), 64: (3.3e-4, 4.9e-2, 0.29, 0.78, 1.43)}
_SAFE_EXPONENT = {32: 28, 64: 200}


def factor(A: Tiles, schedule: Schedule) -> FunctionValue:
    return steered(exponential, schedule, FunctionValue.awaited(A), A)


def expm(a: Array, *, dtype: np.dtype) -> tuple[Array, Array]:
    """The exponential of a stack in memory, with NaN for the failures, and info."""
    found = exponential(Tiles.whole(backend_of(a).cast(a, dtype)))
    return blanked(found.X[0, 0], found.info != 0), found.info


def exponential(A: Tiles) -> FunctionValue:
    """The steered program. Its code is 1 where the result overflows."""
    if fused := dispatch.try_whole("expm", A, dtype=A.dtype):
        return FunctionValue(pblas.each(A, lambda *_: fused[0]), fused[1])
    bits, anorm = np.finfo(A.dtype).bits, one_norm(A)
    finite = ~np.isnan(anorm)
    early = np.maximum(np.frexp(np.where(finite, anorm, 0))[1] - _SAFE_EXPONENT[bits], 0)
    if early.any() or not finite.all():
        A = combination((np.ldexp(1.0 * finite, -early), A))
    E, squarings = _taylor(A, _THETAS[bits])
    X = _squared(E, early + squarings)
    return FunctionValue.of(X, np.where(finite, np.isnan(one_norm(X)), NOT_FINITE))


def _taylor(A: Tiles, thetas: tuple[float, ...]) -> tuple[Tiles, np.ndarray]:
    """exp(A / 2^s) − I, and s."""
    square = pblas.product(A, A)
    powers = [A, square, pblas.product(A, square), pblas.product(square, square)]
    first, *logs = (np.log2(np.maximum(one_norm(X), np.finfo(float).tiny)) for X in powers)

    def excess(blocks: int) -> np.ndarray:
        """log₂ of how far the bound on ‖A^k‖ / ‖A‖, over the k beyond this degree, exceeds θ's."""
        root, degree = logs[2] / 4, 4 * blocks
        rest = [(logs[k] - first - (k + 1) * root) / (degree + k + 1) for k in range(2)]
        return root + np.maximum(np.maximum(*rest), 0) - math.log2(thetas[blocks - 1])

    most = len(thetas)
    blocks = next((x for x in range(1, most) if (excess(x) <= 0).all()), most)
    s = np.maximum(np.ceil(excess(blocks)), 0).astype(int)

    def terms(first: int) -> list[tuple[np.ndarray, Tiles]]:
        """Those after the power ``first``, over that power, and up to the third after it."""
        count = 4 if first == 4 * blocks - 4 else 3
        return [
            (np.ldexp(1 / math.factorial(first + k), -k * s), powers[k - 1])
            for k in range(1, count + 1)
        ]

    P: Tiles | None = None
    for power in range(4 * blocks - 4, -1, -4):  # Horner's rule in the fourth power
        inner = [] if P is None else [(np.ldexp(1.0, -4 * s), pblas.product(powers[3], P))]
        P = combination(*inner, *terms(power), shift=bool(power) / math.factorial(power))
    assert P
    return P, s


def _squared(E: Tiles, squarings: np.ndarray) -> Tiles:
    """Square I + E so many times, as D + E with ones or zeros in the diagonal D."""
    ones = [_all_ones(E[k, k]) for k in range(E.count)]
    for step in range(int(squarings.max(initial=0))):
        for k in range(E.count):
            E[k, k], ones[k] = _drop_ones(E[k, k], ones[k])
        E = chosen(step < squarings, _next(E, ones), E)
        if np.isnan(one_norm(E))[step < squarings].all():
            break
    return pblas.each(E, lambda i, j: _with_ones(E[i, j], ones[i]) if i == j else E[i, j])


def _next(E: Tiles, ones: list[Value]) -> Tiles:
    P = pblas.product(E, E)
    return pblas.each(E, lambda i, j: _add_cross_terms(P[i, j], E[i, j], ones[i], ones[j]))


@kernel(small=True)
def _all_ones(e: Array) -> Array:
    return backend_of(e).xp.ones(e.shape[:-1])


@kernel(outputs=2)
def _drop_ones(e: Array, ones: Array) -> tuple[Array, Array]:
    """An entry takes in its 1 once their sum is below a half, and so has digits to lose."""
    dropped = ones * (abs(e.diagonal(0, -2, -1) + 1) < 1 / 2)
    return _with_ones(e, dropped) if dropped.any() else e, ones - dropped


@kernel()
def _with_ones(e: Array, ones: Array) -> Array:
    backend = backend_of(e)
    out, each = backend.copy(e), backend.xp.arange(e.shape[-1])
    out[..., each, each] += ones.astype(e.dtype)
    return out


@kernel()
def _add_cross_terms(p: Array, e: Array, rows: Array, columns: Array) -> Array:
    """E² + D E + E D, from these parts of E², of E and of D."""
    backend = backend_of(p)
    if rows.all() and columns.all():
        return scaled_sum(p, e, weights=(1, 2), shift=0)
    sums = (columns[..., None] + rows[..., None, :]).swapaxes(-1, -2)
    return scaled_sum(p, backend.lascl(e, sums), weights=(1, 1), shift=0)
