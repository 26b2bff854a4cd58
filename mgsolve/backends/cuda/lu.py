"""Which LU serves a stack that the fused kernel does not take.

cuBLAS's batched LU takes only squares, and falls short of LAPACK in two ways. For complex matrices
it chooses other pivots, and calls a matrix singular whose entries are merely tiny. For a singular
matrix it leaves factors whose product is not the matrix. So it gets only real squares, and our own
kernel factors the singular ones among them again.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from mgsolve.backends.cuda import routines
from mgsolve.backends.cuda.driver import Device
from mgsolve.backends.cuda.launch import block_per_matrix, launch, suits_one_block
from mgsolve.backends.cuda.stack import Stack
from mgsolve.backends.protocol import Array

if TYPE_CHECKING:
    from mgsolve.backends.cuda.context import Context


def getrf(
    context: Context, a: Stack, pivots: Array, info: Array, keep_singular: bool = True
) -> None:
    """The protocol's getrf. Without ``keep_singular``, a singular matrix only gets its code."""
    device, scratch = context.device, context._scratch
    raw, codes, wide = pivots.data.ptr, scratch.address("codes", 4 * a.count), False
    if a.m == a.n and a.dtype.kind == "f" and routines.is_batch(a.count, a.m * a.n):
        if keep_singular:
            room = scratch.array("original", (*a.array.shape[:-2], a.n, a.m), a.dtype)
            original = context._backend.copy(a.array, out=room.swapaxes(-1, -2))
        routines.getrf_batched(context, a, raw, codes)
        if keep_singular:
            _getf2(device, a, Stack(original), raw, codes)
    elif a.count > 1 and suits_one_block(a):
        _getf2(device, a, None, raw, codes)
    else:
        raw, wide = scratch.address("wide pivots", 8 * pivots.size), True
        routines.getrf(context, a, raw, codes)
    arguments = info, codes, pivots, raw, wide, a.count, a.m, min(a.m, a.n)
    launch(device, "pivots.settle_getrf", a.dtype, *arguments, items=pivots.size)


def _getf2(device: Device, a: Stack, original: Stack | None, pivots: int, codes: int) -> None:
    arguments = a, original or a, original is not None, pivots, codes, a.count, a.m, a.n
    options = block_per_matrix(device, a)
    launch(device, "pivots.getf2", a.dtype, *arguments, shared=12 * options["threads"], **options)
