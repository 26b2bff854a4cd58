"""The Cholesky, QR and polar factorizations, as arrays."""

from typing import Any, NamedTuple

import dask.array as da

from mgsolve import checks, operands, spellings
from mgsolve.algorithms.factored import Shortcut
from mgsolve.factors.cholesky import Cholesky
from mgsolve.factors.pivoted import Pivoted
from mgsolve.factors.polar import Polar
from mgsolve.factors.qr import QR, RawQR, ReducedQR
from mgsolve.solvers.tables import TableFactors

_SCIPYS_MODES = {"economic": "reduced", "full": "complete"}


class PivotedResult(NamedTuple):
    L: Any
    piv: Any
    rank: Any


class QRResult(NamedTuple):
    Q: Any
    R: Any


class PolarResult(NamedTuple):
    u: Any
    p: Any


def cholesky(
    a: Any, lower: bool | None = None, *, upper: bool = False, errors: str = "raise", **options: Any
) -> da.Array:
    """Factor Hermitian positive definite matrices as L Lᴴ.

    Parameters
    ----------
    a : array of shape (..., n, n)
    lower : bool, optional
        SciPy's and Dask's spelling: False means ``upper=True``. Their default is the upper factor,
        but here it is the lower one, as in NumPy.
    upper : bool
        Read the upper triangle and give Lᴴ. Otherwise only the lower triangle is read.
    errors : {"raise", "nan"}
        Whether a matrix that fails raises when its result is computed, or gives NaN.
    **options
        SciPy's ``check_finite``, ``overwrite_*`` and choices of driver, which change nothing.

    Returns
    -------
    L : lazy array of shape (..., n, n)

    Raises
    ------
    LinAlgError
        If a matrix is not positive definite, or holds NaN or inf.

    Examples
    --------
    >>> mg.cholesky([[4, 2], [2, 10]]).compute()
    array([[2., 0.],
           [1., 3.]])
    """
    spellings.accept("cholesky", options)
    upper = checks.flag("upper", upper)
    if lower is not None:
        if checks.flag("lower", lower) and upper:
            raise ValueError("lower=True and upper=True contradict each other; pass only one.")
        upper = not lower
    L = Cholesky._only_for(Shortcut("cholesky", ("lower",)), a, upper, errors=errors).L
    return operands.transposed(L, conjugate=True) if upper else L


def cholesky_pivoted(
    a: Any, k: int, *, tol: float | None = None, errors: str = "raise"
) -> PivotedResult:
    """Approximate positive semidefinite matrices by L Lᴴ, where L has only ``k`` columns.

    Parameters
    ----------
    a : array of shape (..., n, n)
        Only its lower triangle is read.
    k : int
        The largest rank that is wanted.
    tol : float, optional
        Stop when no diagonal entry of a − L Lᴴ exceeds this. The default is n · eps times the
        largest diagonal entry of ``a``.
    errors : {"raise", "nan"}
        Whether a matrix that fails raises when its result is computed, or gives NaN.

    Returns
    -------
    L : lazy array of shape (..., n, k)
        Its rows are in the order of ``a``, and its columns past the rank are zero.
    piv : lazy array of shape (..., n)
        A permutation that starts with the rows that were chosen, in their order.
    rank : lazy array of shape (...)

    Raises
    ------
    LinAlgError
        If a matrix turns out not to be semidefinite, or holds NaN or inf.

    Examples
    --------
    >>> L, piv, rank = mg.cholesky_pivoted([[1, 2], [2, 4]], 1)
    >>> L.compute().ravel(), int(rank)
    (array([1., 2.]), 1)
    """
    return PivotedResult(*Pivoted(a, k, tol, errors).arrays())


def qr(a: Any, mode: str = "reduced", *, errors: str = "raise", **options: Any) -> Any:
    """Factor matrices as Q R, with orthonormal columns in Q and an upper triangular R.

    Parameters
    ----------
    a : array of shape (..., m, n)
        For the modes "reduced" and "r" it may be a table with an unknown number of rows.
    mode : {"reduced", "complete", "r", "raw"}
        As in NumPy. SciPy's "economic" means "reduced", and its "full" means "complete".
    errors : {"raise", "nan"}
        Whether a matrix that fails raises when its result is computed, or gives NaN.
    **options
        SciPy's ``check_finite``, ``overwrite_*`` and choices of driver, which change nothing.

    Returns
    -------
    Q, R : lazy arrays of shapes (..., m, k) and (..., k, n)
        k is min(m, n), or m for "complete". The mode "r" gives R alone, and "raw" gives NumPy's
        ``(h, tau)``.

    Raises
    ------
    LinAlgError
        If a matrix holds NaN or inf.
    NotImplementedError
        For SciPy's ``pivoting=True``.

    Examples
    --------
    >>> mg.qr([[3], [4]]).R.compute()
    array([[-5.]])
    """
    spellings.accept("qr", options)
    checks.option("mode", mode, ("reduced", "complete", "r", "raw", *_SCIPYS_MODES))
    mode = _SCIPYS_MODES.get(mode, mode)
    a = operands.matrices(a, square=False, table=mode in ("reduced", "r"))
    if operands.is_table(a):
        table = TableFactors(a, svd=False, vectors=mode != "r", errors=errors)
        return table.square() if mode == "r" else QRResult(table.long(), table.square())
    labels = {"raw": ("reflectors", "tau"), "r": ("r",)}.get(mode, ("q", "r"))
    shortcut = None if mode == "reduced" else Shortcut("qr", labels, {"mode": mode})
    if mode == "raw":
        return RawQR._only_for(shortcut, a, errors=errors).arrays()
    f = (QR if mode == "complete" else ReducedQR)._only_for(shortcut, a, errors=errors)
    if mode == "r":
        return f.R
    return QRResult(f.Q(mode), f.R if mode == "reduced" else f._complete_r())


def polar(a: Any, side: str = "right", *, errors: str = "raise") -> PolarResult:
    """Factor matrices as u p, where u is the nearest matrix with orthonormal columns or rows.

    Parameters
    ----------
    a : array of shape (..., m, n)
    side : {"right", "left"}
        "left" gives a = p u instead.
    errors : {"raise", "nan"}
        Whether a matrix that fails raises when its result is computed, or gives NaN.

    Returns
    -------
    u : lazy array of shape (..., m, n)
    p : lazy array of shape (..., n, n), or (..., m, m) for "left"
        It is Hermitian and positive semidefinite.

    Raises
    ------
    LinAlgError
        If a matrix holds NaN or inf, or the iteration does not converge.

    Examples
    --------
    >>> u, p = mg.polar([[0, -2], [3, 0]])
    >>> p.compute().diagonal().round(12)
    array([3., 2.])
    """
    checks.option("side", side, ("right", "left"))
    f = Polar(a, side, errors)
    return PolarResult(f.unitary(), f.hermitian())
