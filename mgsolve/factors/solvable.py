"""What Cholesky and LU share: they solve square systems, in full or in mixed precision."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple, Self

import dask.array as da
import numpy as np

from mgsolve import checks, operands
from mgsolve.algorithms import condition, restored, safe_range
from mgsolve.algorithms.factored import Solver, solve_identity
from mgsolve.algorithms.refinement import mixed
from mgsolve.factors.base import Factor
from mgsolve.flow.schedule import Schedule
from mgsolve.flow.steering import steered
from mgsolve.plan import limits
from mgsolve.plan.tiling import inverse_edges
from mgsolve.plan.variants import Method
from mgsolve.stores.base import Reader, Sweep


class Refinement(NamedTuple):
    """All but ``x`` have one value for each right-hand side."""

    x: Any
    steps: Any
    backward_error: Any
    fell_back: Any


class Solvable(Factor):
    _mixed = False
    _knows_norm = True
    """Was the matrix itself seen? If not, ``rcond`` estimates its norm from the factors."""
    _singular_is_sound: bool

    @property
    def _title(self) -> str:
        return super()._title + " in mixed precision" * self._mixed

    @property
    def _inverse_edges(self) -> tuple[int, ...] | None:
        """The edges of the blocks in which an inverse skips zeros, or None if it skips none."""
        edges = inverse_edges(self._layout)
        return edges if len(edges) > 2 and not self._mixed else None

    def _start_in(
        self, precision: str, a: da.Array, method: Callable[[str], Method], errors: str
    ) -> None:
        checks.precision(precision)
        self._mixed = precision == "mixed"
        if self._mixed:
            checks.matrices("a", a.shape, square=True)
        self._start(method(precision), [a], errors)

    def _solve_by(self, solver: Solver, b: Any, trans: str = "N") -> da.Array:
        if self._mixed:
            return self._refine(b, trans).x
        return self._solve(partial(safe_range.solve, solver=solver, transposed=trans != "N"), b)

    def _refine(self, b: Any, trans: str) -> Refinement:
        if not self._mixed:
            raise ValueError('Only a factor made with precision="mixed" refines; use .solve(b).')
        b, n = operands.right_hand_side(b, self.shape), self._layout.n
        solver = partial(mixed.solve, schedule=self._layout.steering, trans=trans)
        solver = partial(safe_range.solve, solver=solver)
        both = self._sweep(Sweep(solver, (0, n), (0, n, n + 3), codes=None), b)
        tail = (slice(None),) if b.ndim > 1 else ()
        x, steps, error, fell_back = (both[(..., i, *tail)] for i in (slice(n), n, n + 1, n + 2))
        steps = da.where(da.isnan(steps), -1, steps.real).astype(np.int32)
        return Refinement(x, steps, error.real, fell_back != 0)

    def _invert(self, solve_transposed: Solver, trans: str) -> da.Array:
        """Solve X A = I, so that X A is as near to I as LAPACK's inverses make it."""
        layout = self._layout
        if self._mixed:
            eye = da.eye(layout.n, chunks=layout.tile or max(layout.n, 1), dtype=layout.dtype)
            x = self._refine(eye, trans).x
        else:
            solve = partial(
                safe_range.solve_in_range, solver=solve_transposed, transposed=trans == "T"
            )
            x = self._read_columns("inv", partial(solve_identity, solve=solve), layout.columns)
        return operands.transposed(x, conjugate=trans == "C")

    def rcond(self) -> da.Array:
        """An estimate of 1 / (‖a‖₁ ‖a⁻¹‖₁) in O(n²), never below the true value.

        It is 0 for a singular LU.
        """
        return self._read("rcond", self._estimator(), (), self._real_dtype, self._singular_is_sound)

    def _solvers(self) -> tuple[Solver, Solver | None]:
        """The solves with a and with its adjoint. A Hermitian matrix needs no second one."""
        raise NotImplementedError

    def _estimator(self) -> Reader:
        layout, (solve, solve_adjoint) = self._layout, self._solvers()
        scaled = partial(safe_range.solve_in_range, with_s=False)
        solve = partial(scaled, solver=solve)
        adjoint = partial(scaled, solver=solve_adjoint, transposed=True) if solve_adjoint else solve
        reader: Reader = partial(condition.rcond, solve=solve, solve_adjoint=adjoint)
        limits.admit(
            layout, layout.blocks * layout.solve_tasks * (condition.SOLVES if layout.tile else 1)
        )
        if not self._knows_norm:
            reader = partial(restored.with_estimated_norm, reader=reader)
        if self._mixed:
            reader = partial(mixed.rcond, schedule=self._layout.steering)
        elif layout.on_lone_worker and layout.blocked:  # Steered, it stops once it has converged.
            reader = partial(steered, reader, Schedule(layout.device, alone=True), None)
        return reader

    def _requiring(self, min_rcond: float) -> Self:
        """The same factor, in which a matrix of a lower rcond has failed."""
        algorithm = partial(condition.required, estimate=self._estimator(), least=min_rcond)
        variant = replace(self._layout.variant, algorithm=algorithm, arguments=None)
        return self._with(self._new_store([], replace(self._layout, variant=variant), self._store))

    def _notes(self) -> dict[str, da.Array]:
        """The numbers that are saved with the factors."""
        if self._mixed:
            raise ValueError(
                'A factor made with precision="mixed" cannot be saved, since it serves only beside '
                'its matrix and its tiles. Save one with precision="full".'
            )
        anorm = self._note("anorm", attrgetter("anorm"))
        return {"scale": self._note("scale", restored.scale), "anorm": anorm}

    def _description(self) -> dict[str, Any]:
        return {"anorm_known": self._knows_norm}

    def _require_full(self, name: str) -> None:
        if self._mixed:
            raise ValueError(
                f'A factor made with precision="mixed" is too rough to give {name} to double '
                'precision; it only solves. Make one with precision="full".'
            )
