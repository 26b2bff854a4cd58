"""The Cholesky factor of Hermitian positive definite matrices."""

import math
from dataclasses import replace
from functools import partial
from typing import Any, Self

import dask.array as da
import numpy as np

from mgsolve import checks, methods, operands
from mgsolve.algorithms import cholesky, dispatch, inverse, restored, safe_range, updates
from mgsolve.algorithms.factored import Solver
from mgsolve.factors.solvable import Refinement, Solvable
from mgsolve.flow.record import Value
from mgsolve.flow.retile import even_edges
from mgsolve.flow.tiles import Structure
from mgsolve.kernels.tiles import constant
from mgsolve.plan import limits
from mgsolve.plan.planner import plan
from mgsolve.stores.base import Part


class Cholesky(Solvable):
    """The factor of a = L Lᴴ, which is made once and used many times.

    It is lazy. Call ``persist`` to keep it on the workers, or each result factors again.

    Parameters
    ----------
    a : array of shape (..., n, n)
        Hermitian positive definite matrices. Only their lower triangle is read.
    upper : bool
        Read only the upper triangle instead. ``L`` is lower either way.
    jitter : "auto" or a sequence of float, optional
        A matrix that fails is tried again with these amounts added to its diagonal, in turn. "auto"
        starts from its mean diagonal times n · eps, and goes up in tenfold steps to √eps.
    precision : {"full", "mixed"}
        "mixed" makes a cheap, inexact factor whose solves are refined to double precision. That
        factor has no ``L`` and no ``logdet``.
    errors : {"raise", "nan"}
        Whether a matrix that fails raises when its result is computed, or gives NaN.

    Attributes
    ----------
    L : lazy array of shape (..., n, n)
    jitter, info : lazy arrays of shape (...)
        They hold what was added to each matrix's diagonal, and its code, which is 0 for success.

    Raises
    ------
    LinAlgError
        If a matrix is not positive definite, or holds NaN or inf.

    Examples
    --------
    >>> factor = mg.Cholesky([[4, 2], [2, 10]]).persist()
    >>> factor.solve([6, 12]).compute()
    array([1., 1.])
    """

    _singular_is_sound = False
    _upper = False

    def __init__(
        self,
        a: Any,
        upper: bool = False,
        *,
        jitter: Any = None,
        precision: str = "full",
        errors: str = "raise",
    ) -> None:
        a, self._upper = operands.matrices(a, square=True), checks.flag("upper", upper)
        if upper:
            a = operands.transposed(a, conjugate=True)
        if jitter is None:
            self._start_in(precision, a, methods.cholesky, errors)
        else:
            checks.precision(precision)
            if precision == "mixed":
                raise ValueError('jitter= needs precision="full"; leave one of the two out.')
            self._start(methods.jittered_cholesky(_amounts(jitter)), [a], errors)

    @classmethod
    def from_factor(cls, L: Any, upper: bool = False, *, errors: str = "raise") -> Self:
        """The factor of L Lᴴ, for a lower triangle ``L`` of shape (..., n, n).

        Only that triangle is read. With ``upper`` the argument is Lᴴ instead, as SciPy gives it. A
        zero on the diagonal gives that matrix its code.
        """
        a = operands.matrices(L, square=True, name="L")
        a = operands.transposed(a, conjugate=True) if checks.flag("upper", upper) else a
        method = methods.restored(methods.cholesky("full"), restored.given_cholesky)
        layout = plan(method.variants, a.chunks, checks.working_dtype(L=a))
        part = Part(a, (layout.rows, layout.columns), Structure.LOWER)
        return cls._of_arrays(method, layout, [part], errors, _knows_norm=False)

    @property
    def jitter(self) -> da.Array:
        """What was added to each matrix's diagonal. It is 0 for a matrix that has failed."""
        return self._note("jitter", _jitter)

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
        """The logarithm of each determinant, of shape (...)."""
        self._require_full("logdet")
        return self._read("logdet", dispatch.logdet, (), self._real_dtype)

    def inv(self) -> da.Array:
        """The inverse of a. To apply it to something, ``solve`` is faster and more accurate."""
        if edges := self._inverse_edges:
            reader = partial(inverse.of_cholesky, edges=edges)
            return self._read_columns("inv", reader, self._layout.columns)
        return self._invert(dispatch.solve_cholesky, "C")

    def extend(self, cross: Any, corner: Any) -> Self:
        """The factor of [[a, cross], [crossᴴ, corner]], in O(n²k).

        ``cross`` is (..., n, k) and ``corner`` (..., k, k), of which the same triangle is read as
        of ``a``. For one more row, they may be a vector and a number. This factor stays as it is,
        and the new one shares its tiles. A matrix fails if it is no longer positive definite.
        """
        self._require_full("a larger factor")
        cross, corner = self._columns("cross", cross), operands.lazy("corner", corner)
        (n, k), layout = cross.shape[-2:], self._layout
        corner = corner.reshape(1, 1) if corner.ndim < 2 and corner.size == 1 else corner
        if corner.shape[-2:] != (k, k):
            raise ValueError(
                f"corner has shape {corner.shape}, but cross has {k} columns; pass (..., {k}, {k})."
            )
        if not k:
            return self
        corner = operands.transposed(corner, conjugate=True) if self._upper else corner
        edges = even_edges(n + k, layout.tile or n + k)
        cuts = 0, *(x - n for x in edges if x > n)
        parts = [
            Part(cross, (layout.rows, cuts)),
            Part(self._broadcast("corner", corner), (cuts, cuts), Structure.HERMITIAN),
        ]
        return self._changed(partial(updates.extend, edges=edges), parts, edges)

    def update(self, v: Any, downdate: bool = False) -> Self:
        """The factor of a + v vᴴ, or with ``downdate`` of a − v vᴴ, in O(n²k).

        ``v`` is (n,) or (..., n, k). This factor stays as it is. A matrix fails if the downdate
        leaves it no longer positive definite.
        """
        self._require_full("an updated factor")
        v, sign, rows = (
            self._columns("v", v),
            1 - 2 * checks.flag("downdate", downdate),
            self._layout.rows,
        )
        return self._changed(
            partial(updates.update, sign=sign), [Part(v, (rows, (0, v.shape[-1])))], rows
        )

    def _columns(self, name: str, value: Any) -> da.Array:
        array, n = operands.lazy(name, value), self._layout.n
        columns = array[:, None] if array.ndim == 1 else array
        if columns.ndim < 2 or columns.shape[-2] != n or math.isnan(columns.shape[-1]):
            raise ValueError(
                f"{name} has shape {array.shape}, but the factor has {n} rows; pass ({n},) or "
                f"(..., {n}, k)."
            )
        return self._broadcast(name, columns)

    def _broadcast(self, name: str, x: da.Array) -> da.Array:
        batch = self.shape[:-2]
        if x.dtype.kind == "c" and self.dtype.kind != "c":
            raise TypeError(
                f"{name} is complex, but the factor is real; factor the matrix as complex."
            )
        fits = x.ndim <= len(self.shape) and all(
            p in (1, q) for p, q in zip(x.shape[-3::-1], batch[::-1], strict=False)
        )
        if not fits or math.isnan(sum(batch)):
            raise ValueError(
                f"{name} has the batch shape {x.shape[:-2]}, which does not broadcast to the "
                f"factor's, {batch}. Make each axis equal or 1, and of known size."
            )
        return da.broadcast_to(x, (*batch, *x.shape[-2:]))

    def _changed(self, algorithm: Any, parts: list[Part], edges: tuple[int, ...]) -> Self:
        variant = methods.restored(methods.cholesky("full"), algorithm).variants[
            bool(self._layout.tile)
        ]
        layout = replace(self._layout, variant=variant, rows=edges, n=edges[-1])
        limits.admit(layout, layout.blocks, layout.task_bytes)
        gpu = self._gpu or any(operands.holds_cupy(x.array) for x in parts)
        return self._with(self._new_store(parts, layout, self._store), _knows_norm=False, _gpu=gpu)

    def _solvers(self) -> tuple[Solver, Solver | None]:
        return dispatch.solve_cholesky, None

    def _arrays(self) -> dict[str, da.Array]:
        notes, reader = self._notes(), partial(restored.at_common_scale, reader=cholesky.lower)
        return {"L": self._read_matrix("lower", reader), "jitter": self.jitter, **notes}

    def _description(self) -> dict[str, Any]:
        return super()._description() | {"upper": self._upper}

    @classmethod
    def _restored(cls, arrays: dict[str, da.Array], description: dict[str, Any]) -> Self:
        method, a = (
            methods.restored(methods.cholesky("full"), restored.cholesky_record),
            arrays["L"],
        )
        layout = plan(method.variants, a.chunks, a.dtype)
        parts = [Part(a, (layout.rows, layout.columns), Structure.LOWER)]
        parts += [Part(arrays[x]) for x in ("info", "scale", "anorm", "jitter")]
        attributes = {"_knows_norm": description["anorm_known"], "_upper": description["upper"]}
        return cls._of_arrays(method, layout, parts, description["errors"], **attributes)


def _jitter(F: Any) -> Value:
    added = getattr(F, "jitter", None)
    return constant(F.info, 0, (), float) if added is None else added


def _amounts(jitter: Any) -> tuple[float, ...] | None:
    if isinstance(jitter, str) and jitter == "auto":
        return None
    given = np.atleast_1d(jitter)
    if (
        given.ndim > 1
        or given.dtype.kind not in "iuf"
        or not (np.isfinite(given) & (given >= 0)).all()
    ):
        raise ValueError(
            f'jitter={jitter!r} is not an option; use "auto", or the amounts to try, each 0 or '
            "more."
        )
    return tuple(given.astype(float).tolist())
