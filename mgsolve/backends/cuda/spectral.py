"""cuSOLVER's eigenvalue and singular value solvers, on stacks of finite, well-scaled squares."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import cupy
import numpy as np

from mgsolve.backends.cuda import routines
from mgsolve.backends.cuda.bindings import DATA_TYPE, call, cublas, cusolverDn, typed
from mgsolve.backends.cuda.memory import KEPT_BYTES
from mgsolve.backends.cuda.stack import Stack
from mgsolve.backends.protocol import Array

if TYPE_CHECKING:
    from mgsolve.backends.cuda.context import Context

_LOWER = cublas.FillMode.LOWER
_JACOBI_ORDER = 32  # the largest that the batched Jacobi routines take
_POLAR_ORDER = 256  # from here on the polar SVD is worth trying
_PROBES = 4


def heevd(context: Context, a: Stack, w: Array, codes: Array, vectors: bool) -> None:
    kind, real = DATA_TYPE[a.dtype.char], DATA_TYPE[w.dtype.char]
    w, handle = w.reshape(a.count, a.n), context.cusolver

    def operands(i: int) -> tuple[Any, ...]:
        head = handle, context.cusolver_params, int(vectors), _LOWER, a.n
        return *head, kind, a.address(i), a.n, real, w[i].data.ptr, kind

    if a.n <= _JACOBI_ORDER:
        name = "heevj_batched" if a.dtype.kind == "c" else "syevj_batched"
        settings = context._solver_settings("syevj")

        def small(i: int) -> tuple[Any, ...]:
            return handle, int(vectors), _LOWER, a.n, a.address(i), a.n, w[i].data.ptr

        _jacobi(context, a, name, small, settings, codes)
    elif routines.is_batch(a):

        def sizes(count: int) -> tuple[int, int]:
            return call(cusolverDn.xsyev_batched_buffer_size, *operands(0), count)

        for i, count in _slices(a, lambda count: sizes(count)[0]):
            with routines.workspace(context, *sizes(count), clean=True) as work:
                call(cusolverDn.xsyev_batched, *operands(i), *work, codes[i:].data.ptr, count)
    else:
        needed = call(cusolverDn.xsyevd_buffer_size, *operands(0))
        for i, work in routines.each_with_workspace(context, a, *needed):
            call(cusolverDn.xsyevd, *operands(i), *work, codes[i:].data.ptr)


def gesvd(context: Context, a: Array, codes: Array, vectors: bool) -> tuple[Array, Array, Array]:
    """U, S and Vᴴ of ``a``, of shape (count, n, n). Without ``vectors`` U and Vᴴ mean nothing."""
    backend, (count, n, _) = context._backend, a.shape
    s = cupy.empty((count, n), np.finfo(a.dtype).dtype)
    order = n if vectors or n <= _JACOBI_ORDER else 0
    u, v = (backend.empty((count, order, order), a.dtype) for _ in range(2))
    if n <= _JACOBI_ORDER:

        def small(i: int) -> tuple[Any, ...]:
            at_a, at_s, at_u, at_v = (x[i].data.ptr for x in (a, s, u, v))
            return context.cusolver, int(vectors), n, n, at_a, n, at_s, at_u, n, at_v, n

        settings = context._solver_settings("gesvdj")
        _jacobi(context, Stack(a), "gesvdj_batched", small, settings, codes)
        return u, s, v.conj().swapaxes(-1, -2)
    for i in range(count):
        one = a[i], u[i], s[i], v[i], codes[i:]
        if not (vectors and n >= _POLAR_ORDER and _polar_svd(context, *one)):
            job = ord("A" if vectors else "N")
            _large_svd(context, "xgesvd", (job, job), *one)
    return u, s, v


def _polar_svd(context: Context, a: Array, u: Array, s: Array, vh: Array, code: Array) -> bool:
    """Try the fast SVD, and say whether its result is accurate. ``a`` is left as it is.

    It perturbs a nearly singular matrix and still gives info 0, but it reports the perturbation.
    A few random vectors then check the result itself, in O(n²).
    """
    backend, n = context._backend, len(a)
    if not a.any():
        return False
    v = backend.empty(a.shape, a.dtype)
    if _large_svd(context, "xgesvdp", (1, 1), backend.copy(a), u, s, v, code) or code[0]:
        return False
    backend.copy(v.conj().T, out=vh)
    x = cupy.asarray(np.random.default_rng(0).standard_normal((n, _PROBES)), a.dtype)
    y = backend.matmul(vh, x)
    errors = (
        (backend.matmul(a, x) - backend.matmul(u, s[:, None] * y)) / s[0],
        backend.matmul(v, y) - x,
        backend.matmul(u, backend.matmul(u, x), transa="C") - x,
    )
    # Each column's length estimates the Frobenius norm of an error matrix.
    lengths = np.linalg.norm(cupy.concatenate(errors, 1).get(), axis=0)
    return bool(lengths.max() <= 10 * n * np.finfo(a.dtype).eps)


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
