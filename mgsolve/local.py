"""Eager routines for one device, without Dask: for your own tasks, and for work on one GPU.

They take NumPy or CuPy arrays of shape ``(..., m, n)``, compute where these live, and leave them
unchanged. Instead of raising on a numerical failure they return ``info`` last, an int32 array of
the batch's shape, and the failed matrices' results are NaN. On a GPU the results are ordered on
CuPy's current stream.
"""

from collections.abc import Callable
from typing import Any

from dask.base import is_dask_collection

from mgsolve import checks
from mgsolve.algorithms.functions import exponential
from mgsolve.backends.protocol import Array, on_gpu
from mgsolve.flow.containers import in_memory, members, unwrapped
from mgsolve.kernels import drivers
from mgsolve.kernels.fused import run_fused_or

__all__ = ["cholesky", "eig", "eigh", "expm", "lu", "qr", "solve", "svd"]


def cholesky(a: Any) -> tuple[Array, Array]:
    """``L, info`` with a = L Lᴴ. Only the lower triangle of ``a`` is read."""
    return _run("cholesky", drivers.cholesky, a=_matrices(a, square=True))


def lu(a: Any) -> tuple[Array, Array, Array]:
    """``lu, piv, info``, as from ``scipy.linalg.lu_factor``. A singular matrix keeps its LU."""
    return _run("lu", drivers.lu, a=_matrices(a, square=False))


def solve(a: Any, b: Any) -> tuple[Array, Array]:
    """``x, info`` with a x = b, broadcast as in NumPy. ``info`` has a's batch shape."""
    a, b = _matrices(a, square=True), _array("b", b)
    checks.right_hand_side(a.shape, b.shape)
    x, info = _run("solve", drivers.solve, a=a, b=b[:, None] if b.ndim == 1 else b)
    return x[..., 0] if b.ndim == 1 else x, info


def qr(a: Any) -> tuple[Array, Array, Array]:
    """``Q, R, info`` with a = Q R, reduced."""
    return _run("qr", drivers.qr, a=_matrices(a, square=False))


def eigh(a: Any) -> tuple[Array, Array, Array]:
    """``w, V, info`` with a = V diag(w) Vᴴ and w ascending. Only the lower triangle is read."""
    return _run("eigh", drivers.eigh, a=_matrices(a, square=True))


def eig(a: Any) -> tuple[Array, Array, Array]:
    """``w, V, info`` with a V = V diag(w). Both are complex, and V's columns have length 1."""
    return _run("eig", drivers.eig, a=_matrices(a, square=True))


def expm(a: Any) -> tuple[Array, Array]:
    """``X, info`` with X the exponential of ``a``. The code is 1 where it overflows."""
    return _run("expm", exponential.expm, a=_matrices(a, square=True))


def svd(a: Any) -> tuple[Array, Array, Array, Array]:
    """``U, S, Vh, info`` with a = U diag(S) Vh, reduced, and S descending."""
    return _run("svd", drivers.svd, a=_matrices(a, square=False))


def _array(name: str, value: Any) -> Array:
    if on_gpu(value):  # A call on a small stack takes only microseconds.
        return value
    if any(is_dask_collection(unwrapped(name, x)) for x in members(value)):
        raise TypeError(
            f"{name} is lazy, and mg.local takes arrays in memory; compute it first, or use the "
            "function of the same name in mgsolve itself."
        )
    return in_memory(name, value)


def _matrices(value: Any, square: bool) -> Array:
    a = _array("a", value)
    checks.matrices("a", a.shape, square)
    return a


def _run(routine: str, driver: Callable[..., Any], **operands: Array) -> Any:
    return run_fused_or(routine, driver, list(operands.values()), checks.working_dtype(**operands))
