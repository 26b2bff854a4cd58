"""LU and substitution for stacks of small matrices, with each step taken across the whole batch.

NumPy has no batched routine for these, and a call of LAPACK for each matrix costs more than its
arithmetic. The stack is taken in pieces that fit a cache, each with the batch as its last axis.
"""

from collections.abc import Iterator

import numpy as np

from mgsolve.backends.protocol import Array

_PIECE_BYTES = 1 << 20
# Beyond these, LAPACK's calls are quicker.
_LU_ORDER, _TRSM_ORDER = 15, 14
_MOST_PRODUCTS = 2048  # n² k, in one matrix's substitution


def suits_lu(a: Array) -> bool:
    m, n = a.shape[-2:]
    return 0 < m == n <= _LU_ORDER and a.size > n * n


def suits_trsm(b: Array) -> bool:
    n, k = b.shape[-2:]
    return n <= _TRSM_ORDER and 0 < n * n * k <= _MOST_PRODUCTS and b.size > n * k


def getrf(a: Array, out: Array) -> tuple[Array, Array]:
    """Factor the (count, n, n) ``a``, and return the pivots and LAPACK's codes.

    ``out`` gets L and U, or if it is (count, n) just U's diagonal.
    """
    count, n, _ = a.shape
    pivots, codes = np.empty((count, n), np.int32), np.zeros(count, np.int32)
    for piece in pieces(count, n * n * a.itemsize):
        x = _batch_last(a[piece], a.dtype)
        pivots[piece] = _eliminate(x, with_l=out.ndim == 3).T
        diagonal = x.diagonal()
        out[piece] = np.moveaxis(x, -1, 0) if out.ndim == 3 else diagonal
        if not diagonal.all():
            codes[piece] = np.where(diagonal.all(-1), 0, (diagonal == 0).argmax(-1) + 1)
    return pivots, codes


def trsm(a: Array, b: Array, lower: bool, unit: bool, conjugated: bool) -> None:
    """Overwrite the (count, n, k) ``b`` with a⁻¹ b, for a triangle of ``a`` or of its conjugate."""
    count, n, k = b.shape
    if not lower:  # An upper triangle is a lower one, read backwards.
        a, b = a[:, ::-1, ::-1], b[:, ::-1]
    for piece in pieces(count, n * (n + k) * b.itemsize // 2):
        triangle, x = (_batch_last(y[piece], b.dtype) for y in (a, b))
        triangle = triangle.conj() if conjugated else triangle
        for i in range(n):
            if not unit:
                x[i] /= triangle[i, i]
            x[i + 1 :] -= triangle[i + 1 :, i, None] * x[i]
        b[piece] = np.moveaxis(x, -1, 0)


def pieces(count: int, each_bytes: int, fewest: int = 2048) -> Iterator[slice]:
    """Cut a batch into pieces that fit a cache, but have at least ``fewest`` matrices."""
    length = max(_PIECE_BYTES // each_bytes, fewest) | 1  # Powers of two collide in the cache.
    return (slice(first, first + length) for first in range(0, count, length))


def _batch_last(a: Array, dtype: np.dtype) -> Array:
    return np.moveaxis(a, 0, -1).astype(dtype, order="C")


def _eliminate(x: Array, with_l: bool) -> Array:
    """Overwrite ``x`` with L and U, and return the pivots. Unless ``with_l``, L lacks the swaps."""
    n, _, count = x.shape
    flat, pivots = x.reshape(-1), np.full((n, count), n - 1, np.intp)
    places = np.arange(n * count).reshape(n, count)  # of the entries of row 0
    for k in range(n - 1):
        column, first = x[k:, k], 0 if with_l else k
        sizes = abs(column.real) + abs(column.imag) if x.dtype.kind == "c" else abs(column)
        # The first of the largest. A search along the batch is far quicker than argmax across it.
        steps = np.arange(n - k, 0, -1, dtype=np.int8)[:, None]
        pivots[k] = n - np.maximum((~(sizes < sizes.max(0)) * steps).max(0), 1)
        chosen = places[first:] + pivots[k] * (n * count)
        row = flat[chosen]
        flat[chosen], x[k, first:] = x[k, first:], row
        # Under a pivot of zero there are only zeros, which stay.
        pivot, below = np.where(x[k, k] == 0, 1, x[k, k]), x[k + 1 :, k]
        if x.dtype.kind == "c":  # Equal rows must cancel, but z / z need not be exactly 1.
            below[...] = np.where(below == pivot, 1, below / pivot)
        else:
            below /= pivot
        for i in range(k + 1, n):
            x[i, k + 1 :] -= x[i, k] * x[k, k + 1 :]
    return pivots
