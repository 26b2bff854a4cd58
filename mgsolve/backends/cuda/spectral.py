"""cuSOLVER's eigenvalue and singular value solvers, on stacks of finite, well-scaled squares."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import cupy
import numpy as np

from mgsolve.backends.cuda import routines
from mgsolve.backends.cuda.bindings import DATA_TYPE, call, cublas, cusolverDn, typed
from mgsolve.backends.cuda.memory import KEPT_BYTES
from mgsolve.backends.cuda.safeguard import Decomposition, dithered, first_sound
from mgsolve.backends.cuda.stack import Stack
from mgsolve.backends.protocol import Array

if TYPE_CHECKING:
    from mgsolve.backends.cuda.context import Context

_LOWER = cublas.FillMode.LOWER
_JACOBI_ORDER = 32  # the largest that the batched Jacobi routines take
_POLAR_ORDER = 256  # from here on the polar SVD is worth trying


def heevd(context: Context, a: Array, vectors: bool) -> Decomposition:
    """V, w, anything, and codes, from the lower triangles of ``a``, of shape (count, n, n)."""
    backend = context._backend
    if a.shape[-1] <= _JACOBI_ORDER:
        return _small_heevd(context, a, vectors)
    full = a + backend.copy(a, part="strict").conj().swapaxes(-1, -2)
    attempts = (
        lambda x: _large_heevd(context, backend.copy(x), vectors),
        lambda x: _large_heevd(context, dithered(backend, x), vectors),
    )
    return first_sound(backend, full, attempts)


def gesvd(context: Context, a: Array, vectors: bool) -> Decomposition:
    """U, S, Vᴴ and codes of ``a``, of shape (count, n, n)."""
    backend, n = context._backend, a.shape[-1]
    if n <= _JACOBI_ORDER:
        return _small_svd(context, a, vectors)
    attempts = [
        lambda x: _qr_iteration_svd(context, backend.copy(x), vectors),
        lambda x: _qr_iteration_svd(context, dithered(backend, x), vectors),
    ]
    if vectors and n >= _POLAR_ORDER:
        attempts.insert(0, lambda x: _polar_svd(context, backend.copy(x)))
    return first_sound(backend, a, attempts)


def _values_and_codes(a: Array) -> tuple[Array, Array]:
    return cupy.empty(a.shape[:-1], np.finfo(a.dtype).dtype), cupy.zeros(len(a), np.int32)


def _small_heevd(context: Context, a: Array, vectors: bool) -> Decomposition:
    (w, codes), n = _values_and_codes(a), a.shape[-1]

    def operands(i: int) -> tuple[Any, ...]:
        return context.cusolver, int(vectors), _LOWER, n, a[i].data.ptr, n, w[i].data.ptr

    name = "heevj_batched" if a.dtype.kind == "c" else "syevj_batched"
    _jacobi(context, Stack(a), name, operands, context._solver_settings("syevj"), codes)
    return a, w, None, codes


def _large_heevd(context: Context, v: Array, vectors: bool) -> Decomposition:
    (w, codes), a = _values_and_codes(v), Stack(v)
    kind, real = DATA_TYPE[a.dtype.char], DATA_TYPE[w.dtype.char]

    def operands(i: int) -> tuple[Any, ...]:
        head = context.cusolver, context.cusolver_params, int(vectors), _LOWER, a.n
        return *head, kind, a.address(i), a.n, real, w[i].data.ptr, kind

    def sizes(count: int) -> tuple[int, int]:
        return call(cusolverDn.xsyev_batched_buffer_size, *operands(0), count)

    if routines.is_batch(a):
        for i, count in _slices(a, lambda count: sizes(count)[0]):
            with routines.workspace(context, *sizes(count), clean=True) as work:
                call(cusolverDn.xsyev_batched, *operands(i), *work, codes[i:].data.ptr, count)
    else:
        needed = call(cusolverDn.xsyevd_buffer_size, *operands(0))
        for i, work in routines.each_with_workspace(context, a, *needed):
            call(cusolverDn.xsyevd, *operands(i), *work, codes[i:].data.ptr)
    v = v if vectors else v[:, :0, :0]
    if (w[:, 1:] < w[:, :-1]).any():  # XsyevBatched can leave a cluster out of order.
        order = w.argsort(-1)
        w = cupy.take_along_axis(w, order, -1)
        v = cupy.take_along_axis(v, order[:, None], -1) if vectors else v
    return v, w, v.conj().swapaxes(-1, -2), codes


def _small_svd(context: Context, a: Array, vectors: bool) -> Decomposition:
    (s, codes), n = _values_and_codes(a), a.shape[-1]
    u, v = (context._backend.empty(a.shape, a.dtype) for _ in range(2))

    def operands(i: int) -> tuple[Any, ...]:
        at_a, at_s, at_u, at_v = (x[i].data.ptr for x in (a, s, u, v))
        return context.cusolver, int(vectors), n, n, at_a, n, at_s, at_u, n, at_v, n

    _jacobi(
        context, Stack(a), "gesvdj_batched", operands, context._solver_settings("gesvdj"), codes
    )
    return u, s, v.conj().swapaxes(-1, -2), codes


def _qr_iteration_svd(context: Context, a: Array, vectors: bool) -> Decomposition:
    (s, codes), job = _values_and_codes(a), ord("A" if vectors else "N")
    shape = a.shape if vectors else (len(a), 0, 0)
    u, vh = (context._backend.empty(shape, a.dtype) for _ in range(2))
    for i in range(len(a)):
        _large_svd(context, "xgesvd", (job, job), a[i], u[i], s[i], vh[i], codes[i:])
    return u, s, vh, codes


def _polar_svd(context: Context, a: Array) -> Decomposition:
    """Several times as fast, but it perturbs a nearly singular matrix and still gives info 0.

    It does return the size of the perturbation, and here any at all counts as a failure.
    """
    s, codes = _values_and_codes(a)
    u, v = (context._backend.empty(a.shape, a.dtype) for _ in range(2))
    for i in range(len(a)):
        one = a[i], u[i], s[i], v[i], codes[i:]
        if not a[i].any() or _large_svd(context, "xgesvdp", (1, 1), *one):
            codes[i] = 1
    return u, s, v.conj().swapaxes(-1, -2), codes


def _large_svd(
    context: Context,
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
        *(context.cusolver, context.cusolver_params, *jobs, n, n, kind, a.data.ptr, n),
        *(DATA_TYPE[s.dtype.char], s.data.ptr, kind, u.data.ptr, n, kind, v.data.ptr, n, kind),
    )
    sizes = call(getattr(cusolverDn, f"{name}_buffer_size"), *operands)
    with routines.workspace(context, *sizes) as work:
        return call(getattr(cusolverDn, name), *operands, *work, code.data.ptr)


def _jacobi(
    context: Context,
    a: Stack,
    name: str,
    operands: Callable[[int], tuple[Any, ...]],
    settings: int,
    codes: Array,
) -> None:
    def elements(count: int) -> int:
        return call(
            typed(cusolverDn, f"{name}_buffer_size", a.dtype), *operands(0), settings, count
        )

    for i, count in _slices(a, lambda count: elements(count) * a.dtype.itemsize):
        size = elements(count)
        work = context._scratch.address("workspace", size * a.dtype.itemsize)
        tail = work, size, codes[i:].data.ptr, settings, count
        call(typed(cusolverDn, name, a.dtype), *operands(i), *tail)


def _slices(a: Stack, workspace: Callable[[int], int]) -> Iterator[tuple[int, int]]:
    """Cut a batch so that its workspace stays bounded and no 32-bit count overflows.

    The workspace is asked for with a growing batch, because the query itself can overflow.
    """
    most, length = min(a.count, routines.MAX_BATCH, (1 << 26) // a.n**2), 1
    while length < most and workspace(min(4 * length, most)) <= 2 * KEPT_BYTES:
        length = min(4 * length, most)
    for start in range(0, a.count, length):
        yield start, min(length, a.count - start)
