"""The singular value decomposition: whole, its values alone, or its leading part."""

from typing import Any, NamedTuple

import dask.array as da

from mgsolve import checks, operands, spellings
from mgsolve.algorithms.factored import Shortcut
from mgsolve.factors.svd import SVD, ReducedSVD, SingularValues
from mgsolve.factors.truncated import Truncated
from mgsolve.solvers.tables import TableFactors


class SVDResult(NamedTuple):
    U: Any
    S: Any
    Vh: Any


class TruncatedSVDResult(NamedTuple):
    U: Any
    S: Any
    Vh: Any
    residuals: Any


def svd(
    a: Any,
    full_matrices: bool = True,
    compute_uv: bool = True,
    hermitian: bool = False,
    *,
    errors: str = "raise",
    **options: Any,
) -> Any:
    """Factor matrices as U diag(S) Vh.

    Parameters
    ----------
    a : array of shape (..., m, n)
        With ``full_matrices=False`` it may be a table with an unknown number of rows.
    full_matrices : bool
        Make U and Vh square. Pass False for a long matrix, or one of them is huge.
    compute_uv : bool
        False gives only S.
    hermitian : bool
        ``a`` is Hermitian, and only its lower triangle is read.
    errors : {"raise", "nan"}
        Whether a matrix that fails raises when its result is computed, or gives NaN.
    **options
        SciPy's ``check_finite``, ``overwrite_*`` and choices of driver, which change nothing.

    Returns
    -------
    U : lazy array of shape (..., m, m), or (..., m, min(m, n))
    S : lazy array of shape (..., min(m, n))
        The singular values are in descending order.
    Vh : lazy array of shape (..., n, n), or (..., min(m, n), n)

    Raises
    ------
    LinAlgError
        If a matrix holds NaN or inf, or the iteration does not converge.

    Examples
    --------
    >>> U, S, Vh = mg.svd([[3, 0], [0, 4], [0, 0]], full_matrices=False)
    >>> U.shape, S.compute()
    ((3, 2), array([4., 3.]))
    """
    spellings.accept("svd", options)
    full, vectors = (
        checks.flag("full_matrices", full_matrices),
        checks.flag("compute_uv", compute_uv),
    )
    hermitian = checks.flag("hermitian", hermitian)
    a = operands.matrices(a, square=hermitian, table=not hermitian)
    if operands.is_table(a):
        if full and vectors:
            raise ValueError(
                "a has an unknown number of rows, so a square U has no known shape; pass "
                "full_matrices=False, or call a.compute_chunk_sizes() first."
            )
        table = TableFactors(a, svd=True, vectors=vectors, errors=errors)
        return (
            SVDResult(table.long(), table.values(), table.square()) if vectors else table.values()
        )
    if not vectors:
        return SingularValues(a, full, hermitian=hermitian, errors=errors).S
    shortcut = (
        Shortcut("full_svd", ("u", "singular_values", "vh")) if full and not hermitian else None
    )
    f = (SVD if full else ReducedSVD)._only_for(
        shortcut, a, full, hermitian=hermitian, errors=errors
    )
    return SVDResult(f.U, f.S, f.Vh)


def svdvals(x: Any, /, *, errors: str = "raise", **options: Any) -> da.Array:
    """Find only the singular values, which costs less than ``svd``.

    Parameters
    ----------
    x : array of shape (..., m, n)
        It may be a table with an unknown number of rows.
    errors : {"raise", "nan"}
        Whether a matrix that fails raises when its result is computed, or gives NaN.
    **options
        SciPy's ``check_finite``, ``overwrite_*`` and choices of driver, which change nothing.

    Returns
    -------
    S : lazy array of shape (..., min(m, n))
        They are in descending order.

    Raises
    ------
    LinAlgError
        If a matrix holds NaN or inf, or the iteration does not converge.

    Examples
    --------
    >>> mg.svdvals([[3, 0], [0, 4]]).compute()
    array([4., 3.])
    """
    spellings.accept("svdvals", options)
    return svd(x, False, compute_uv=False, errors=errors)


def svd_truncated(
    a: Any, k: int, *, tol: float | None = None, seed: int | None = 0, errors: str = "raise"
) -> TruncatedSVDResult:
    """Find the ``k`` largest singular values and their vectors, by multiplying with ``a``.

    Parameters
    ----------
    a : array of shape (..., m, n)
    k : int
    tol : float, optional
        The largest residual that is accepted. By default each triplet is brought within √eps of its
        own singular value, or down to the rounding errors of the largest.
    seed : int or None
        It picks the random start. None takes a new one.
    errors : {"raise", "nan"}
        Whether a matrix that fails raises when its result is computed, or gives NaN.

    Returns
    -------
    U, S, Vh : lazy arrays of shapes (..., m, k), (..., k) and (..., k, n)
    residuals : lazy array of shape (..., k)
        Each is the larger of ‖a v − s u‖ and ‖aᴴ u − s v‖, divided by the largest s.

    Raises
    ------
    LinAlgError
        If a matrix holds NaN or inf, or its residuals do not reach the tolerance.

    Examples
    --------
    >>> mg.svd_truncated(np.diag([1, 2, 3, 4]), 2).S.compute().round(8)
    array([4., 3.])
    """
    return TruncatedSVDResult(*Truncated(a, k, tol, seed, errors).arrays())
