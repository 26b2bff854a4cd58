"""Scale a matrix by powers of two, so that single precision has the range for its entries."""

from typing import Any

import numpy as np

from mgsolve.backends import backend_of
from mgsolve.backends.protocol import Array
from mgsolve.backends.scaling import power_of_two
from mgsolve.flow.record import kernel
from mgsolve.kernels.tiles import Span

# Far enough up float16's range for a dense column's entries, and with room for them to grow.
_COLUMN_SUM = 1024


@kernel(small=True)
def diagonal_scales(*diagonals: Array) -> Array:
    """D, for which D A D has a diagonal near 1."""
    xp = backend_of(diagonals[0]).xp
    return power_of_two(xp, xp.sqrt(xp.concatenate(diagonals, -1).real), np.float64)


@kernel(small=True)
def row_sums(column: Array) -> Array:
    return backend_of(column).column_sums(column, transpose=True)


@kernel(small=True)
def row_scales(*sums: Array) -> Array:
    return power_of_two(backend_of(sums[0]).xp, sum(sums[1:], sums[0]), np.float64)


@kernel()
def narrow_tile(tile: Array, scales: Array, span: Span, wanted: Span, dtype: Any) -> Array:
    """The part ``wanted`` of D A D, from the ``tile`` of A that has the ``span``."""
    top, bottom, left, right = wanted
    part = tile[..., top - span[0] : bottom - span[0], left - span[2] : right - span[2]]
    return backend_of(tile).scale(part, scales[..., top:bottom], scales[..., left:right], dtype)


@kernel(outputs=2)
def narrow_column(column: Array, rows: Array, dtype: Any) -> tuple[Array, Array]:
    """The block column with its ``rows`` scaled and then its columns, and the second's factors."""
    backend = backend_of(column)
    # The first pass goes to the top of the range, which leaves the most room for tiny columns.
    lift = backend.xp.full((*column.shape[:-2], column.shape[-1]), 2.0**100)
    lifted = backend.scale(column, rows, lift, dtype)
    scales = power_of_two(backend.xp, backend.column_sums(lifted) / _COLUMN_SUM, dtype)
    return backend.scale(lifted, backend.xp.ones_like(rows), scales, dtype), lift * scales


@kernel(small=True)
def pack(rows: Array, columns: Array, norm: Array) -> tuple[Array, ...]:
    """R, C and the 1-norm of R A C, as one value."""
    return rows, columns, norm


@kernel(small=True)
def transposed_scales(scales: tuple[Array, ...]) -> tuple[Array, ...]:
    rows, columns, norm = scales
    return columns, rows, norm


@kernel(small=True)
def nothing(anchor: Array) -> None:
    """The scales of a factor in double precision, as a value that a task can hand on."""
