"""Exact scalings that keep the arithmetic away from underflow and overflow.

As in LAPACK's drivers, the safe range leaves a margin of one mantissa at each end of the dtype's
range. ``cuda/include/safe_range.cuh`` has the same rule for the GPU's kernels.
"""

from typing import Any

import numpy as np

from mgsolve.backends.protocol import Array


def power_of_two(xp: Any, sizes: Array, dtype: Any) -> Array:
    """The factors, in ``dtype``'s precision, that bring ``sizes`` near 1. For 0 and NaN it is 1."""
    real = np.finfo(dtype)
    _, exponent = xp.frexp(xp.minimum(xp.where(sizes > 0, sizes, 0.5), np.finfo(float).max))
    return xp.ldexp(1.0, -xp.clip(exponent, real.minexp, -real.minexp)).astype(real.dtype)


def any_unsafe(sizes: Array, dtype: Any) -> bool:
    """Is any of these float64 norms outside ``dtype``'s safe range? 0 and NaN are not."""
    low, high, _ = _safe_range(dtype)
    if not sizes.size or (sizes.min() >= low and sizes.max() <= high):
        return False
    return bool(((sizes > high) | ((sizes < low) & (sizes > 0))).any())


def safe_scales(xp: Any, sizes: Array, a: Array, axes: tuple[int, ...]) -> Array:
    """The powers of two that bring ``a``, whose norms over ``axes`` are ``sizes``, into range.

    They are float64, and have exact square roots. What is too large is scaled down only if that
    costs none of its entries a digit.
    """
    low, high, margin = _safe_range(a.dtype)
    shrink = xp.where((sizes > high) & ~has_tiny(a, axes), 1 / margin, 1.0)
    return xp.where((sizes < low) & (sizes > 0), margin**2, shrink)


def has_tiny(a: Array, axes: tuple[int, ...]) -> Array:
    """Is there, over these axes, an entry below the safe range that is not 0?"""
    return ((abs(a) < _safe_range(a.dtype)[0]) & (a != 0)).any(axes)


def _safe_range(dtype: Any) -> tuple[float, float, float]:
    """Its two ends, and the margin between each of them and the end of the normal numbers."""
    real = np.finfo(dtype)
    margin = 2.0 ** (24 if real.bits == 32 else 54)
    return float(real.tiny) * margin, float(real.max) / margin, margin
