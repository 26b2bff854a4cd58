"""The LU factors of general matrices."""

from functools import partial
from typing import Any, NamedTuple

import dask.array as da
import numpy as np

from mgsolve import checks, methods, operands
from mgsolve.algorithms import dispatch, inverse, lu
from mgsolve.factors.solvable import Refinement, Solvable


class SlogdetResult(NamedTuple):
    sign: Any
    logabsdet: Any


class LU(Solvable):
    """P a = L U with partial pivoting, for ``a`` of shape (..., m, n).

    A singular matrix has a positive ``info`` but is still factored: only ``solve`` and ``inv`` fail
    for it. ``errors`` is "raise" or "nan". With ``precision="mixed"`` the factor of a square is a
    cheap, inexact one whose solves are refined to double precision; it has no ``lu``, ``piv`` or
    ``slogdet``.
    """

    def __init__(self, a: Any, *, precision: str = "full", errors: str = "raise") -> None:
        self._start_in(precision, operands.matrices(a, square=False), methods.lu, errors)

    @property
    def lu(self) -> da.Array:
        """U, with L below its diagonal, as ``scipy.linalg.lu_factor`` gives them."""
        self._require_full("lu")
        return self._read_matrix("packed", lu.packed, allow_singular=True)

    @property
    def piv(self) -> da.Array:
        """Row i was swapped with row ``piv[i]``, counting from 0."""
        self._require_full("piv")
        core = ((min(self._layout.m, self._layout.n),),)
        return self._read("pivots", lu.pivots, core, np.int32, allow_singular=True)

    def solve(self, b: Any, trans: str = "N") -> da.Array:
        """a⁻¹ b, or a⁻ᵀ b for ``trans="T"``, or a⁻ᴴ b for ``"C"``."""
        self._require_square()
        trans = checks.trans(trans)
        return self._solve_by(partial(dispatch.solve_lu, trans=trans), b, trans)

    def refine(self, b: Any, trans: str = "N") -> Refinement:
        """For a mixed factor, ``solve`` as ``(x, steps, backward_error, fell_back)``."""
        return self._refine(b, checks.trans(trans))

    def slogdet(self) -> SlogdetResult:
        """The determinant's sign and the logarithm of its magnitude: (0, -inf) if singular."""
        self._require_square()
        self._require_full("slogdet")
        return SlogdetResult(
            self._read("sign", dispatch.sign, (), self._layout.dtype, allow_singular=True),
            self._read("logabsdet", dispatch.logabsdet, (), self._real_dtype, allow_singular=True),
        )

    def inv(self) -> da.Array:
        """a⁻¹"""
        self._require_square()
        if edges := self._inverse_edges:
            reader = partial(inverse.transposed_of_lu, edges=edges)
            return operands.transposed(self._read_columns("inv", reader, self._layout.columns))
        return self._invert(partial(dispatch.solve_lu, trans="T"), "T")

    def rcond(self) -> da.Array:
        """An estimate of 1 / (‖a‖₁ ‖a⁻¹‖₁) in O(n²), never below the true value; 0 if singular."""
        self._require_square()
        return self._estimate(
            dispatch.solve_lu, partial(dispatch.solve_lu, trans="C"), allow_singular=True
        )

    def _det(self) -> da.Array:
        self._require_square()
        return self._read("det", dispatch.det, (), self._layout.dtype, allow_singular=True)

    def _require_square(self) -> None:
        checks.matrices("a", self._layout.shape, square=True)
