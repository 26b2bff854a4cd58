"""Which LU serves a stack that the fused kernel does not take.

cuBLAS's batched LU takes only squares, and falls short of LAPACK in two ways. For complex matrices
it chooses other pivots, and calls a matrix singular whose entries are merely tiny. For a singular
matrix it leaves factors whose product is not the matrix. So it gets only real squares, and our own
kernel factors the singular ones among them again.
"""

import math

import cupy
import numpy as np

from mgsolve.backends.cuda.auxiliary.copies import copy
from mgsolve.backends.cuda.libraries import routines
from mgsolve.backends.cuda.runtime.driver import Device
from mgsolve.backends.cuda.runtime.launch import block_per_matrix, launch, suits_one_block
from mgsolve.backends.cuda.runtime.resources import Resources
from mgsolve.backends.cuda.runtime.stack import Stack
from mgsolve.backends.protocol import Array

_ANY_DTYPE = np.dtype(np.float64)  # for the kernels that touch only integers


def getrf(
    resources: Resources, a: Stack, pivots: Array, info: Array, keep_singular: bool = True
) -> None:
    """Overwrite ``a`` with L and U, and write its ``pivots`` and ``info``.

    Without ``keep_singular``, a singular matrix only gets its code.
    """
    device, scratch = resources.device, resources.scratch
    raw, codes, wide = pivots.data.ptr, scratch.address("codes", 4 * a.count), False
    if a.m == a.n and a.dtype.kind == "f" and routines.is_batch(a.count, a.m * a.n):
        if keep_singular:
            room = scratch.array("original", (*a.array.shape[:-2], a.n, a.m), a.dtype)
            original = copy(device, a.array, out=room.swapaxes(-1, -2))
        routines.getrf_batched(resources, a, raw, codes)
        if keep_singular:
            _getf2(device, a, Stack(original), raw, codes)
    elif a.count > 1 and suits_one_block(a):
        _getf2(device, a, None, raw, codes)
    else:
        raw, wide = scratch.address("wide pivots", 8 * pivots.size), True
        routines.getrf(resources, a, raw, codes)
    arguments = info, codes, pivots, raw, wide, a.count, a.m, min(a.m, a.n)
    launch(device, "libraries/pivots.settle_getrf", a.dtype, *arguments, items=pivots.size)


def getrfnp(device: Device, a: Array) -> Array:
    """Overwrite the small square ``a`` with the L and U of a − S, and return the signs in S."""
    signs = cupy.empty(len(a))
    launch(
        device, "libraries/getrfnp.getrfnp", a.dtype, Stack(a), signs, len(a), items=1, threads=512
    )
    return signs


def order_rows(device: Device, order: Array, pivots: Array) -> None:
    """Write to ``order`` the order of the rows after the swaps in the contiguous ``pivots``."""
    count, m = math.prod(order.shape[:-1]), order.shape[-1]
    launch(device, "libraries/pivots.count_rows", _ANY_DTYPE, order, count, m, items=order.size)
    arguments = order, pivots, count, m, pivots.shape[-1]
    launch(device, "libraries/pivots.swap_rows", _ANY_DTYPE, *arguments, items=count)


def _getf2(device: Device, a: Stack, original: Stack | None, pivots: int, codes: int) -> None:
    arguments = a, original or a, original is not None, pivots, codes, a.count, a.m, a.n
    options = block_per_matrix(device, a)
    launch(
        device,
        "libraries/pivots.getf2",
        a.dtype,
        *arguments,
        shared=12 * options["threads"],
        **options,
    )
