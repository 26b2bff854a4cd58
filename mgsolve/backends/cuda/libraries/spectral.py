"""cuSOLVER's eigenvalue and singular value solvers, on stacks of finite, well-scaled squares."""

from typing import Any

import cupy
import numpy as np

from mgsolve.backends.cuda.auxiliary.copies import copy
from mgsolve.backends.cuda.libraries import routines
from mgsolve.backends.cuda.libraries.safeguard import Decomposition, dithered, first_sound
from mgsolve.backends.cuda.runtime.bindings import DATA_TYPE, call, cublas, cusolverDn
from mgsolve.backends.cuda.runtime.resources import Resources
from mgsolve.backends.cuda.runtime.stack import Stack, empty
from mgsolve.backends.cuda.runtime.streams import each_matrix
from mgsolve.backends.protocol import Array

_LOWER = cublas.FillMode.LOWER
_POLAR_ORDER = 256  # from here on the polar SVD is worth trying


def heevd(resources: Resources, a: Array, vectors: bool) -> Decomposition:
    """Return V, w, Vᴴ and codes from the lower triangles of ``a``, of shape (count, n, n)."""
    device = resources.device
    full = a + copy(device, a, part="strict").conj().swapaxes(-1, -2)
    attempts = (
        lambda x: _large_heevd(resources, copy(device, x), vectors),
        lambda x: _large_heevd(resources, dithered(device, x), vectors),
    )
    return first_sound(resources, full, attempts)


def gesvd(resources: Resources, a: Array, vectors: bool) -> Decomposition:
    """Return U, S, Vᴴ and codes of ``a``, of shape (count, n, n)."""
    device, n = resources.device, a.shape[-1]
    attempts = [
        lambda x: _qr_iteration_svd(resources, copy(device, x), vectors),
        lambda x: _qr_iteration_svd(resources, dithered(device, x), vectors),
    ]
    if n >= _POLAR_ORDER:
        attempts.insert(0, lambda x: _polar_svd(resources, copy(device, x), vectors))
    return first_sound(resources, a, attempts)


def _values_and_codes(a: Array) -> tuple[Array, Array]:
    return cupy.empty(a.shape[:-1], np.finfo(a.dtype).dtype), cupy.zeros(len(a), np.int32)


def _large_heevd(resources: Resources, v: Array, vectors: bool) -> Decomposition:
    (w, codes), a = _values_and_codes(v), Stack(v)
    kind, real = DATA_TYPE[a.dtype.char], DATA_TYPE[w.dtype.char]

    def solve(lane: Resources, i: int) -> None:
        head = lane.cusolver, lane.cusolver_params, int(vectors), _LOWER, a.n
        operands = *head, kind, a.address(i), a.n, real, w[i].data.ptr, kind
        with routines.workspace(lane, *call(cusolverDn.xsyevd_buffer_size, *operands)) as work:
            call(cusolverDn.xsyevd, *operands, *work, codes[i:].data.ptr)

    each_matrix(resources, a, solve)
    v = v if vectors else v[:, :0, :0]
    return v, w, v.conj().swapaxes(-1, -2), codes


def _qr_iteration_svd(resources: Resources, a: Array, vectors: bool) -> Decomposition:
    (s, codes), job = _values_and_codes(a), ord("A" if vectors else "N")
    shape = a.shape if vectors else (len(a), 0, 0)
    u, vh = (empty(shape, a.dtype) for _ in range(2))

    def solve(lane: Resources, i: int) -> None:
        _large_svd(lane, "xgesvd", (job, job), a[i], u[i], s[i], vh[i], codes[i:])

    each_matrix(resources, Stack(a), solve)
    return u, s, vh, codes


def _polar_svd(resources: Resources, a: Array, vectors: bool) -> Decomposition:
    """Call Xgesvdp, which is far faster, but perturbs a nearly singular matrix and gives info 0.

    It does return the size of the perturbation, and here any at all counts as a failure.
    """
    (s, codes), jobs = _values_and_codes(a), (int(vectors), 1)
    u, v = (empty(a.shape, a.dtype) for _ in range(2))

    def solve(lane: Resources, i: int) -> None:
        if not a[i].any() or _large_svd(lane, "xgesvdp", jobs, a[i], u[i], s[i], v[i], codes[i:]):
            codes[i] = 1

    each_matrix(resources, Stack(a), solve)
    u, v = (x if vectors else empty((len(a), 0, 0), a.dtype) for x in (u, v))
    return u, s, v.conj().swapaxes(-1, -2), codes


def _large_svd(
    resources: Resources,
    name: str,
    jobs: tuple[int, int],
    a: Array,
    u: Array,
    s: Array,
    v: Array,
    code: Array,
) -> Any:
    n, kind = len(a), DATA_TYPE[a.dtype.char]
    operands = (
        *(resources.cusolver, resources.cusolver_params, *jobs, n, n, kind, a.data.ptr, n),
        *(DATA_TYPE[s.dtype.char], s.data.ptr, kind, u.data.ptr, n, kind, v.data.ptr, n, kind),
    )
    sizes = call(getattr(cusolverDn, f"{name}_buffer_size"), *operands)
    with routines.workspace(resources, *sizes) as work:
        return call(getattr(cusolverDn, name), *operands, *work, code.data.ptr)
