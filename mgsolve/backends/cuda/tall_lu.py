"""A rough LU of one tall panel in single precision, in about half of cuSOLVER's time.

It halves the columns down to those that ``tall.cu`` takes, and joins the halves by rough products.
The rows move only once, at the end. Ties between pivots may go otherwise than in LAPACK.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import cupy
import numpy as np

from mgsolve.backends.cuda.launch import launch
from mgsolve.backends.cuda.stack import Stack
from mgsolve.backends.protocol import Array

if TYPE_CHECKING:
    from mgsolve.backends.cuda.backend import CudaBackend

THREADS, ROW_BYTES = 384, 512  # These fill a multiprocessor's registers.
_ROUGH_WIDTH = 512  # Narrower products are quicker without rounding.


def getrf(backend: CudaBackend, a: Array, out: Array) -> Array:
    """The protocol's ``rough_getrf``."""
    device, (m, n), width = backend._device, a.shape[-2:], ROW_BYTES // a.itemsize
    blocks = -(-m // THREADS)
    fits = blocks <= min(device.multiprocessor_count, THREADS)
    if a.ndim > 2 or m < n or n % width or not fits or device.compute_capability < (8, 0):
        return None
    work, u = backend.copy(a), cupy.zeros((n, n), a.dtype).T
    ranks, pivots = cupy.arange(n, n + m, dtype=np.int32), cupy.empty(n, np.int32)
    board = cupy.zeros(2 * blocks * (ROW_BYTES // 4 + 1), np.uint64)
    arguments = Stack(work), Stack(u), ranks, pivots, board, m
    options = {"items": m, "threads": THREADS, "together": True, "THREADS": THREADS, "WIDTH": width}

    for first, middle, last in _halvings(0, n, width):
        if middle == first:
            launch(device, "tall.eliminate", a.dtype, *arguments, first, **options)
            continue
        left, right = slice(first, middle), slice(middle, last)
        lower, rest, corner = work[:, left], work[:, right], u[left, right]
        triangle = backend.empty((middle - first,) * 2, a.dtype)
        backend._gather(triangle, lower, pivots[left])
        backend._gather(corner, rest, pivots[left])
        backend.trsm(triangle, corner, unit=True)
        backend.gemm(rest, lower, corner, rest, terms=3 if middle - first >= _ROUGH_WIDTH else 0)
    order = ranks.argsort().astype(np.int32)
    backend._gather(out, work, order)
    top = backend.copy(out[:n], part="strict", out=out[:n]).T
    top += u.T
    return order


def _halvings(first: int, last: int, width: int) -> Iterator[tuple[int, int, int]]:
    """Each run of columns with its middle, between its halves. The narrowest have no left half."""
    middle = first + (last - first) // width // 2 * width
    if middle > first:
        yield from _halvings(first, middle, width)
    yield first, middle, last
    if middle > first:
        yield from _halvings(middle, last, width)
