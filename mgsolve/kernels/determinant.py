"""Determinants from a factor's diagonal, in double precision and with the exponent kept apart."""

from typing import Any

import numpy as np

from mgsolve.backends import backend_of
from mgsolve.backends.protocol import Array
from mgsolve.flow.record import kernel
from mgsolve.kernels import safe_range

_RUN = 512  # A product of this many fractions cannot leave the range.


@kernel(small=True)
def log_magnitude(diagonal: Array, scales: safe_range.Scales, power: int = 1) -> Array:
    """log |det A|, if the factored matrix's is ∏ diagonal to this ``power``."""
    xp, (fraction, exponent) = backend_of(diagonal).xp, _product(diagonal)
    # With the fraction around 1, a determinant near 1 loses nothing to cancellation.
    low = abs(fraction) < 0.75
    exponent = power * (exponent - low) - safe_range.exponent(scales, diagonal.shape[-1])
    return xp.asarray(power * xp.log(abs(fraction) * (1 + low)) + exponent * np.log(2))


@kernel(small=True)
def sign(diagonal: Array, pivots: Array) -> Array:
    """The number of magnitude 1 in the direction of an LU's determinant, or 0."""
    fraction, _ = _product(diagonal, pivots)
    return backend_of(diagonal).xp.where(fraction == 0, 0, fraction / abs(fraction))


@kernel(small=True)
def product(diagonal: Array, pivots: Array, scales: safe_range.Scales) -> Array:
    """An LU's determinant, which is exact wherever the product of its diagonal is."""
    fraction, exponent = _product(diagonal, pivots)
    return _ldexp(fraction, exponent - safe_range.exponent(scales, diagonal.shape[-1]))


def _product(diagonal: Array, pivots: Array = None) -> tuple[Array, Array]:
    """∏ diagonal as a fraction and an exponent, with a change of sign for each swap of rows."""
    backend, batch = backend_of(diagonal), diagonal.shape[:-1]
    xp, wide = backend.xp, np.result_type(diagonal.dtype, np.float64)
    fractions, exponents = _frexp(backend.cast(diagonal, wide))
    if pivots is not None:
        fractions = xp.where(pivots != xp.arange(pivots.shape[-1]), -fractions, fractions)
    fraction, exponent = xp.ones(batch, wide), exponents.sum(-1)
    for start in range(0, diagonal.shape[-1], _RUN):
        fraction, carried = _frexp(fraction * fractions[..., start : start + _RUN].prod(-1))
        exponent = exponent + carried
    # After a zero pivot the rest of the diagonal no longer matters.
    return xp.where((fractions == 0).any(-1), 0, fraction), exponent


def _frexp(z: Array) -> tuple[Array, Array]:
    xp = backend_of(z).xp
    if z.dtype.kind == "f":
        return xp.frexp(z)
    _, exponent = xp.frexp(xp.maximum(abs(z.real), abs(z.imag)))
    return _ldexp(z, -exponent), exponent


def _ldexp(z: Array, exponent: Any) -> Array:
    xp, out = backend_of(z).xp, backend_of(z).xp.empty(z.shape, z.dtype)
    exponent = xp.asarray(exponent).astype(np.int32)
    xp.ldexp(z.real, exponent, out=out.real)
    if z.dtype.kind == "c":
        xp.ldexp(z.imag, exponent, out=out.imag)
    return out
