"""Householder QR beyond the fused kernel: an unblocked one of our own, and cuSOLVER's."""

import cupy
import numpy as np

from mgsolve.backends.cuda.auxiliary.copies import copy
from mgsolve.backends.cuda.auxiliary.sums import column_sums
from mgsolve.backends.cuda.libraries import routines
from mgsolve.backends.cuda.libraries.safeguard import dithered
from mgsolve.backends.cuda.runtime.bindings import DATA_TYPE, call, cusolverDn
from mgsolve.backends.cuda.runtime.launch import block_per_matrix, launch, suits_one_block
from mgsolve.backends.cuda.runtime.resources import Resources
from mgsolve.backends.cuda.runtime.stack import Stack
from mgsolve.backends.cuda.runtime.streams import each_matrix
from mgsolve.backends.protocol import Array
from mgsolve.backends.scaling import power_of_two


def geqrf(resources: Resources, array: Array, tau: Array) -> None:
    a, steps = Stack(array), tau.shape[-1]
    if suits_one_block(a):
        options = block_per_matrix(resources.device, a)
        launch(
            resources.device,
            "libraries/householder.geqr2",
            a.dtype,
            a,
            tau,
            a.count,
            a.m,
            a.n,
            **options,
        )
        return
    # Scaling a column scales that column of R and changes nothing else, so cuSOLVER need not be
    # trusted with entries whose squares leave the range.
    device, columns = resources.device, array.swapaxes(-1, -2)
    scale = power_of_two(cupy, column_sums(device, array), a.dtype)[..., None]
    columns *= scale
    original = copy(device, array)
    _xgeqrf(resources, a, tau)
    if (doubtful := _underflowed(array, tau)).any():
        cupy.copyto(original, dithered(device, original), where=doubtful[..., None, None])
        copy(device, original, out=array)
        _xgeqrf(resources, a, tau)
    columns[..., :steps] /= cupy.where(cupy.tri(a.n, steps, dtype=bool), scale, 1)


def _xgeqrf(resources: Resources, a: Stack, tau: Array) -> None:
    kind, codes = DATA_TYPE[a.dtype.char], resources.scratch.address("codes", 4 * a.count)

    def factor(lane: Resources, i: int) -> None:
        head = lane.cusolver, lane.cusolver_params, a.m, a.n, kind, a.address(i), a.across
        operands = *head, kind, tau.data.ptr + i * tau.shape[-1] * tau.itemsize, kind
        with routines.workspace(lane, *call(cusolverDn.xgeqrf_buffer_size, *operands)) as work:
            call(cusolverDn.xgeqrf, *operands, *work, codes + 4 * i)

    each_matrix(resources, a, factor)


def _underflowed(factor: Array, tau: Array) -> Array:
    """Which matrices have a reflector made from a column too small for its squares to be summed?"""
    real = np.finfo(factor.dtype)
    safe = (factor.shape[-2] * float(real.tiny) / float(real.eps)) ** 0.5
    return (~(abs(factor.diagonal(0, -2, -1)) >= safe) & (tau != 0)).any(-1)
