"""The Cholesky factor of Hermitian positive definite matrices."""

from functools import partial
from typing import Any

import dask.array as da

from mgsolve import checks, methods, operands
from mgsolve.algorithms import cholesky, dispatch, inverse, safe_range
from mgsolve.factors.solvable import Refinement, Solvable


class Cholesky(Solvable):
    """a = L Lᴴ, for ``a`` of shape (..., n, n).

    Only the lower triangle of ``a`` is read, or with ``upper`` only the upper one; ``L`` is lower
    either way. ``errors`` is "raise" or "nan". With ``precision="mixed"`` the factor is a cheap,
    inexact one whose solves are refined to double precision; it has no ``L`` and no ``logdet``.
    """

    def __init__(
        self, a: Any, upper: bool = False, *, precision: str = "full", errors: str = "raise"
    ) -> None:
        a = operands.matrices(a, square=True)
        if checks.flag("upper", upper):
            a = operands.transposed(a, conjugate=True)
        self._start_in(precision, a, methods.cholesky, errors)

    @property
    def L(self) -> da.Array:
        """The lower triangular factor, with zeros above the diagonal."""
        self._require_full("L")
        return self._read_matrix("lower", cholesky.lower)

    def solve(self, b: Any) -> da.Array:
        """a⁻¹ b, for ``b`` of shape (n,) or (..., n, k)."""
        return self._solve_by(dispatch.solve_cholesky, b)

    def refine(self, b: Any) -> Refinement:
        """For a mixed factor, ``solve`` as ``(x, steps, backward_error, fell_back)``."""
        return self._refine(b, "N")

    def solve_lower(self, b: Any, trans: str = "N") -> da.Array:
        """L⁻¹ b, or L⁻ᵀ b for ``trans="T"``, or L⁻ᴴ b for ``"C"``."""
        self._require_full("a solve with L")
        solver = partial(dispatch.solve_triangular, trans=checks.trans(trans))
        return self._solve(partial(safe_range.solve, solver=solver, power=1 / 2), b)

    def logdet(self) -> da.Array:
        """log det a"""
        self._require_full("logdet")
        return self._read("logdet", dispatch.logdet, (), self._real_dtype)

    def inv(self) -> da.Array:
        """a⁻¹"""
        if edges := self._inverse_edges:
            reader = partial(inverse.of_cholesky, edges=edges)
            return self._read_columns("inv", reader, self._layout.columns)
        return self._invert(dispatch.solve_cholesky, "C")

    def rcond(self) -> da.Array:
        """An estimate of 1 / (‖a‖₁ ‖a⁻¹‖₁) in O(n²), never below the true value."""
        return self._estimate(dispatch.solve_cholesky, None, allow_singular=False)
