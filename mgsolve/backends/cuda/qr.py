"""Householder QR: our own kernel for small matrices, and cuSOLVER's for large ones."""

from __future__ import annotations

from typing import TYPE_CHECKING

import cupy

from mgsolve.backends.cuda import routines
from mgsolve.backends.cuda.bindings import DATA_TYPE, call, cusolverDn
from mgsolve.backends.cuda.launch import block_per_matrix, launch, suits_one_block
from mgsolve.backends.cuda.stack import Stack
from mgsolve.backends.protocol import Array
from mgsolve.backends.scaling import power_of_two

if TYPE_CHECKING:
    from mgsolve.backends.cuda.context import Context


def geqrf(context: Context, array: Array, tau: Array) -> None:
    a, steps = Stack(array), tau.shape[-1]
    if suits_one_block(a):
        options = block_per_matrix(context.device, a)
        launch(context.device, "householder.geqr2", a.dtype, a, tau, a.count, a.m, a.n, **options)
        return
    # Scaling a column scales that column of R and changes nothing else, so cuSOLVER need not be
    # trusted with entries whose squares leave the range.
    scale = power_of_two(cupy, context._backend.column_sums(array), a.dtype)[..., None]
    columns = array.swapaxes(-1, -2)
    columns *= scale
    kind, code = DATA_TYPE[a.dtype.char], context._scratch.address("codes", 4)
    head = context.cusolver, context.cusolver_params, a.m, a.n, kind
    sizes = call(cusolverDn.xgeqrf_buffer_size, *head, a.ptr, a.across, kind, tau.data.ptr, kind)
    for i, work in routines.each_with_workspace(context, a, *sizes):
        taus = tau.data.ptr + i * steps * tau.itemsize
        call(cusolverDn.xgeqrf, *head, a.address(i), a.across, kind, taus, kind, *work, code)
    in_r = cupy.tri(a.n, steps, dtype=bool)
    columns[..., :steps] /= cupy.where(in_r, scale, 1)
