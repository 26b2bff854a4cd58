"""cuSOLVER's eigenvalues of general matrices, on a stack of finite, well-scaled squares."""

import cupy
import numpy as np

from mgsolve.backends.cuda.auxiliary.copies import copy
from mgsolve.backends.cuda.libraries import routines
from mgsolve.backends.cuda.runtime.bindings import DATA_TYPE, call, cusolverDn
from mgsolve.backends.cuda.runtime.resources import Resources
from mgsolve.backends.cuda.runtime.stack import Stack, empty
from mgsolve.backends.cuda.runtime.streams import each_matrix
from mgsolve.backends.protocol import Array


def geev(resources: Resources, a: Array, vectors: bool) -> tuple[Array, Array, Array]:
    """Return w, V and codes of ``a``, of shape (count, n, n). Both w and V are complex."""
    (count, n, _), kind = a.shape, DATA_TYPE[a.dtype.char]
    w, codes = cupy.empty((count, n), a.dtype.char.upper()), cupy.zeros(count, np.int32)
    work, v = Stack(copy(resources.device, a)), empty((count, n * vectors, n * vectors), a.dtype)

    def solve(lane: Resources, i: int) -> None:
        head = lane.cusolver, lane.cusolver_params, 0, int(vectors), n, kind, work.address(i), n
        results = DATA_TYPE[w.dtype.char], w[i].data.ptr, kind, 0, n, kind, v[i].data.ptr, n
        operands = *head, *results, kind
        with routines.workspace(lane, *call(cusolverDn.xgeev_buffer_size, *operands)) as room:
            call(cusolverDn.xgeev, *operands, *room, codes[i:].data.ptr)

    each_matrix(resources, work, solve)
    v = _unpacked(w, v) if vectors and a.dtype.kind == "f" else v.astype(w.dtype, copy=False)
    return w, v, cupy.where(codes == 0, ~_is_sound(a, w, v), codes).astype(np.int32)


def _unpacked(w: Array, v: Array) -> Array:
    """A pair's two columns hold the real and the imaginary part of its first vector."""
    rows, k, side = v.swapaxes(1, 2), cupy.arange(w.shape[1]), cupy.sign(w.imag).astype(int)
    each, out = cupy.arange(len(w))[:, None], cupy.empty(v.shape, w.dtype)
    out.real = rows[each, k - (side < 0)]
    out.imag = rows[each, k + (side > 0)] * side[..., None].astype(v.dtype)
    return out.swapaxes(1, 2)


def _is_sound(a: Array, w: Array, v: Array) -> Array:
    """Look for gross errors in O(n²): the values must sum to the trace, and A V x be V W x."""
    error = abs(w.sum(-1) - a.trace(0, 1, 2))
    if v.size:
        x = cupy.asarray(np.random.default_rng(0).standard_normal(w.shape[1]), w.dtype)
        y, wanted = (v @ cupy.stack([cupy.broadcast_to(x, w.shape), w * x], -1)).transpose(2, 0, 1)
        found = a @ cupy.stack([y.real, y.imag], -1).astype(a.dtype)
        error += abs(found[..., 0] + 1j * found[..., 1] - wanted).max(-1)
    return error <= w.shape[1] * float(np.finfo(a.dtype).eps) ** 0.5
