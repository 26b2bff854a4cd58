"""cuSOLVER's and cuBLAS's routines on non-empty, column-major stacks.

Many small matrices go to the batched routines, and a few large ones each to a 64-bit routine.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from mgsolve.backends.cuda.auxiliary.copies import list_addresses
from mgsolve.backends.cuda.runtime.bindings import (
    DATA_TYPE,
    OPERATION,
    call,
    cublas,
    cusolverDn,
    typed,
)
from mgsolve.backends.cuda.runtime.launch import launch
from mgsolve.backends.cuda.runtime.resources import Resources
from mgsolve.backends.cuda.runtime.stack import Stack
from mgsolve.backends.cuda.runtime.streams import each_matrix
from mgsolve.backends.protocol import Array

_LOWER = cublas.FillMode.LOWER

# Batched routines count in 32 bits, and some put the batch on a grid axis that ends early.
MAX_BATCH = 1 << 18
_MAX_ELEMENTS = 2**31 - 1


def potrf(resources: Resources, a: Stack, info: Array) -> None:
    codes = resources.scratch.address("codes", 4 * a.count)
    if is_batch(a.count, a.m * a.n):
        routine = typed(cusolverDn, "potrf_batched", a.dtype)
        for start, count, (matrices,) in _slices(resources, a):
            call(
                routine,
                resources.cusolver,
                _LOWER,
                a.n,
                matrices,
                a.across,
                codes + 4 * start,
                count,
            )
    else:
        kind = DATA_TYPE[a.dtype.char]

        def factor(lane: Resources, i: int) -> None:
            head = lane.cusolver, lane.cusolver_params, _LOWER, a.n, kind, a.address(i), a.across
            with workspace(lane, *call(cusolverDn.xpotrf_buffer_size, *head, kind)) as work:
                call(cusolverDn.xpotrf, *head, kind, *work, codes + 4 * i)

        each_matrix(resources, a, factor)
    arguments = info, codes, a, a.count, a.n
    launch(resources.device, "libraries/pivots.settle_potrf", a.dtype, *arguments, items=a.count)


def getrf(resources: Resources, a: Stack, pivots: int, codes: int) -> None:
    """Factor each matrix by Xgetrf. ``pivots`` (int64) and ``codes`` are addresses."""
    kind, steps = DATA_TYPE[a.dtype.char], min(a.m, a.n)

    def factor(lane: Resources, i: int) -> None:
        head = lane.cusolver, lane.cusolver_params, a.m, a.n, kind, a.address(i), a.across
        with workspace(lane, *call(cusolverDn.xgetrf_buffer_size, *head, kind)) as work:
            call(cusolverDn.xgetrf, *head, pivots + 8 * steps * i, kind, *work, codes + 4 * i)

    each_matrix(resources, a, factor)


def getrf_batched(resources: Resources, a: Stack, pivots: int, codes: int) -> None:
    """Factor square matrices by cuBLAS's batched LU. The pivots are int32."""
    routine = typed(cublas, "getrf_batched", a.dtype)
    for start, count, (matrices,) in _slices(resources, a):
        swaps = pivots + 4 * a.n * start
        call(routine, resources.cublas, a.n, matrices, a.across, swaps, codes + 4 * start, count)


def trsm(
    resources: Resources, a: Stack, b: Stack, side: str, lower: bool, trans: str, unit: bool
) -> None:
    one = np.array(1, b.dtype)
    head = (
        resources.cublas,
        cublas.SideMode[side.upper()],
        _LOWER if lower else cublas.FillMode.UPPER,
        OPERATION[trans],
        cublas.DiagType.UNIT if unit else cublas.DiagType.NON_UNIT,
        *(b.m, b.n, one.ctypes.data),
    )
    if is_batch(a.count, a.m * a.n) and b.m * b.n <= 1 << 22:
        routine = typed(cublas, "trsm_batched_64", b.dtype)
        for _, count, (triangles, rhs) in _slices(resources, a, b):
            call(routine, *head, triangles, a.across, rhs, b.across, count)
    else:
        routine = typed(cublas, "trsm_64", b.dtype)
        for i in range(b.count):
            call(routine, *head, a.address(i), a.across, b.address(i), b.across)


def gemm(
    resources: Resources,
    c: Stack,
    a: Stack,
    b: Stack,
    transa: str,
    transb: str,
    subtract: bool = True,
) -> None:
    """Subtract op(a) op(b) from ``c``, or without ``subtract`` write it there."""
    alpha, beta = (np.array(x, c.dtype) for x in ((-1, 1) if subtract else (1, 0)))
    depth = a.n if transa == "N" else a.m
    head = (
        resources.cublas,
        OPERATION[transa],
        OPERATION[transb],
        c.m,
        c.n,
        depth,
        alpha.ctypes.data,
    )
    if c.count == 1:
        operands = a.ptr, a.across, b.ptr, b.across, beta.ctypes.data, c.ptr, c.across
        call(typed(cublas, "gemm_64", c.dtype), *head, *operands)
    else:
        call(
            typed(cublas, "gemm_strided_batched_64", c.dtype),
            *(*head, a.ptr, a.across, a.step, b.ptr, b.across, b.step),
            *(beta.ctypes.data, c.ptr, c.across, c.step, c.count),
        )


def herk(resources: Resources, c: Stack, a: Stack, trans: str) -> None:
    """Subtract op(a) op(a)ᴴ from ``c``, where only a real ``a`` may be transposed."""
    if is_batch(c.count, c.m * c.n):
        gemm(resources, c, a, a, trans, "C" if trans == "N" else "N")  # cuBLAS has no batched herk.
        return
    real = np.finfo(c.dtype).dtype
    minus, plus = np.array(-1, real), np.array(1, real)
    routine = typed(cublas, "syrk_64" if real == c.dtype else "herk_64", c.dtype)
    head = (
        resources.cublas,
        _LOWER,
        OPERATION[trans],
        c.n,
        a.n if trans == "N" else a.m,
        minus.ctypes.data,
    )
    for i in range(c.count):
        call(routine, *head, a.address(i), a.across, plus.ctypes.data, c.address(i), c.across)


def is_batch(count: int, entries: int) -> bool:
    """Are these matrices too small, for their number, to fill the GPU one at a time?"""
    return count > 1 and entries <= min(128 * count, 1024) ** 2


def _slices(resources: Resources, *stacks: Stack) -> Iterator[tuple[int, int, list[int]]]:
    """Yield the start and length of each slice of a batch, and each stack's array of pointers."""
    total = stacks[0].count
    length = min(total, MAX_BATCH, max(_MAX_ELEMENTS // max(x.m * x.n for x in stacks), 1))
    base = resources.scratch.address("addresses", 8 * length * len(stacks))
    arrays = [base + 8 * length * i for i in range(len(stacks))]
    for start in range(0, total, length):
        count = min(length, total - start)
        for x, array in zip(stacks, arrays, strict=True):
            list_addresses(resources.device, array, x, start, count)
        yield start, count, arrays


@contextmanager
def workspace(
    resources: Resources, device_bytes: int, host_bytes: int
) -> Iterator[tuple[int, ...]]:
    """Yield the four workspace arguments of a 64-bit routine."""
    device = resources.scratch.array("workspace", (max(device_bytes, 1),), np.uint8)
    host = resources.scratch.pinned("workspace", host_bytes).ctypes.data if host_bytes else 0
    yield device.data.ptr, device_bytes, host, host_bytes
    if host_bytes:
        resources.synchronize()  # The stream does not order the host's use of its workspace.
