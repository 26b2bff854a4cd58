"""Whole routines by the blocked algorithms. Each has the results of the fused one of its name.

A routine that keeps no factor takes the stack in slices, which bounds its workspace.
"""

from collections.abc import Iterator
from typing import Any

import cupy
import numpy as np

from mgsolve.backends.cuda.auxiliary import casts
from mgsolve.backends.cuda.auxiliary.copies import blank, copy, copy_into
from mgsolve.backends.cuda.auxiliary.scaling import rescale, rhs_in_range, scale_into_range
from mgsolve.backends.cuda.auxiliary.sums import column_sums
from mgsolve.backends.cuda.blocked import sizes
from mgsolve.backends.cuda.blocked.cholesky import potrf
from mgsolve.backends.cuda.blocked.lu import follow_swaps, getrf, largest_order
from mgsolve.backends.cuda.blocked.triangular import invert_lower, trsm
from mgsolve.backends.cuda.runtime.launch import launch
from mgsolve.backends.cuda.runtime.resources import Resources
from mgsolve.backends.cuda.runtime.stack import Stack, empty
from mgsolve.backends.protocol import Array

Results = tuple[Array, ...] | None


def cholesky(resources: Resources, a: Array, *, dtype: np.dtype, kept: bool = False) -> Results:
    if kept or not _suits(a, dtype):  # A factor that is kept comes to ``potrf`` by its own loop.
        return None
    factor, info = empty(a.shape, dtype), _codes(a)
    shifts = _cholesky(resources, a, factor, info)
    rescale(resources.device, factor, shifts, -1 / 2)
    blank(resources.device, factor, info)
    return factor, info


def posv(resources: Resources, a: Array, b: Array, *, dtype: np.dtype, upper: bool) -> Results:
    if not _suits(a, dtype):
        return None
    # The transposed upper triangle is the lower one of conj(A), which gives conj(x) for conj(b).
    a, flipped = a.swapaxes(-1, -2) if upper else a, upper and dtype.kind == "c"
    x, info = empty(b.shape, dtype), _codes(a)
    for room, matrices, rhs, out, codes in _slices(resources, dtype, a, b, x, info):
        factor = room.swapaxes(1, 2)
        shifts = _cholesky(resources, matrices, factor, codes)
        copy_into(resources.device, out, casts.cast(rhs, dtype, flipped))
        with rhs_in_range(resources, out, shifts):
            trsm(resources, Stack(factor), Stack(out))
            trsm(resources, Stack(room), Stack(out), lower=False, conjugated=True)
    blank(resources.device, x, info)
    return casts.cast(x, dtype, flipped), info


def lu(resources: Resources, a: Array, *, dtype: np.dtype, kept: bool = False) -> Results:
    if not _suits(a, dtype):
        return None
    factor, info, device = cupy.empty(a.shape, dtype), _codes(a), resources.device
    pivots, shifts = _lu(resources, a, factor, info)
    orders = cupy.empty_like(pivots) if kept else None
    follow_swaps(resources, pivots, info, orders=orders)
    rescale(device, factor, shifts, -1, upper=True)
    blank(device, factor, info, singular=False)
    return factor, pivots, info, *((orders, column_sums(device, a).max(-1)) if kept else ())


def solve(resources: Resources, a: Array, b: Array, *, dtype: np.dtype) -> Results:
    if a.shape[:-2] != b.shape[:-2] or not _suits(a, dtype):
        return None
    x, info = empty(b.shape, dtype), _codes(a)
    for factor, matrices, rhs, out, codes in _slices(resources, dtype, a, b, x, info):
        pivots, shifts = _lu(resources, matrices, factor, codes)
        follow_swaps(resources, pivots, codes, orders=(orders := cupy.empty_like(pivots)))
        copy_into(resources.device, out, rhs, order=orders)
        with rhs_in_range(resources, out, shifts):
            trsm(resources, Stack(factor), Stack(out), unit=True)
            trsm(resources, Stack(factor), Stack(out), lower=False)
    blank(resources.device, x, info)
    return x, info


def transposed_inverse(resources: Resources, a: Array, *, dtype: np.dtype) -> Results:
    """Solve Y U = I and Z L = Y row by row, as getri does. The result's memory holds the factor."""
    if not _suits(a, dtype):
        return None
    x, info, n, device = cupy.empty(a.shape, dtype), _codes(a), a.shape[-1], resources.device
    eye = cupy.eye(n, dtype=dtype)
    for z, matrices, out, codes in _slices(resources, dtype, a, x, info):
        pivots, shifts = _lu(resources, matrices, out, codes)
        follow_swaps(resources, pivots, codes, places=(places := cupy.empty_like(pivots)))
        copy_into(device, z.swapaxes(1, 2), cupy.broadcast_to(eye.T, z.shape))
        invert_lower(resources, Stack(out).T, Stack(z).T)
        trsm(resources, Stack(out).T, Stack(z).T, lower=False, unit=True)
        copy_into(device, out.swapaxes(1, 2), z.swapaxes(1, 2), order=places)
        rescale(device, out, shifts, 1)
    blank(device, x, info)
    return x.swapaxes(-1, -2), info


def det(resources: Resources, a: Array, *, dtype: np.dtype, logarithm: bool = False) -> Results:
    if not _suits(a, dtype):
        return None
    info = _codes(a)
    results = [cupy.empty(info.shape, x) for x in (dtype, dtype.char.lower())[: 1 + logarithm]]
    for factor, matrices, codes, *out in _slices(resources, dtype, a, info, *results):
        pivots, shifts = _lu(resources, matrices, factor, codes, with_l=False)
        arguments = Stack(factor), *pivots.shape, pivots, shifts, codes, *(*out, None)[:2]
        options: dict[str, Any] = {"items": len(codes), "threads": 32}
        launch(resources.device, "fused/determinant.unscaled", dtype, *arguments, **options)
    return *results, info


def _suits(a: Array, dtype: np.dtype) -> bool:
    m, n = a.shape[-2:]
    return m == n <= largest_order(dtype) and sizes.is_stack(a.size // n**2, n)


def _codes(a: Array) -> Array:
    return cupy.zeros(a.shape[:-2], np.int32)


def _slices(resources: Resources, dtype: np.dtype, a: Array, *others: Array) -> Iterator[list[Any]]:
    """Yield room for a slice of row-major matrices, and that slice of each array's batch."""
    axes, n = a.ndim - 2, a.shape[-1]
    flat = [x.reshape(-1, *x.shape[axes:]) for x in (a, *others)]
    room, length = None, sizes.padded(n, dtype)
    for part in sizes.slices(resources.device, len(flat[0]), n * length * dtype.itemsize):
        own = [x[part] for x in flat]
        if room is None:
            room = resources.scratch.array("factor", (len(own[0]), n, length), dtype)
        yield [room[: len(own[0]), :, -n:], *own]


def _cholesky(resources: Resources, a: Array, factor: Array, info: Array) -> Array:
    """Screen, scale and factor ``a`` in the column-major ``factor``, and return the scaling."""
    copy(resources.device, a, part="hermitian", info=info, out=factor)
    shifts = scale_into_range(resources, factor)
    potrf(resources, factor, info)
    return shifts


def _lu(
    resources: Resources, a: Array, factor: Array, info: Array, with_l: bool = True
) -> tuple[Array, Array]:
    """Screen, scale and factor ``a`` in the row-major ``factor``. Return pivots and the scaling."""
    columns = factor.swapaxes(-1, -2)
    copy(resources.device, a.swapaxes(-1, -2), info=info, out=columns)
    pivots, shifts = cupy.empty(a.shape[:-1], np.int32), scale_into_range(resources, columns)
    getrf(resources, Stack(factor), pivots, info, with_l)
    return pivots, shifts
