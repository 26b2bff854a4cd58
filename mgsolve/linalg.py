"""NumPy's and SciPy's functions, as thin layers over the factors.

All take Dask, NumPy or CuPy arrays or nested lists of shape ``(..., n, n)``, and return lazy Dask
arrays. With ``errors="raise"``, computing a failed matrix's result raises LinAlgError; with
``errors="nan"`` that result is NaN.
"""

from typing import Any

import dask.array as da

from mgsolve import checks, operands
from mgsolve.factors.cholesky import Cholesky
from mgsolve.factors.lu import LU, SlogdetResult, solve_general
from mgsolve.factors.triangular import solve_triangle


def cholesky(a: Any, *, upper: bool = False, errors: str = "raise") -> da.Array:
    """L with a = L Lᴴ, from the lower triangle; with ``upper``, Lᴴ from the upper one."""
    L = Cholesky(a, upper, errors=errors).L
    return operands.transposed(L, conjugate=True) if upper else L


def solve(
    a: Any, b: Any, *, assume_a: str = "gen", lower: bool = False, errors: str = "raise"
) -> da.Array:
    """x with a x = b, for ``b`` of shape (n,) or (..., n, k).

    ``assume_a="pos"`` uses Cholesky instead of LU. As in SciPy it then reads only the upper
    triangle, or with ``lower`` only the lower one.
    """
    checks.option("assume_a", assume_a, ("gen", "pos"))
    upper = not checks.flag("lower", lower)
    a, b = _system(a, b)
    if assume_a == "pos":
        return Cholesky(a.astype(checks.factor_dtype(a, b)), upper, errors=errors).solve(b)
    return operands.as_columns(b, lambda b: solve_general(a, b, errors))


def solve_triangular(
    a: Any,
    b: Any,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    *,
    errors: str = "raise",
) -> da.Array:
    """x with op(a) x = b, reading one triangle. ``trans`` is 0 or "N", 1 or "T", or 2 or "C"."""
    lower, unit = checks.flag("lower", lower), checks.flag("unit_diagonal", unit_diagonal)
    return solve_triangle(*_system(a, b), checks.trans(trans), lower, unit, errors)


def inv(a: Any, *, errors: str = "raise") -> da.Array:
    """The inverse. To apply it to something, ``solve`` is faster and more accurate."""
    return _square_lu(a, errors).inv()


def det(a: Any, *, errors: str = "raise") -> da.Array:
    """The determinant, 0 if singular. Where it would overflow or underflow, use ``slogdet``."""
    return _square_lu(a, errors)._det()


def slogdet(a: Any, *, errors: str = "raise") -> SlogdetResult:
    """``(sign, logabsdet)`` of the determinant, (0, -inf) if singular."""
    return _square_lu(a, errors).slogdet()


def _system(a: Any, b: Any) -> tuple[da.Array, da.Array]:
    a = operands.matrices(a, square=True)
    return a, operands.right_hand_side(b, a.shape)


def _square_lu(a: Any, errors: str) -> LU:
    return LU(operands.matrices(a, square=True), errors=errors)
