"""The LU factors of general matrices."""

from functools import partial
from typing import Any, NamedTuple, Self

import dask.array as da
import numpy as np

from mgsolve import checks, methods, operands
from mgsolve.algorithms import dispatch, inverse, lu, restored
from mgsolve.algorithms.factored import Solver
from mgsolve.factors.solvable import Refinement, Solvable
from mgsolve.plan.planner import plan
from mgsolve.stores.base import Part


class SlogdetResult(NamedTuple):
    sign: Any
    logabsdet: Any


class LU(Solvable):
    """The factors of P a = L U with partial pivoting, which are made once and used many times.

    They are lazy. Call ``persist`` to keep them on the workers, or each result factors again.

    Parameters
    ----------
    a : array of shape (..., m, n)
    precision : {"full", "mixed"}
        "mixed" makes a cheap, inexact factor of a square, whose solves are refined to double
        precision. That factor has no ``lu``, ``piv`` or ``slogdet``.
    errors : {"raise", "nan"}
        Whether a matrix that fails raises when its result is computed, or gives NaN.

    Attributes
    ----------
    lu, piv : lazy arrays of shapes (..., m, n) and (..., min(m, n))
        They are as ``scipy.linalg.lu_factor`` gives them.
    info : lazy array of shape (...)
        Each matrix's code is 0 for success, and positive if it is singular.

    Raises
    ------
    LinAlgError
        If a matrix holds NaN or inf. A singular matrix is factored, and fails only in ``solve`` and
        ``inv``.

    Examples
    --------
    >>> factor = mg.LU([[0, 2], [4, 0]]).persist()
    >>> factor.solve([2, 8]).compute()
    array([2., 1.])
    """

    _singular_is_sound = True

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
        """The inverse of a. To apply it to something, ``solve`` is faster and more accurate."""
        self._require_square()
        if edges := self._inverse_edges:
            reader = partial(inverse.transposed_of_lu, edges=edges)
            return operands.transposed(self._read_columns("inv", reader, self._layout.columns))
        return self._invert(partial(dispatch.solve_lu, trans="T"), "T")

    @classmethod
    def from_factor(cls, lu: Any, piv: Any, *, errors: str = "raise") -> Self:
        """The factor that has these ``lu`` and ``piv``, as ``scipy.linalg.lu_factor`` gives them.

        ``lu`` is (..., m, n), and ``piv`` is (..., min(m, n)) and counts from 0. A zero on the
        diagonal of U gives that matrix its code. Pivots out of range raise when they are computed.
        """
        a, pivots = operands.matrices(lu, square=False, name="lu"), operands.lazy("piv", piv)
        if pivots.dtype.kind not in "iu" or pivots.shape != (*a.shape[:-2], min(a.shape[-2:])):
            raise ValueError(
                f"piv has shape {pivots.shape} and dtype {pivots.dtype}, but lu has shape "
                f"{a.shape}; pass min(m, n) integers for each matrix."
            )
        method = methods.restored(methods.lu("full"), restored.given_lu)
        layout = plan(method.variants, a.chunks, checks.working_dtype(lu=a))
        parts = [Part.matrix(a, layout), Part(pivots)]
        return cls._of_arrays(method, layout, parts, errors, _knows_norm=False)

    def _arrays(self) -> dict[str, da.Array]:
        notes, reader = self._notes(), partial(restored.at_common_scale, reader=lu.packed)
        return {
            "lu": self._read_matrix("packed", reader, allow_singular=True),
            "piv": self.piv,
            **notes,
        }

    @classmethod
    def _restored(cls, arrays: dict[str, da.Array], description: dict[str, Any]) -> Self:
        method, a = methods.restored(methods.lu("full"), restored.lu_record), arrays["lu"]
        layout = plan(method.variants, a.chunks, a.dtype)
        parts = [
            Part.matrix(a, layout),
            *(Part(arrays[x]) for x in ("piv", "info", "scale", "anorm")),
        ]
        return cls._of_arrays(
            method, layout, parts, description["errors"], _knows_norm=description["anorm_known"]
        )

    def _solvers(self) -> tuple[Solver, Solver | None]:
        self._require_square()
        return dispatch.solve_lu, partial(dispatch.solve_lu, trans="C")

    def _det(self) -> da.Array:
        self._require_square()
        return self._read("det", dispatch.det, (), self._layout.dtype, allow_singular=True)

    def _require_square(self) -> None:
        checks.matrices("a", self._layout.shape, square=True)
