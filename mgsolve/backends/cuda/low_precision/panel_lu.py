"""A low-precision LU of one tall panel in single precision, in about half of cuSOLVER's time.

It halves the columns down to those that ``panel_lu.cu`` takes, and joins the halves by float16
products. The rows move only once, at the end. Ties between pivots may go otherwise than in LAPACK.
"""

from collections.abc import Iterator

import cupy
import numpy as np

from mgsolve.backends.cuda.auxiliary.copies import copy, gather_rows
from mgsolve.backends.cuda.low_precision import fp16_gemm
from mgsolve.backends.cuda.runtime.launch import launch
from mgsolve.backends.cuda.runtime.resources import Resources
from mgsolve.backends.cuda.runtime.stack import Stack, empty
from mgsolve.backends.cuda.trsm import trsm
from mgsolve.backends.math_mode import MathMode
from mgsolve.backends.protocol import Array

THREADS, ROW_BYTES = 384, 512  # These fill a multiprocessor's registers.
_FP16_WIDTH = 512  # Narrower products are quicker without rounding.


def getrf(resources: Resources, a: Array, out: Array) -> Array:
    """Write a low-precision L and U of ``a`` to ``out``, and return the order of its rows.

    It is None, with nothing done, if the kernel does not take this panel or this GPU.
    """
    device, (m, n), width = resources.device, a.shape[-2:], ROW_BYTES // a.itemsize
    blocks = -(-m // THREADS)
    fits = blocks <= min(device.multiprocessor_count, THREADS)
    if a.ndim > 2 or m < n or n % width or not fits or device.compute_capability < (8, 0):
        return None
    work, u = copy(device, a), cupy.zeros((n, n), a.dtype).T
    ranks, pivots = cupy.arange(n, n + m, dtype=np.int32), cupy.empty(n, np.int32)
    board = cupy.zeros(2 * blocks * (ROW_BYTES // 4 + 1), np.uint64)
    arguments = Stack(work), Stack(u), ranks, pivots, board, m
    options = {"items": m, "threads": THREADS, "together": True, "THREADS": THREADS, "WIDTH": width}

    for first, middle, last in _halvings(0, n, width):
        if middle == first:
            launch(
                device, "low_precision/panel_lu.eliminate", a.dtype, *arguments, first, **options
            )
            continue
        left, right = slice(first, middle), slice(middle, last)
        lower, rest, corner = work[:, left], work[:, right], u[left, right]
        triangle = empty((middle - first,) * 2, a.dtype)
        gather_rows(device, triangle, lower, pivots[left])
        gather_rows(device, corner, rest, pivots[left])
        trsm(resources, triangle, corner, unit=True)
        mode = MathMode.FP16X3 if middle - first >= _FP16_WIDTH else MathMode.NATIVE
        fp16_gemm.multiply(resources, rest, lower, corner, rest, "NN", mode)
    order = ranks.argsort().astype(np.int32)
    gather_rows(device, out, work, order)
    top = copy(device, out[:n], part="strict", out=out[:n]).T
    top += u.T
    return order


def _halvings(first: int, last: int, width: int) -> Iterator[tuple[int, int, int]]:
    """Yield each run of columns and its middle, between its halves. The narrowest have no left."""
    middle = first + (last - first) // width // 2 * width
    if middle > first:
        yield from _halvings(first, middle, width)
    yield first, middle, last
    if middle > first:
        yield from _halvings(middle, last, width)
