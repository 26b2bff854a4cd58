"""Determinants from a factor's diagonal. Sums and products are taken in double precision."""

import numpy as np

from mgsolve.backends import backend_of
from mgsolve.backends.protocol import Array
from mgsolve.flow.record import kernel


@kernel(small=True)
def log_magnitude(diagonal: Array, power: int = 1) -> Array:
    """log |∏ diagonal| ^ power"""
    xp, wide = backend_of(diagonal).xp, _widen(diagonal)
    logarithm = power * xp.log(xp.abs(wide)).sum(-1)
    # After a zero pivot the rest of the diagonal no longer matters.
    return xp.where((wide == 0).any(-1), -np.inf, logarithm)


@kernel(small=True)
def sign(diagonal: Array, pivots: Array) -> Array:
    xp, wide = backend_of(diagonal).xp, _widen(diagonal)
    swapped = pivots != xp.arange(pivots.shape[-1], dtype=pivots.dtype)
    size = xp.where(swapped, -1, 1) * xp.abs(wide)
    # Part by part, because a complex division overflows on a subnormal pivot.
    phases = wide.real / size + 1j * (wide.imag / size) if wide.dtype.kind == "c" else wide / size
    return xp.where((wide == 0).any(-1), 0, phases.prod(-1))


@kernel(small=True)
def signed_exp(sign: Array, logarithm: Array) -> Array:
    return sign * backend_of(sign).xp.exp(logarithm)


def _widen(diagonal: Array) -> Array:
    return diagonal.astype(np.result_type(diagonal.dtype, np.float64), copy=False)
