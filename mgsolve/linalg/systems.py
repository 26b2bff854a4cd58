"""Linear systems, inverses and determinants."""

import warnings
from typing import Any

import dask.array as da

from mgsolve import checks, operands, spellings, structured
from mgsolve.algorithms.factored import Shortcut
from mgsolve.factors.cholesky import Cholesky
from mgsolve.factors.lu import LU, SlogdetResult
from mgsolve.solvers.square import solve_definite, solve_general, solve_mixed, solve_triangle


def solve(
    a: Any,
    b: Any,
    *,
    assume_a: str | None = "gen",
    lower: bool = False,
    transposed: bool = False,
    sym_pos: bool | None = None,
    precision: str = "full",
    min_rcond: float | None = None,
    errors: str = "raise",
    **options: Any,
) -> da.Array:
    """Solve a x = b.

    Parameters
    ----------
    a : array of shape (..., n, n)
    b : array of shape (n,) or (..., n, k)
        Only a 1-D ``b`` is a vector. Write a stack of vectors as ``b[..., None]``.
    assume_a : str
        The kind of matrix, by any of SciPy's names. "pos" uses Cholesky instead of LU, and is about
        twice as fast. "pos", "sym" and "her" read one triangle. "diagonal", "tridiagonal", "lower
        triangular" and "upper triangular" read only those entries.
    lower : bool
        Read the lower triangle instead of the upper one.
    transposed : bool
        Solve aᵀ x = b.
    sym_pos : bool
        Dask's name for ``assume_a="pos"``.
    precision : {"full", "mixed"}
        "mixed" factors in low precision and refines to double, or falls back to double by itself.
    min_rcond : float, optional
        A matrix fails if the estimate of its reciprocal condition number is below this.
    errors : {"raise", "nan"}
        Whether a matrix that fails raises when its result is computed, or gives NaN.
    **options
        SciPy's ``check_finite``, ``overwrite_*`` and choices of driver, which change nothing.

    Returns
    -------
    x : lazy array of shape (..., n) or (..., n, k)

    Raises
    ------
    LinAlgError
        If a matrix is singular, holds NaN or inf, or under "pos" is not positive definite.

    Examples
    --------
    >>> mg.solve([[2, 0], [1, 4]], [2, 9]).compute()
    array([1., 2.])
    """
    spellings.accept("solve", options)
    kind = structured.structure("pos" if sym_pos else assume_a)
    lower, transposed = checks.flag("lower", lower), checks.flag("transposed", transposed)
    a, b = _system(a, b)
    checks.precision(precision)
    if kind.endswith("triangular") and min_rcond is None:
        return solve_triangle(a, b, "NT"[transposed], kind.startswith("lower"), False, errors)
    definite, upper = kind == "pos", lower == transposed
    a = a if definite else structured.written_out(a, kind, lower)
    a = operands.transposed(a) if transposed else a
    if min_rcond is not None:
        least = checks.not_negative("min_rcond", min_rcond)
        a = operands.cast(a, checks.factor_dtype(a, b))
        f = Cholesky(a, upper, errors=errors) if definite else LU(a, errors=errors)
        return f._requiring(least).solve(b)
    if precision == "mixed" and (x := solve_mixed(a, b, definite, upper, errors)) is not None:
        return x
    return solve_definite(a, b, upper, errors) if definite else solve_general(a, b, errors)


def solve_triangular(
    a: Any,
    b: Any,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    *,
    errors: str = "raise",
    **options: Any,
) -> da.Array:
    """Solve a x = b for a triangular ``a``. The other triangle is not read.

    Parameters
    ----------
    a : array of shape (..., n, n)
    b : array of shape (n,) or (..., n, k)
    trans : {0, 1, 2, "N", "T", "C"}
        Solve with a, with aᵀ or with aᴴ. Dask has ``lower`` in this place, so True gives a warning.
    lower : bool
        ``a`` is lower triangular instead of upper.
    unit_diagonal : bool
        Take the diagonal as ones, without reading it.
    errors : {"raise", "nan"}
        Whether a matrix that fails raises when its result is computed, or gives NaN.
    **options
        SciPy's ``check_finite``, ``overwrite_*`` and choices of driver, which change nothing.

    Returns
    -------
    x : lazy array of shape (..., n) or (..., n, k)

    Raises
    ------
    LinAlgError
        If a triangle has a zero on its diagonal, or holds NaN or inf.

    Examples
    --------
    >>> mg.solve_triangular([[2, 0], [1, 4]], [2, 9], lower=True).compute()
    array([1., 2.])
    """
    spellings.accept("solve_triangular", options)
    if trans is True:
        warnings.warn(
            "The third argument of mg.solve_triangular is trans, as in SciPy, and True solves with "
            'the transpose. Pass lower=True for what Dask means by it, or else trans="T".',
            stacklevel=2,
        )
    lower, unit = checks.flag("lower", lower), checks.flag("unit_diagonal", unit_diagonal)
    return solve_triangle(*_system(a, b), checks.trans(trans), lower, unit, errors)


def inv(
    a: Any,
    *,
    assume_a: str | None = None,
    lower: bool = False,
    min_rcond: float | None = None,
    errors: str = "raise",
    **options: Any,
) -> da.Array:
    """Invert matrices. To apply an inverse to something, ``solve`` is faster and more accurate.

    Parameters
    ----------
    a : array of shape (..., n, n)
    assume_a, lower, min_rcond
        As for ``solve``.
    errors : {"raise", "nan"}
        Whether a matrix that fails raises when its result is computed, or gives NaN.
    **options
        SciPy's ``check_finite``, ``overwrite_*`` and choices of driver, which change nothing.

    Returns
    -------
    inverse : lazy array of shape (..., n, n)

    Raises
    ------
    LinAlgError
        If a matrix is singular, holds NaN or inf, or under "pos" is not positive definite.

    Examples
    --------
    >>> mg.inv([[2, 1], [1, 1]]).compute()
    array([[ 1., -1.],
           [-1.,  2.]])
    """
    spellings.accept("inv", options)
    kind, lower = structured.structure(assume_a), checks.flag("lower", lower)
    least = None if min_rcond is None else checks.not_negative("min_rcond", min_rcond)
    a = operands.matrices(a, square=True)
    if kind == "pos":
        f: Cholesky | LU = Cholesky(a, not lower, errors=errors)
    else:
        shortcut = Shortcut("transposed_inverse", ("inv",)) if least is None else None
        f = LU._only_for(shortcut, structured.written_out(a, kind, lower), errors=errors)
    return (f if least is None else f._requiring(least)).inv()


def det(a: Any, *, errors: str = "raise", **options: Any) -> da.Array:
    """Compute determinants. Where they would overflow or underflow, use ``slogdet``.

    Parameters
    ----------
    a : array of shape (..., n, n)
    errors : {"raise", "nan"}
        Whether a matrix that fails raises when its result is computed, or gives NaN.
    **options
        SciPy's ``check_finite``, ``overwrite_*`` and choices of driver, which change nothing.

    Returns
    -------
    det : lazy array of shape (...)
        It is 0 for a singular matrix.

    Raises
    ------
    LinAlgError
        If a matrix holds NaN or inf.

    Examples
    --------
    >>> float(mg.det([[2, 1], [0, 4]]))
    8.0
    """
    spellings.accept("det", options)
    return _square_lu(Shortcut("det", ("det",)), a, errors)._det()


def slogdet(a: Any, *, errors: str = "raise") -> SlogdetResult:
    """Compute the sign of each determinant, and the logarithm of its magnitude.

    Parameters
    ----------
    a : array of shape (..., n, n)
    errors : {"raise", "nan"}
        Whether a matrix that fails raises when its result is computed, or gives NaN.

    Returns
    -------
    sign, logabsdet : lazy arrays of shape (...)
        They are 0 and -inf for a singular matrix.

    Raises
    ------
    LinAlgError
        If a matrix holds NaN or inf.

    Examples
    --------
    >>> sign, logabsdet = mg.slogdet([[0, 1], [1, 0]])
    >>> float(sign), float(logabsdet)
    (-1.0, 0.0)
    """
    shortcut = Shortcut("det", ("sign", "logabsdet"), {"logarithm": True})
    return _square_lu(shortcut, a, errors).slogdet()


def _system(a: Any, b: Any) -> tuple[da.Array, da.Array]:
    a = operands.matrices(a, square=True)
    return a, operands.right_hand_side(b, a.shape)


def _square_lu(shortcut: Shortcut, a: Any, errors: str) -> LU:
    return LU._only_for(shortcut, operands.matrices(a, square=True), errors=errors)
