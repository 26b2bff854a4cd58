"""Below what share of the largest one a singular value counts as zero."""

import math
from numbers import Real
from typing import Any

import numpy as np


def relative_cutoff(rcond: Any, default: float, dtype: np.dtype) -> float:
    """The user's ``rcond``, or for None the ``default``. As in NumPy, a negative one means eps."""
    if rcond is None:
        return default
    if not isinstance(rcond, Real) or math.isnan(rcond):
        raise ValueError(f"rcond={rcond!r} is not an option; use a real number, or None.")
    return float(np.finfo(dtype).eps if rcond < 0 else rcond)


def numpys_cutoff(shape: tuple[int, ...], dtype: np.dtype) -> float:
    """max(m, n) · eps"""
    return float(np.finfo(dtype).eps) * max(shape[-2:])


def default_cutoff(shape: tuple[int, ...], dtype: np.dtype) -> float:
    """NumPy's, except that a matrix's length raises it no further than √eps.

    In float32 NumPy's passes 1 at eight million rows, where rounding errors are far below √eps.
    """
    eps = float(np.finfo(dtype).eps)
    return max(min(numpys_cutoff(shape, dtype), math.sqrt(eps)), eps * min(shape[-2:]))
