"""Whole routines on stacks of small matrices, each in one launch of a kernel of our own.

They read non-empty stacks in any layout, screen them, and write new C-ordered arrays, with NaN for
the failed matrices. Each returns a tuple, or None if the matrices are too large or too few. With
``kept``, a factorization also returns what a factor keeps for later.
"""

from typing import Any, get_args

import cupy
import numpy as np

from mgsolve.backends.cuda.auxiliary import casts
from mgsolve.backends.cuda.fused import choices
from mgsolve.backends.cuda.fused.teams import Kernel, kernel_for
from mgsolve.backends.cuda.runtime.launch import launch
from mgsolve.backends.cuda.runtime.resources import Resources
from mgsolve.backends.cuda.runtime.stack import Stack
from mgsolve.backends.protocol import Array, Triangle

Results = tuple[Array, ...] | None

_TRIANGLES = get_args(Triangle)
_MOST_RHS = 64  # A team takes its right-hand sides in turn, and the libraries side by side.
_MOST_AMOUNTS = 16
_POLAR_ORDER = 64  # Above it the polar iteration is quicker than an SVD.


def cholesky(resources: Resources, a: Array, *, dtype: np.dtype, kept: bool = False) -> Results:
    """Factor A = L Lᴴ, and return L, info, and if ``kept`` the 1-norm."""
    if not (kernel := kernel_for(resources, "cholesky", a, dtype)):
        return None
    results = [cupy.empty(a.shape, dtype), _each(a, np.int32), _each(a, float) if kept else None]
    return _run(resources, kernel, a, dtype, *results)


def jitter(
    resources: Resources,
    a: Array,
    lower: Array,
    info: Array,
    *,
    amounts: list[float],
    relative: bool,
) -> Results:
    """Mend the failures among ``cholesky``'s results in place, and return what each was given."""
    if len(amounts) > _MOST_AMOUNTS or not (kernel := kernel_for(resources, "jitter", a, a.dtype)):
        return None
    added, padded = _each(a, float), amounts + [0.0] * (_MOST_AMOUNTS - len(amounts))
    kernel(
        resources, info.size, Stack(a), Stack(lower), info, added, relative, len(amounts), *padded
    )
    return (added,)


def lu(resources: Resources, a: Array, *, dtype: np.dtype, kept: bool = False) -> Results:
    """Factor P A = L U, and return lu, pivots, info, and if ``kept`` the row order and 1-norm."""
    m, n = a.shape[-2:]
    if m != n or not (kernel := kernel_for(resources, "lu", a, dtype)):
        return None
    results = [cupy.empty(a.shape, dtype), _each(a, np.int32, n), _each(a, np.int32)]
    results += [_each(a, np.int32, n), _each(a, float)] if kept else [None, None]
    return _run(resources, kernel, a, dtype, *results)


def solve(resources: Resources, a: Array, b: Array, *, dtype: np.dtype) -> Results:
    """Solve A x = b by an LU that is not kept, and return x and info."""
    if not (kernel := _solver(resources, "solve", a, b, dtype)):
        return None
    x, info = cupy.empty(b.shape, dtype), _each(a, np.int32)
    kernel(resources, info.size, _stack(a, dtype), _stack(b, dtype), Stack(x), b.shape[-1], info)
    return x, info


def posv(resources: Resources, a: Array, b: Array, *, dtype: np.dtype, upper: bool) -> Results:
    """Solve A x = b by a Cholesky factor that is not kept, and return x and info."""
    if not (kernel := _solver(resources, "posv", a, b, dtype)):
        return None
    x, info, given = cupy.empty(b.shape, dtype), _each(a, np.int32), _stack(a, dtype)
    operands = given.T if upper else given, _stack(b, dtype), Stack(x)
    kernel(resources, info.size, *operands, b.shape[-1], info, upper)
    return x, info


def transposed_inverse(resources: Resources, a: Array, *, dtype: np.dtype) -> Results:
    """Return A⁻ᵀ, as a view of the C-ordered A⁻¹, and info."""
    if not (kernel := kernel_for(resources, "inverse", a, dtype)):
        return None
    x, info = _run(resources, kernel, a, dtype, cupy.empty(a.shape, dtype), _each(a, np.int32))
    return x.swapaxes(-1, -2), info


def det(resources: Resources, a: Array, *, dtype: np.dtype, logarithm: bool = False) -> Results:
    """Return the determinant, or its sign and the ``logarithm`` of its magnitude, and info."""
    if not (kernel := kernel_for(resources, "det", a, dtype)):
        return None
    logarithms = _each(a, dtype.char.lower()) if logarithm else None
    return _run(resources, kernel, a, dtype, _each(a, dtype), logarithms, _each(a, np.int32))


def substitute(
    resources: Resources,
    a: Array,
    b: Array,
    *,
    lower: Triangle = "skip",
    upper: Triangle = "skip",
    transposed: bool = False,
    conjugated: bool = False,
    order: Array = None,
    out: Array = None,
) -> Results:
    """Solve op(A) x = b, where the rows ``order`` of A are L U, and ``a`` holds L and U.

    ``out`` may be ``b`` itself. Nothing is screened.
    """
    if not (kernel := _solver(resources, "substitute", a, b, b.dtype)):
        return None
    if transposed:
        a, lower, upper = a.swapaxes(-1, -2), upper, lower
    x, factors = cupy.empty(b.shape, b.dtype) if out is None else out, _stack(a, b.dtype)
    how = _TRIANGLES.index(lower), _TRIANGLES.index(upper), conjugated
    rows = None if order is None else cupy.ascontiguousarray(order)
    kernel(
        resources, factors.count, factors, Stack(b), Stack(x), b.shape[-1], *how, rows, transposed
    )
    return (x,)


def determinant(
    resources: Resources, factors: Array, pivots: Array = None, *, sign: bool = False
) -> Results:
    """Return log |∏ diagonal|, or given an LU's ``pivots`` its determinant or just the ``sign``."""
    a = Stack(factors)
    if a.count < choices.fewest("determinant", a.m, a.n):
        return None
    if pivots is None:
        name, result, arguments = "logarithm", _each(factors, float), list[Any]()
    else:
        name, result = "product", _each(factors, a.dtype)
        arguments = [cupy.ascontiguousarray(pivots), sign]
    head = resources.device, f"fused/determinant.{name}", a.dtype
    launch(*head, a, a.count, a.n, *arguments, result, items=a.count)
    return (result,)


def qr(resources: Resources, a: Array, *, dtype: np.dtype, mode: str = "reduced") -> Results:
    """Factor A = Q R, and return the reduced Q and R, or for the ``mode`` "r" just R, and info."""
    m, n = a.shape[-2:]
    reduced = mode in ("reduced", "r") or (mode == "complete" and m <= n)
    if not (reduced and (kernel := kernel_for(resources, "qr", a, dtype, VECTORS=True))):
        return None
    q = None if mode == "r" else _each(a, dtype, m, min(m, n))
    r, info = _each(a, dtype, min(m, n), n), _each(a, np.int32)
    kernel(resources, info.size, _stack(a, dtype), q, Stack(r), info)
    return (r, info) if q is None else (q, r, info)


def geqrf(resources: Resources, a: Array, tau: Array) -> Results:
    """Overwrite ``a`` with R and the reflectors, and ``tau`` with their factors."""
    if not (kernel := kernel_for(resources, "qr", a, a.dtype, VECTORS=False)):
        return None
    stack = Stack(a)
    kernel(resources, stack.count, stack, tau, stack, None)
    return a, tau


def eigh(resources: Resources, a: Array, *, dtype: np.dtype, vectors: bool = True) -> Results:
    """Return the eigenvalues w, the eigenvectors V and info. Without ``vectors``, V is 0×0."""
    if not (kernel := kernel_for(resources, "eigh", a, dtype, VECTORS=vectors)):
        return None
    n = a.shape[-1]
    w, v = _each(a, dtype.char.lower(), n), _each(a, dtype, n * vectors, n * vectors)
    return _run(resources, kernel, a, dtype, w, v, _each(a, np.int32))


def svd(resources: Resources, a: Array, *, dtype: np.dtype, vectors: bool = True) -> Results:
    """Return the reduced U, S, Vᴴ and info. Without ``vectors``, U and Vᴴ are 0×0."""
    m, n = a.shape[-2:]
    if m < n:
        if not (
            transposed_view := svd(resources, a.swapaxes(-1, -2), dtype=dtype, vectors=vectors)
        ):
            return None
        v, s, uh, info = transposed_view
        return uh.swapaxes(-1, -2), s, v.swapaxes(-1, -2), info
    if not (kernel := kernel_for(resources, "svd", a, dtype, VECTORS=vectors)):
        return None
    u, vh = (_each(a, dtype, rows * vectors, n * vectors) for rows in (m, n))
    s = _each(a, dtype.char.lower(), n)
    return _run(resources, kernel, a, dtype, u, s, vh, _each(a, np.int32))


def hegv(resources: Resources, a: Array, b: Array, *, dtype: np.dtype, vectors: bool) -> Results:
    """Return what ``eigh`` does, for A V = B V diag(w) with a positive definite B."""
    if not (kernel := kernel_for(resources, "hegv", a, dtype, VECTORS=vectors)):
        return None
    n, info = a.shape[-1], _each(a, np.int32)
    w, v = _each(a, dtype.char.lower(), n), _each(a, dtype, n * vectors, n * vectors)
    kernel(resources, info.size, _stack(a, dtype), _stack(b, dtype), w, v, info)
    return w, v, info


def rank(
    resources: Resources, a: Array, *, dtype: np.dtype, bound: float, relative: bool
) -> Results:
    """Count the singular values above ``bound``, of matrices that are not wide, and give info."""
    if not (kernel := kernel_for(resources, "rank", a, dtype)):
        return None
    ranks, info = _each(a, np.int64), _each(a, np.int32)
    kernel(resources, info.size, _stack(a, dtype), ranks, info, float(bound), relative)
    return ranks, info


def polar(resources: Resources, a: Array, *, dtype: np.dtype, left: bool) -> Results:
    """Return U, the n×n P with A = U P or for a square on the ``left`` A = P U, and info."""
    m, n = a.shape[-2:]
    if n > _POLAR_ORDER or not (kernel := kernel_for(resources, "polar", a, dtype, LEFT_SIDE=left)):
        return None
    results = _each(a, dtype, m, n), _each(a, dtype, n, n), _each(a, np.int32)
    return _run(resources, kernel, a, dtype, *results)


def pinv_adjoint(resources: Resources, a: Array, *, dtype: np.dtype, rcond: float) -> Results:
    """Return (A⁺)ᴴ and info, for matrices that are not wide."""
    if not (
        choices.choose("svd", dtype, *a.shape[-2:])
        and (by_qr := kernel_for(resources, "pinv", a, dtype))
    ):
        return None
    x, info, doubts = cupy.empty(a.shape, dtype), _each(a, np.int32), _each(a, np.int8)
    arguments = info.size, _stack(a, dtype), x, info, doubts, float(rcond)
    by_qr(resources, *arguments)
    if doubts.any():
        by_svd = kernel_for(resources, "pinv_by_svd", a, dtype)
        assert by_svd
        by_svd(resources, *arguments)
    return x, info


def eig(resources: Resources, a: Array, *, dtype: np.dtype, vectors: bool = True) -> Results:
    """Return the complex eigenvalues, the ``vectors`` or 0×0 matrices, and info."""
    if not (kernel := kernel_for(resources, "eig", a, dtype, VECTORS=vectors)):
        return None
    n, kind = a.shape[-1], dtype.char.upper()
    results = _each(a, kind, n), _each(a, kind, n * vectors, n * vectors), _each(a, np.int32)
    return _run(resources, kernel, a, dtype, *results)


def expm(resources: Resources, a: Array, *, dtype: np.dtype) -> Results:
    """Return the exponential, and info."""
    if not (kernel := kernel_for(resources, "expm", a, dtype)):
        return None
    return _run(resources, kernel, a, dtype, cupy.empty(a.shape, dtype), _each(a, np.int32))


def principal(resources: Resources, a: Array, *, dtype: np.dtype, logarithm: bool) -> Results:
    """Return the principal square root, or the principal ``logarithm``, and info."""
    if not (kernel := kernel_for(resources, "principal", a, dtype, LOGARITHM=logarithm)):
        return None
    return _run(resources, kernel, a, dtype, cupy.empty(a.shape, dtype), _each(a, np.int32))


def _solver(resources: Resources, name: str, a: Array, b: Array, dtype: np.dtype) -> Kernel | None:
    n, k = b.shape[-2:]
    if a.shape[:-2] != b.shape[:-2] or k > max(n, _MOST_RHS):
        return None
    return kernel_for(resources, name, a, dtype, WIDTH=choices.width(n, k))


def _run(
    resources: Resources, kernel: Kernel, a: Array, dtype: np.dtype, *results: Array
) -> tuple[Array, ...]:
    stack = _stack(a, dtype)
    kernel(resources, stack.count, stack, *results)
    return tuple(x for x in results if x is not None)


def _stack(a: Array, dtype: np.dtype) -> Stack:
    return Stack(a if a.dtype == dtype else casts.cast(a, dtype))


def _each(a: Array, dtype: Any, *shape: int) -> Array:
    """Allocate an array of ``shape`` for each matrix."""
    return cupy.empty(a.shape[:-2] + shape, dtype)
