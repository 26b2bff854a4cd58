"""Catch cuSOLVER's results that are wrong although their info is 0, and get right ones.

Its Householder reflectors are not guarded against underflow. In a matrix with repeated rows and
columns, such as one of all ones, what is left after each step shrinks by a factor of eps, and soon
Xgeqrf's Q is no longer orthogonal. Noise in the last bit of the entries keeps that from happening,
at a backward error that rounding causes anyway. The large eigenvalue and singular value solvers
rest on reflectors too, so their results are checked, and tried again in the same way.
"""

from collections.abc import Callable, Sequence

import cupy
import numpy as np

from mgsolve.backends.cuda.auxiliary.sums import column_sums
from mgsolve.backends.cuda.libraries import products
from mgsolve.backends.cuda.runtime.driver import Device
from mgsolve.backends.cuda.runtime.resources import Resources
from mgsolve.backends.cuda.runtime.stack import empty
from mgsolve.backends.protocol import Array, product_shape

Decomposition = tuple[Array, Array, Array, Array]
"""U, S, Vᴴ and codes, for a stack with one batch axis. Without vectors, U and Vᴴ are empty."""

PROBES = 3
RETRY, FAIL = 10, 100  # errors, in units of n eps, at which a result is doubted and is refused

_add_noise = cupy.ElementwiseKernel(
    "T x, float64 floor, float64 eps",
    "T y",
    """
    unsigned long long bits = (i + 1) * 0x9E3779B97F4A7C15ull;
    bits = (bits ^ bits >> 31) * 0xD6E8FEB86659FD93ull;
    const double noise = (bits ^ bits >> 29) * 0x1p-62 - 2;
    y = x + T(noise * eps * (abs(x) + floor));
    """,
    "mgsolve_add_noise",
    options=("--std=c++17",),
)


def dithered(device: Device, a: Array) -> Array:
    """Return ``a`` plus real noise that is the same each time. A column of zeros stays one."""
    typical = column_sums(device, a)[..., None, :] / a.shape[-2]
    return _add_noise(a, typical, float(np.finfo(a.dtype).eps), empty(a.shape, a.dtype))


def first_sound(
    resources: Resources, a: Array, attempts: Sequence[Callable[[Array], Decomposition]]
) -> Decomposition:
    """Return each matrix's first result that multiplies out. If none does, its code is n."""
    n, results = a.shape[-1], attempts[0](a)
    codes, errors = results[-1], _errors(resources, a, *results[:-1])
    for attempt in attempts[1:]:
        doubtful = cupy.flatnonzero((codes != 0) | ~(errors <= RETRY))
        if not doubtful.size:
            return results
        again = attempt(a[doubtful])
        errors[doubtful] = _errors(resources, a[doubtful], *again[:-1])
        for result, better in zip(results, again, strict=True):
            if result.size:
                result[doubtful] = better
    cupy.copyto(codes, np.int32(n), where=(codes == 0) & ~(errors <= FAIL))
    return results


def _errors(resources: Resources, a: Array, u: Array, s: Array, vh: Array) -> Array:
    """Estimate in O(n²) each matrix's residual and loss of orthogonality, in units of n eps."""
    count, n, _ = a.shape
    unit, size = n * np.finfo(a.dtype).eps, abs(s).max(-1)
    size = cupy.where(size == 0, 1, size)
    if not u.size:
        # Orthogonal transformations keep the Frobenius norm.
        before, after = (
            cupy.sqrt(cupy.square(abs(x)).sum(axes, float)) for x, axes in ((a, (1, 2)), (s, 1))
        )
        return abs(before - after) / size / unit
    # The length of E x, for a Gaussian x, estimates the Frobenius norm of E.
    x = cupy.asarray(np.random.default_rng(0).standard_normal((PROBES, n)), a.dtype).T
    x = cupy.broadcast_to(x, (count, n, PROBES))

    def product(left: Array, right: Array, ops: str = "NN") -> Array:
        out = empty(product_shape(left, right, ops), a.dtype)
        products.multiply(resources, None, left, right, out, ops)
        return out

    y = product(vh, x)
    defects = (
        (product(a, x) - product(u, s[..., None] * y)) / size[:, None, None],
        product(vh, y, "CN") - x,
        product(u, product(u, x), "CN") - x,
    )
    return cupy.sqrt(cupy.square(abs(cupy.concatenate(defects, -1))).sum(1)).max(-1) / unit
