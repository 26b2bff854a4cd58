"""The steps between the solves of the condition estimator. Vectors come in blocks of rows.

Every vector that goes into a solve is scaled by about √‖A‖, so that neither it nor the solution
leaves the range merely because the matrix is tiny or huge.
"""

from typing import Any

import numpy as np

from mgsolve.backends import backend_of
from mgsolve.backends.protocol import Array
from mgsolve.backends.scaling import power_of_two
from mgsolve.flow.record import kernel


@kernel()
def probes(norm: Array, rows: tuple[int, int], n: int, dtype: Any) -> Array:
    """LAPACK's two fixed vectors, of 1-norm at most 1: a constant one, and an alternating ramp."""
    i = np.arange(*rows)
    ramp = (1 - 2 * (i % 2)) * (1 + i / max(n - 1, 1)) / (1.5 * n)
    return _scaled(
        backend_of(norm).adopt(np.stack([np.full(len(i), 1 / n), ramp], -1)), norm, dtype
    )


@kernel()
def signs(y: Array, norm: Array) -> Array:
    """The signs of the first column, with 1 for 0."""
    xp, first = backend_of(y).xp, y[..., :1]
    return _scaled(xp.where(first == 0, 1, first / xp.abs(first)), norm, y.dtype)


@kernel(small=True)
def peak(*z: Array) -> Array:
    """The row of the largest magnitude."""
    xp = backend_of(z[0]).xp
    return xp.abs(xp.concatenate(z, -2))[..., 0].argmax(-1)


@kernel()
def unit_vector(row: Array, norm: Array, rows: tuple[int, int], dtype: Any) -> Array:
    return _scaled(backend_of(norm).xp.arange(*rows)[:, None] == row[..., None, None], norm, dtype)


@kernel(small=True)
def longest(*y: Array) -> Array:
    """The largest 1-norm of a column."""
    return sum(map(backend_of(y[0]).column_sums, y[1:]), backend_of(y[0]).column_sums(y[0])).max(-1)


@kernel(small=True)
def reciprocal_condition(norm: Array, info: Array, *lengths: Array) -> Array:
    """1 / (‖A‖ ‖A⁻¹‖), and 0 where a solve broke down or overflowed."""
    xp = backend_of(norm).xp
    condition = xp.stack(lengths).max(0) * (norm / _length(norm))
    return xp.where((info == 0) & (condition > 0), 1 / condition, 0)


def _scaled(x: Array, norm: Array, dtype: Any) -> Array:
    return (x * _length(norm)[..., None, None]).astype(dtype, copy=False)


def _length(norm: Array) -> Array:
    xp = backend_of(norm).xp
    return power_of_two(xp, norm**-0.5, np.float64)
