"""Below what share of the largest one a singular value counts as zero."""

import math
from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Any

import dask.array as da
import numpy as np

from mgsolve import operands
from mgsolve.backends import backend_of
from mgsolve.backends.protocol import Array

Cutoff = Callable[[tuple[int, ...]], float]
"""Gives the rcond for a matrix of some shape."""

_DOUBLE = np.dtype(np.float64)


def relative_cutoff(rcond: Any, default: float, dtype: np.dtype) -> float:
    """The user's ``rcond``, or for None the ``default``. As in NumPy, a negative one means eps."""
    if rcond is None:
        return default
    if not isinstance(rcond, Real) or math.isnan(rcond):
        raise ValueError(f"rcond={rcond!r} is not an option; use a real number, or None.")
    return float(np.finfo(dtype).eps if rcond < 0 else rcond)


def cutoff_by_shape(rcond: Any, default: Callable[[tuple[int, ...], np.dtype], float]) -> Cutoff:
    """``relative_cutoff`` in double precision, for a matrix whose shape may be known only later."""
    relative_cutoff(rcond, 0, _DOUBLE)  # A bad rcond raises now.
    return partial(_for_shape, rcond, default)


def _for_shape(rcond: Any, default: Any, shape: tuple[int, ...]) -> float:
    return relative_cutoff(rcond, default(shape, _DOUBLE), _DOUBLE)


def numpys_cutoff(shape: tuple[int, ...], dtype: np.dtype) -> float:
    """max(m, n) · eps"""
    return float(np.finfo(dtype).eps) * max(shape[-2:])


def default_cutoff(shape: tuple[int, ...], dtype: np.dtype) -> float:
    """NumPy's, except that a matrix's length raises it no further than √eps.

    In float32 NumPy's passes 1 at eight million rows, where rounding errors are far below √eps.
    """
    eps = float(np.finfo(dtype).eps)
    return max(min(numpys_cutoff(shape, dtype), math.sqrt(eps)), eps * min(shape[-2:]))


def tolerance(value: Any) -> float:
    """The user's bound on the singular values, if it is a number."""
    if math.isnan(value):
        raise ValueError("The tolerance is NaN; pass a number, or None for the default.")
    return float(value)


def count_above(s: da.Array, bound: Any, relative: bool) -> da.Array:
    """How many of each matrix's singular values exceed ``bound``, a number or one for each."""
    axes = tuple(range(s.ndim))
    other: tuple[Any, Any] = (bound, None)
    if not isinstance(bound, Real):
        bound = operands.per_matrix("The tolerance", bound, s)
        other = bound, axes[s.ndim - 1 - bound.ndim : -1]
    count = partial(_count_above, relative=relative)
    return da.blockwise(count, axes[:-1], s, axes, *other, meta=s._meta, dtype=np.intp)


def _count_above(chunks: list[Array], bound: Any, relative: bool) -> Array:
    return count_in_chunk(chunks[0], bound, relative)


def count_in_chunk(s: Array, bound: Any, relative: bool) -> Array:
    """``count_above`` for an array in memory. It gives −1 for singular values that are NaN."""
    bound = bound if isinstance(bound, Real) else bound[..., None]
    if relative:
        count = (s > bound * s[..., :1]).sum(-1)
    else:  # On a GPU a comparison in single precision takes subnormals for zero.
        count = (backend_of(s).cast(s, float) > bound).sum(-1)
    return count - np.isnan(s).any(-1)
