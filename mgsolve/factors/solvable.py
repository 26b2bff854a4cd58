"""What Cholesky and LU share: they solve square systems, in full or in mixed precision."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import dask.array as da
import numpy as np

from mgsolve import checks, operands
from mgsolve.algorithms import condition, mixed, safe_range
from mgsolve.algorithms.banded import Banding
from mgsolve.algorithms.factored import Solver, solve_identity
from mgsolve.factors.base import Factor
from mgsolve.factors.blocked import solve_once
from mgsolve.factors.store import Factorize, Sweep
from mgsolve.kernels.gate import Gate
from mgsolve.plan import limits, schemes
from mgsolve.plan.factors import plan
from mgsolve.plan.layout import Layout

_FEW_SIDES = 32
_SMALL = 256  # Stacks of matrices up to this size are quicker in double precision.


class Refinement(NamedTuple):
    """All but ``x`` have one value for each right-hand side."""

    x: Any
    steps: Any
    backward_error: Any
    fell_back: Any


class Solvable(Factor):
    _method: mixed.Method | None = None
    """How it solves, if its precision is mixed."""

    @property
    def _title(self) -> str:
        return super()._title + " in mixed precision" * bool(self._method)

    def _start_in(self, precision: str, a: da.Array, factorize: Factorize, errors: str) -> None:
        checks.precision(precision)
        if precision == "full":
            self._start(a, factorize, errors)
            return
        checks.errors(errors)
        checks.matrices("a", a.shape, square=True)
        layout, method = _plan(self._scheme.triangle, a, checks.working_dtype(a=a))
        vars(self).update(_method=method)
        self._build([a], partial(mixed.factor, method=method), errors, layout)

    def _solve_by(self, solver: Solver, b: Any, trans: str = "N") -> da.Array:
        if self._method:
            return self._refine(b, trans).x
        return self._solve(partial(safe_range.solve, solver=solver, transposed=trans != "N"), b)

    def _refine(self, b: Any, trans: str) -> Refinement:
        if not self._method:
            raise ValueError('Only a factor made with precision="mixed" refines; use .solve(b).')
        b, n = operands.right_hand_side(b, self._shape), self._layout.n
        solver = partial(mixed.solve, method=self._method, trans=trans)
        solver = partial(safe_range.solve, solver=solver)
        both = self._sweep(Sweep(solver, (0, n), (0, n, n + 3), codes=None), b)
        tail = (slice(None),) if b.ndim > 1 else ()
        x, steps, error, fell_back = (both[(..., i, *tail)] for i in (slice(n), n, n + 1, n + 2))
        steps = da.where(da.isnan(steps), -1, steps.real).astype(np.int32)
        return Refinement(x, steps, error.real, fell_back != 0)

    def _invert(self, solve_transposed: Solver, trans: str) -> da.Array:
        """Solve X A = I, so that X A is as near to I as LAPACK's inverses make it."""
        layout = self._layout
        if self._method:
            eye = da.eye(layout.n, chunks=layout.tile or max(layout.n, 1), dtype=layout.dtype)
            x = self._refine(eye, trans).x
        else:
            solve = partial(
                safe_range.solve_in_range, solver=solve_transposed, transposed=trans == "T"
            )
            x = self._read_columns("inv", partial(solve_identity, solve=solve), layout.columns)
        return operands.transposed(x, conjugate=trans == "C")

    def _estimate(self, solve: Solver, solve_adjoint: Solver, allow_singular: bool) -> da.Array:
        layout = self._layout
        scaled = partial(safe_range.solve_in_range, with_s=False)
        solve = partial(scaled, solver=solve)
        # Cholesky's D is a multiple of the identity, and is best applied last.
        solve_adjoint = partial(scaled, solver=solve_adjoint, transposed=not self._scheme.triangle)
        reader = partial(condition.rcond, solve=solve, solve_adjoint=solve_adjoint)
        limits.admit(
            layout, layout.blocks * layout.solve_tasks * (condition.SOLVES if layout.tile else 1)
        )
        if self._method:
            reader = partial(mixed.rcond, method=self._method)
        return self._read("rcond", reader, (), self._real_dtype, allow_singular)

    def _require_full(self, name: str) -> None:
        if self._method:
            raise ValueError(
                f'A factor made with precision="mixed" is too rough to give {name} to double '
                'precision; it only solves. Make one with precision="full".'
            )


def solve_mixed(kind: Any, a: da.Array, b: da.Array, upper: bool, errors: str) -> da.Array | None:
    """a⁻¹ b by the factor class ``kind``, or None if double precision alone would be quicker."""
    definite, dtype = kind._scheme.triangle, checks.working_dtype(a=a, b=b)
    checks.errors(errors)
    n, sides = a.shape[-1], b.size * a.shape[-1] / max(a.size, 1)
    layout, method = _plan(definite, a, checks.factor_dtype(a, b))
    # A step costs 4 n² flops for each right-hand side, and there may be tens of steps.
    if not (method.attempt and b.size) or sides > max(_FEW_SIDES, n / 256):
        return None
    if a.ndim > 2 or b.ndim > 2 or sides > _FEW_SIDES:
        a = operands.cast(a, layout.dtype)
        a = operands.transposed(a, conjugate=True) if upper else a
        return kind(a, precision="mixed", errors=errors).solve(b)
    gate = Gate(errors, kind._cause, False, dtype, operands.holds_cupy(a) or operands.holds_cupy(b))
    layout = replace(layout, scheme=replace(layout.scheme, views=True))
    return solve_once(a, b, layout, gate, partial(mixed.solve_once, method=method), upper)


def _plan(definite: bool, a: da.Array, dtype: np.dtype) -> tuple[Layout, mixed.Method]:
    layout = plan(schemes.MIXED_CHOLESKY if definite else schemes.MIXED_LU, a.chunks, dtype)
    small = not layout.tile and a.ndim > 2 and layout.n <= _SMALL
    attempt = dtype.char in "dD" and layout.n > 0 and not small
    banding = Banding(layout.columns, definite, layout.bands)
    return layout, mixed.Method(banding, dtype, layout.crew, attempt)
