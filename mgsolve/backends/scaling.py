"""Exact scalings that keep squares and sums of squares away from underflow and overflow."""

from typing import Any

import numpy as np

from mgsolve.backends.protocol import Array


def power_of_two(xp: Any, sizes: Array, dtype: Any) -> Array:
    """The factors, in ``dtype``'s precision, that bring ``sizes`` near 1. For 0 and NaN it is 1."""
    real = np.finfo(dtype)
    _, exponent = xp.frexp(xp.minimum(xp.where(sizes > 0, sizes, 0.5), np.finfo(float).max))
    return xp.ldexp(1.0, -xp.clip(exponent, real.minexp, -real.minexp)).astype(real.dtype)
