"""Householder QR beyond the fused kernel: an unblocked one of our own, and cuSOLVER's."""

from __future__ import annotations

from typing import TYPE_CHECKING

import cupy
import numpy as np

from mgsolve.backends.cuda import routines
from mgsolve.backends.cuda.bindings import DATA_TYPE, call, cusolverDn
from mgsolve.backends.cuda.launch import block_per_matrix, launch, suits_one_block
from mgsolve.backends.cuda.safeguard import dithered
from mgsolve.backends.cuda.stack import Stack
from mgsolve.backends.cuda.streams import each_matrix
from mgsolve.backends.protocol import Array
from mgsolve.backends.scaling import power_of_two

if TYPE_CHECKING:
    from mgsolve.backends.cuda.context import Context

# The streaming kernel has a thread for each column, which keeps this much of it in registers.
_COLUMN_BYTES = 384
_RESIDENT_THREADS = 512  # on one multiprocessor, with that many registers each
_WIDEST = 256
_FEWEST_BLOCKS = 16  # With fewer, geqrf is as fast.


def geqrf(context: Context, array: Array, tau: Array) -> None:
    a, steps = Stack(array), tau.shape[-1]
    if suits_one_block(a):
        options = block_per_matrix(context.device, a)
        launch(context.device, "householder.geqr2", a.dtype, a, tau, a.count, a.m, a.n, **options)
        return
    # Scaling a column scales that column of R and changes nothing else, so cuSOLVER need not be
    # trusted with entries whose squares leave the range.
    backend, columns = context._backend, array.swapaxes(-1, -2)
    scale = power_of_two(cupy, backend.column_sums(array), a.dtype)[..., None]
    columns *= scale
    original = backend.copy(array)
    _xgeqrf(context, a, tau)
    if (doubtful := _underflowed(array, tau)).any():
        cupy.copyto(original, dithered(backend, original), where=doubtful[..., None, None])
        backend.copy(original, out=array)
        _xgeqrf(context, a, tau)
    columns[..., :steps] /= cupy.where(cupy.tri(a.n, steps, dtype=bool), scale, 1)


def shorten(context: Context, ab: Array, n: int) -> Array:
    (m, width), device = ab.shape, context.device
    threads = -(-width // device.warp_size) * device.warp_size
    blocks = min(device.multiprocessor_count * (_RESIDENT_THREADS // threads), m // (8 * n + 8))
    if width > _WIDEST or blocks < _FEWEST_BLOCKS:
        return ab
    ab = cupy.asfortranarray(ab)
    scale = power_of_two(cupy, context._backend.column_sums(ab), ab.dtype)
    out = cupy.zeros((blocks, n + 1, width), ab.dtype)
    launch(
        *(device, "shorten.shorten", ab.dtype, Stack(out), Stack(ab), scale, m, n, width),
        items=blocks,
        per_block=1,
        threads=threads,
        HEIGHT=min(_COLUMN_BYTES // ab.itemsize, 64),
    )
    out /= scale
    return out.reshape(-1, width)


def _xgeqrf(context: Context, a: Stack, tau: Array) -> None:
    kind, codes = DATA_TYPE[a.dtype.char], context._scratch.address("codes", 4 * a.count)

    def factor(lane: Context, i: int) -> None:
        head = lane.cusolver, lane.cusolver_params, a.m, a.n, kind, a.address(i), a.across
        operands = *head, kind, tau.data.ptr + i * tau.shape[-1] * tau.itemsize, kind
        with routines.workspace(lane, *call(cusolverDn.xgeqrf_buffer_size, *operands)) as work:
            call(cusolverDn.xgeqrf, *operands, *work, codes + 4 * i)

    each_matrix(context, a, factor)


def _underflowed(factor: Array, tau: Array) -> Array:
    """Which matrices have a reflector made from a column too small for its squares to be summed?"""
    real = np.finfo(factor.dtype)
    safe = (factor.shape[-2] * float(real.tiny) / float(real.eps)) ** 0.5
    return (~(abs(factor.diagonal(0, -2, -1)) >= safe) & (tau != 0)).any(-1)
