"""Whole routines on stacks of small matrices, each in one launch of a kernel of our own.

They read non-empty stacks in any layout, screen them, and write new C-ordered arrays, with NaN for
the failed matrices. Each returns a tuple, or None if the libraries should have this stack; only
``eigh`` passes some on to cuSOLVER itself. With ``kept``, a factorization also returns what a
factor keeps for later.
"""

from typing import Any, get_args

import cupy
import numpy as np

from mgsolve.backends.cuda.auxiliary import casts
from mgsolve.backends.cuda.fused import choices
from mgsolve.backends.cuda.fused.teams import Kernel, kernel_for
from mgsolve.backends.cuda.libraries import batched_eigh
from mgsolve.backends.cuda.runtime.launch import launch
from mgsolve.backends.cuda.runtime.resources import Resources
from mgsolve.backends.cuda.runtime.stack import Stack
from mgsolve.backends.protocol import Array, Triangle

Results = tuple[Array, ...] | None

_TRIANGLES = get_args(Triangle)
_MOST_RHS = 64  # A team takes its right-hand sides in turn, and the libraries side by side.


def cholesky(resources: Resources, a: Array, *, dtype: np.dtype, kept: bool = False) -> Results:
    """Factor A = L Lᴴ, and return L, info, and if ``kept`` the 1-norm."""
    if not (kernel := kernel_for(resources, "cholesky", a, dtype)):
        return None
    results = [cupy.empty(a.shape, dtype), _each(a, np.int32), _each(a, float) if kept else None]
    return _run(resources, kernel, a, dtype, *results)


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


def qr(resources: Resources, a: Array, *, dtype: np.dtype) -> Results:
    """Factor A = Q R, and return the reduced Q and R, and info."""
    if not (kernel := kernel_for(resources, "qr", a, dtype, VECTORS=True)):
        return None
    m, n = a.shape[-2:]
    q, r, info = _each(a, dtype, m, min(m, n)), _each(a, dtype, min(m, n), n), _each(a, np.int32)
    kernel(resources, info.size, _stack(a, dtype), q, Stack(r), info)
    return q, r, info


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
        return batched_eigh.solve(resources, a, dtype, vectors)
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


def _solver(resources: Resources, name: str, a: Array, b: Array, dtype: np.dtype) -> Kernel | None:
    n, k = b.shape[-2:]
    if a.shape[:-2] != b.shape[:-2] or k > max(n, _MOST_RHS):
        return None
    return kernel_for(resources, name, a, dtype, WIDTH=choices.width(n, k))


def _run(
    resources: Resources, kernel: Kernel, a: Array, dtype: np.dtype, *results: Array
) -> Results:
    stack = _stack(a, dtype)
    kernel(resources, stack.count, stack, *results)
    return tuple(x for x in results if x is not None)


def _stack(a: Array, dtype: np.dtype) -> Stack:
    return Stack(a if a.dtype == dtype else casts.cast(a, dtype))


def _each(a: Array, dtype: Any, *shape: int) -> Array:
    """Allocate an array of ``shape`` for each matrix."""
    return cupy.empty(a.shape[:-2] + shape, dtype)
