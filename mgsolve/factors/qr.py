"""The QR factors of general matrices."""

from functools import partial
from operator import attrgetter
from typing import Any, Self

import dask.array as da
import numpy as np

from mgsolve import checks, methods, operands
from mgsolve.algorithms import restored, safe_range
from mgsolve.algorithms.qr import operations as qr
from mgsolve.factors.base import Factor
from mgsolve.flow.retile import sizes
from mgsolve.plan.planner import plan
from mgsolve.stores.base import Part, Sweep


class QR(Factor):
    """The factors of a = Q R by Householder reflections, which are made once and used many times.

    They are lazy. Call ``persist`` to keep them on the workers, or each result factors again.

    Parameters
    ----------
    a : array of shape (..., m, n)
    errors : {"raise", "nan"}
        Whether a matrix that fails raises when its result is computed, or gives NaN.

    Attributes
    ----------
    R : lazy array of shape (..., min(m, n), n)
        Q is formed only if you call the method ``Q``.
    info : lazy array of shape (...)
        Each matrix's code is 0 or NOT_FINITE, because every finite matrix has these factors.

    Raises
    ------
    LinAlgError
        If a matrix holds NaN or inf. ``solve`` also fails if R has a zero on its diagonal.

    Examples
    --------
    >>> factor = mg.QR([[1, 0], [1, 1], [1, 2]]).persist()
    >>> factor.solve([1, 3, 5]).compute().round(12)
    array([1., 2.])
    """

    _method = methods.householder_qr()

    def __init__(self, a: Any, *, errors: str = "raise") -> None:
        self._start(self._method, [operands.matrices(a, square=False)], errors)

    @property
    def R(self) -> da.Array:
        """Upper triangular, with min(m, n) rows."""
        return self._triangle((0, min(self._layout.m, self._layout.n)))

    def Q(self, mode: str = "reduced") -> da.Array:
        """Q with min(m, n) columns, or for "complete" with m."""
        checks.option("mode", mode, ("reduced", "complete"))
        layout = self._layout
        columns = layout.cut(layout.m if mode == "complete" else min(layout.m, layout.n))
        return self._read_columns("q", partial(qr.read_q, columns=columns), columns)

    def apply_q(self, c: Any, side: str = "left", trans: str = "N") -> da.Array:
        """op(Q) c, or for ``side="right"`` c op(Q), without forming the complete m×m Q."""
        checks.option("side", side, ("left", "right"))
        letter, m = checks.trans(trans), self._layout.m
        c = operands.lazy("c", c)
        flip = side == "right" and c.ndim > 1
        if not c.ndim or c.shape[-1 if flip or c.ndim == 1 else -2] != m:
            wanted = f"(..., k, {m})" if side == "right" else f"(..., {m}, k)"
            raise ValueError(f"c has shape {c.shape}, but Q is {m} × {m}; pass ({m},) or {wanted}.")
        # c op(Q) = (op(Q)ᵀ cᵀ)ᵀ, and a Q that is conjugated acts on the conjugate of c.
        transpose = (letter != "N") != (side == "right")
        conjugate = (letter == "C") != transpose and self._layout.dtype.kind == "c"
        c = operands.transposed(c) if flip else c
        solver = partial(qr.apply, trans="C" if transpose else "N")
        solver = partial(safe_range.with_rhs_in_range, solver=solver)
        x = self._solve(solver, operands.cast(c, c.dtype, conjugate))
        x = operands.cast(x, x.dtype, conjugate)
        return operands.transposed(x) if flip else x

    def solve(self, b: Any) -> da.Array:
        """The x that minimizes ‖b − a x‖, for an ``a`` of full rank with m ≥ n."""
        m, n = self._layout.m, self._layout.n
        if m < n:
            raise np.linalg.LinAlgError(
                f"a is {m} × {n}, so it has many solutions and its QR singles out none; use "
                "mg.lstsq for the one of least norm."
            )
        solver = partial(safe_range.with_rhs_in_range, solver=qr.solve)
        return self._sweep(Sweep(solver, self._layout.rows, (0, n), qr.solve_codes), b)

    def _arrays(self) -> dict[str, da.Array]:
        layout, reader = self._layout, partial(restored.at_common_scale, reader=qr.reflectors)
        return {
            "qr": self._read_matrix("reflectors", reader),
            "tau": self._read("tau", qr.taus, ((min(layout.m, layout.n),),), layout.dtype),
            "scale": self._note("scale", restored.scale),
            "anorm": self._note("anorm", attrgetter("anorm")),
        }

    @classmethod
    def _restored(cls, arrays: dict[str, da.Array], description: dict[str, Any]) -> Self:
        method, a = methods.restored(cls._method, qr.record), arrays["qr"]
        layout = plan(method.variants, a.chunks, a.dtype)
        parts = [
            Part.matrix(a, layout),
            *(Part(arrays[x]) for x in ("tau", "info", "scale", "anorm")),
        ]
        return cls._of_arrays(method, layout, parts, description["errors"])

    def _complete_r(self) -> da.Array:
        return self._triangle(self._layout.rows)

    def _triangle(self, rows: tuple[int, ...]) -> da.Array:
        core = sizes(rows), sizes(self._layout.columns)
        return self._read("r", partial(qr.read_r, edges=rows), core, self._layout.dtype)


class ReducedQR(QR):
    """A QR that is faster where only the reduced Q and R are wanted."""

    _method = methods.householder_qr(reduced=True)


class RawQR(QR):
    """A QR that is never made by TSQR, so that it has LAPACK's reflectors."""

    _method = methods.householder_qr(raw=True)

    def arrays(self) -> tuple[da.Array, da.Array]:
        layout = self._layout
        tau = self._read("tau", qr.taus, ((min(layout.m, layout.n),),), layout.dtype)
        return operands.transposed(self._read_matrix("reflectors", qr.reflectors)), tau
