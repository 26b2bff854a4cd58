"""NumPy's and SciPy's functions, as thin layers over the factors.

All take Dask, NumPy or CuPy arrays or nested lists of shape ``(..., m, n)``, and return lazy Dask
arrays. With ``errors="raise"``, computing a failed matrix's result raises LinAlgError; with
``errors="nan"`` that result is NaN.
"""

from typing import Any, NamedTuple

import dask.array as da

from mgsolve import checks, operands
from mgsolve.algorithms.factored import Shortcut
from mgsolve.factors.cholesky import Cholesky
from mgsolve.factors.eigh import Eigenvalues, Eigh
from mgsolve.factors.lu import LU, SlogdetResult
from mgsolve.factors.pivoted import Pivoted
from mgsolve.factors.polar import Polar
from mgsolve.factors.qr import QR, RawQR, ReducedQR
from mgsolve.factors.svd import SVD, ReducedSVD, SingularValues
from mgsolve.factors.truncated import Truncated
from mgsolve.solvers.square import solve_definite, solve_general, solve_mixed, solve_triangle


class PivotedResult(NamedTuple):
    L: Any
    piv: Any
    rank: Any


class QRResult(NamedTuple):
    Q: Any
    R: Any


class EighResult(NamedTuple):
    eigenvalues: Any
    eigenvectors: Any


class SVDResult(NamedTuple):
    U: Any
    S: Any
    Vh: Any


class PolarResult(NamedTuple):
    u: Any
    p: Any


class TruncatedSVDResult(NamedTuple):
    U: Any
    S: Any
    Vh: Any
    residuals: Any


def cholesky(a: Any, *, upper: bool = False, errors: str = "raise") -> da.Array:
    """L with a = L Lᴴ, from the lower triangle; with ``upper``, Lᴴ from the upper one."""
    L = Cholesky._only_for(Shortcut("cholesky", ("lower",)), a, upper, errors=errors).L
    return operands.transposed(L, conjugate=True) if upper else L


def cholesky_pivoted(
    a: Any, k: int, *, tol: float | None = None, errors: str = "raise"
) -> PivotedResult:
    """``(L, piv, rank)`` with L Lᴴ ≈ a, from the lower triangle of a semidefinite ``a``."""
    return PivotedResult(*Pivoted(a, k, tol, errors).arrays())


def solve(
    a: Any,
    b: Any,
    *,
    assume_a: str = "gen",
    lower: bool = False,
    precision: str = "full",
    min_rcond: float | None = None,
    errors: str = "raise",
) -> da.Array:
    """x with a x = b, for ``b`` of shape (n,) or (..., n, k).

    ``assume_a="pos"`` uses Cholesky instead of LU. As in SciPy it then reads only the upper
    triangle, or with ``lower`` only the lower one. ``precision="mixed"`` factors in single
    precision and refines to double, or falls back to double by itself.
    """
    checks.option("assume_a", assume_a, ("gen", "pos"))
    upper = not checks.flag("lower", lower)
    a, b = _system(a, b)
    checks.precision(precision)
    definite = assume_a == "pos"
    if min_rcond is not None:
        least, a = (
            checks.not_negative("min_rcond", min_rcond),
            operands.cast(a, checks.factor_dtype(a, b)),
        )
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
) -> da.Array:
    """x with op(a) x = b, reading one triangle. ``trans`` is 0 or "N", 1 or "T", or 2 or "C"."""
    lower, unit = checks.flag("lower", lower), checks.flag("unit_diagonal", unit_diagonal)
    return solve_triangle(*_system(a, b), checks.trans(trans), lower, unit, errors)


def inv(a: Any, *, min_rcond: float | None = None, errors: str = "raise") -> da.Array:
    """The inverse. To apply it to something, ``solve`` is faster and more accurate."""
    if min_rcond is not None:
        least = checks.not_negative("min_rcond", min_rcond)
        return LU(operands.matrices(a, square=True), errors=errors)._requiring(least).inv()
    return _square_lu(Shortcut("transposed_inverse", ("inv",)), a, errors).inv()


def det(a: Any, *, errors: str = "raise") -> da.Array:
    """The determinant, 0 if singular. Where it would overflow or underflow, use ``slogdet``."""
    return _square_lu(Shortcut("det", ("det",)), a, errors)._det()


def slogdet(a: Any, *, errors: str = "raise") -> SlogdetResult:
    """``(sign, logabsdet)`` of the determinant, (0, -inf) if singular."""
    shortcut = Shortcut("det", ("sign", "logabsdet"), {"logarithm": True})
    return _square_lu(shortcut, a, errors).slogdet()


def qr(a: Any, mode: str = "reduced", *, errors: str = "raise") -> Any:
    """``(Q, R)`` for the modes "reduced" and "complete", R for "r", and ``(h, tau)`` for "raw"."""
    checks.option("mode", mode, ("reduced", "complete", "r", "raw"))
    labels = {"raw": ("reflectors", "tau"), "r": ("r",)}.get(mode, ("q", "r"))
    shortcut = None if mode == "reduced" else Shortcut("qr", labels, {"mode": mode})
    if mode == "raw":
        return RawQR._only_for(shortcut, a, errors=errors).arrays()
    f = (QR if mode == "complete" else ReducedQR)._only_for(shortcut, a, errors=errors)
    if mode == "r":
        return f.R
    return QRResult(f.Q(mode), f.R if mode == "reduced" else f._complete_r())


def eigh(
    a: Any, UPLO: str = "L", *, b: Any = None, subset_by_index: Any = None, errors: str = "raise"
) -> EighResult:
    """``(eigenvalues, eigenvectors)`` of Hermitian matrices. ``Eigh`` explains the arguments."""
    f = Eigh(a, UPLO, b=b, subset_by_index=subset_by_index, errors=errors)
    return EighResult(f.eigenvalues, f.eigenvectors)


def eigvalsh(
    a: Any, UPLO: str = "L", *, b: Any = None, subset_by_index: Any = None, errors: str = "raise"
) -> da.Array:
    """The eigenvalues of ``eigh`` alone, which costs less."""
    return Eigenvalues(a, UPLO, b=b, subset_by_index=subset_by_index, errors=errors).eigenvalues


def svd(
    a: Any,
    full_matrices: bool = True,
    compute_uv: bool = True,
    hermitian: bool = False,
    *,
    errors: str = "raise",
) -> Any:
    """``(U, S, Vh)``, or without ``compute_uv`` only S.

    For a long matrix pass ``full_matrices=False``, or one of U and Vh is a huge square.
    """
    if not checks.flag("compute_uv", compute_uv):
        return SingularValues(a, full_matrices, hermitian=hermitian, errors=errors).S
    full, hermitian = (
        checks.flag("full_matrices", full_matrices),
        checks.flag("hermitian", hermitian),
    )
    shortcut = (
        Shortcut("full_svd", ("u", "singular_values", "vh")) if full and not hermitian else None
    )
    f = (SVD if full else ReducedSVD)._only_for(
        shortcut, a, full, hermitian=hermitian, errors=errors
    )
    return SVDResult(f.U, f.S, f.Vh)


def svdvals(x: Any, /, *, errors: str = "raise") -> da.Array:
    """The singular values, in descending order."""
    return SingularValues(x, errors=errors).S


def svd_truncated(
    a: Any, k: int, *, tol: float | None = None, seed: int | None = 0, errors: str = "raise"
) -> TruncatedSVDResult:
    """``(U, S, Vh, residuals)`` for the ``k`` largest singular values.

    A triplet's residual is the larger of ‖a v − s u‖ and ‖aᴴ u − s v‖, over the largest s. It is a
    failure if one exceeds ``tol``. By default each is brought within √eps of its own s instead, or
    down to the rounding errors of the largest. ``seed`` picks the random start.
    """
    return TruncatedSVDResult(*Truncated(a, k, tol, seed, errors).arrays())


def polar(a: Any, side: str = "right", *, errors: str = "raise") -> PolarResult:
    """``(u, p)`` with a = u p, or for ``side="left"`` a = p u.

    u has orthonormal columns or rows, and p is Hermitian and positive semidefinite.
    """
    checks.option("side", side, ("right", "left"))
    f = Polar(a, side, errors)
    return PolarResult(f.unitary(), f.hermitian())


def _system(a: Any, b: Any) -> tuple[da.Array, da.Array]:
    a = operands.matrices(a, square=True)
    return a, operands.right_hand_side(b, a.shape)


def _square_lu(shortcut: Shortcut, a: Any, errors: str) -> LU:
    return LU._only_for(shortcut, operands.matrices(a, square=True), errors=errors)
