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
    """Factor Hermitian positive definite matrices as L Lᴴ, at once.

    Parameters
    ----------
    a : NumPy or CuPy array of shape (..., n, n)
        Only the lower triangle is read.

    Returns
    -------
    L : array of shape (..., n, n)
    info : int32 array of a's batch shape
        It is positive if a matrix is not positive definite, and NOT_FINITE for NaN or inf.

    Examples
    --------
    >>> L, info = mg.local.cholesky([[[4.0]], [[-1.0]]])
    >>> L.ravel(), info.tolist()
    (array([ 2., nan]), [0, 1])
    """
    return _run("cholesky", drivers.cholesky, a=_matrices(a, square=True))


def lu(a: Any) -> tuple[Array, Array, Array]:
    """Factor matrices as P a = L U, at once.

    Parameters
    ----------
    a : NumPy or CuPy array of shape (..., m, n)

    Returns
    -------
    lu, piv : arrays of shapes (..., m, n) and (..., min(m, n))
        They are as ``scipy.linalg.lu_factor`` gives them.
    info : int32 array of a's batch shape
        It is positive for a singular matrix, which keeps its LU, and NOT_FINITE for NaN or inf.

    Examples
    --------
    >>> lu, piv, info = mg.local.lu([[0, 2], [4, 0]])
    >>> lu.diagonal(), piv.tolist()
    (array([4., 2.]), [1, 1])
    """
    return _run("lu", drivers.lu, a=_matrices(a, square=False))


def solve(a: Any, b: Any) -> tuple[Array, Array]:
    """Solve a x = b, at once.

    Parameters
    ----------
    a : NumPy or CuPy array of shape (..., n, n)
    b : array of shape (n,) or (..., n, k)
        Only a 1-D ``b`` is a vector. The batch axes broadcast as in NumPy.

    Returns
    -------
    x : array of shape (..., n) or (..., n, k)
    info : int32 array of a's batch shape
        It is positive for a singular matrix, and NOT_FINITE for NaN or inf.

    Examples
    --------
    >>> x, info = mg.local.solve([[2, 0], [1, 4]], [2, 9])
    >>> x
    array([1., 2.])
    """
    a, b = _matrices(a, square=True), _array("b", b)
    checks.right_hand_side(a.shape, b.shape)
    x, info = _run("solve", drivers.solve, a=a, b=b[:, None] if b.ndim == 1 else b)
    return x[..., 0] if b.ndim == 1 else x, info


def qr(a: Any) -> tuple[Array, Array, Array]:
    """Factor matrices as Q R, at once.

    Parameters
    ----------
    a : NumPy or CuPy array of shape (..., m, n)

    Returns
    -------
    Q, R : arrays of shapes (..., m, k) and (..., k, n), where k is min(m, n)
    info : int32 array of a's batch shape
        It is NOT_FINITE for NaN or inf.

    Examples
    --------
    >>> Q, R, info = mg.local.qr([[3], [4]])
    >>> R
    array([[-5.]])
    """
    return _run("qr", drivers.qr, a=_matrices(a, square=False))


def eigh(a: Any) -> tuple[Array, Array, Array]:
    """Find the eigenvalues and eigenvectors of Hermitian matrices, at once.

    Parameters
    ----------
    a : NumPy or CuPy array of shape (..., n, n)
        Only the lower triangle is read.

    Returns
    -------
    w, V : arrays of shapes (..., n) and (..., n, n)
        The eigenvalues ascend, and the eigenvectors are columns.
    info : int32 array of a's batch shape
        It is positive if the iteration does not converge, and NOT_FINITE for NaN or inf.

    Examples
    --------
    >>> w, V, info = mg.local.eigh([[2, 1], [1, 2]])
    >>> w.round(12)
    array([1., 3.])
    """
    return _run("eigh", drivers.eigh, a=_matrices(a, square=True))


def eig(a: Any) -> tuple[Array, Array, Array]:
    """Find the eigenvalues and eigenvectors of general matrices, at once.

    Parameters
    ----------
    a : NumPy or CuPy array of shape (..., n, n)

    Returns
    -------
    w, V : complex arrays of shapes (..., n) and (..., n, n)
        The eigenvectors are columns of length 1.
    info : int32 array of a's batch shape
        It is positive if the iteration does not converge, and NOT_FINITE for NaN or inf.

    Examples
    --------
    >>> w, V, info = mg.local.eig([[1, 5], [0, 2]])
    >>> np.sort(w)
    array([1.+0.j, 2.+0.j])
    """
    return _run("eig", drivers.eig, a=_matrices(a, square=True))


def expm(a: Any) -> tuple[Array, Array]:
    """Compute matrix exponentials, at once.

    Parameters
    ----------
    a : NumPy or CuPy array of shape (..., n, n)

    Returns
    -------
    X : array of shape (..., n, n)
    info : int32 array of a's batch shape
        It is 1 where the exponential overflows, and NOT_FINITE for NaN or inf.

    Examples
    --------
    >>> X, info = mg.local.expm([[0, 2], [0, 0]])
    >>> X
    array([[1., 2.],
           [0., 1.]])
    """
    return _run("expm", exponential.expm, a=_matrices(a, square=True))


def svd(a: Any) -> tuple[Array, Array, Array, Array]:
    """Factor matrices as U diag(S) Vh, at once.

    Parameters
    ----------
    a : NumPy or CuPy array of shape (..., m, n)

    Returns
    -------
    U, S, Vh : arrays of shapes (..., m, k), (..., k) and (..., k, n), where k is min(m, n)
        The singular values descend.
    info : int32 array of a's batch shape
        It is positive if the iteration does not converge, and NOT_FINITE for NaN or inf.

    Examples
    --------
    >>> U, S, Vh, info = mg.local.svd([[3, 0], [0, 4]])
    >>> S
    array([4., 3.])
    """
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
