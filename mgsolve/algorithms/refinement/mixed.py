"""Solve in double precision with a factor in single precision, or else with one in double."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from mgsolve.algorithms import condition, dispatch, safe_range
from mgsolve.algorithms.factored import Solution, SolvingFactors
from mgsolve.algorithms.refinement import equilibrate, krylov, low_precision
from mgsolve.algorithms.refinement.column_groups import ColumnGroups
from mgsolve.algorithms.refinement.iteration import System, refine
from mgsolve.flow.record import Value
from mgsolve.flow.schedule import Schedule
from mgsolve.flow.steering import now, steered
from mgsolve.flow.tiles import CyclicList, Structure, Tiles
from mgsolve.flow.trees import STATIC, Record
from mgsolve.kernels.cuts import block, concatenate, diagonal
from mgsolve.kernels.safe_range import is_set
from mgsolve.kernels.tiles import noise

_STRIP = 512
_RHS_AT_ONCE = 128  # right-hand sides at a time, each of which keeps up to 50 vectors


@dataclass(frozen=True)
class MixedFactors(SolvingFactors):
    """A factor of s A, together with s A itself, from which every solve takes its residuals."""

    matrix: list[Value]
    """The column groups of s A."""
    factor: list[Value]
    """The column groups of its Cholesky or LU factor."""
    equilibration: Value
    """R, C and the 1-norm of R s A C, if that was factored in single precision; or else None."""
    info: Value
    anorm: Value
    scales: Value
    groups: ColumnGroups = field(metadata=STATIC)
    dtype: np.dtype = field(metadata=STATIC)

    @property
    def grid(self) -> Tiles:
        whole = 0, self.groups.columns[-1]
        return Tiles(whole, whole, self.dtype)


@dataclass(frozen=True)
class _Refined(Record):
    x: Value = None
    account: Value = None
    info: Value = None


class _Solver:
    """Holds a factor ``F``, and replaces it by one in double precision if it falls short.

    Here F's equilibration is None itself where there is none, and never a reference to None.
    """

    def __init__(self, F: MixedFactors) -> None:
        self.F = F

    @classmethod
    def of(
        cls, A: Tiles, anorm: Value, scales: Value, groups: ColumnGroups, attempt: bool
    ) -> _Solver:
        matrix = groups.of_matrix(A)
        solver = cls(MixedFactors(matrix, [], None, None, anorm, scales, groups, A.dtype))
        if attempt:
            solver._factor_in_low_precision(A)
        if solver.fell_back:
            solver._fall_back()
        return solver

    @classmethod
    def restored(cls, F: MixedFactors) -> _Solver:
        return cls(F if now(is_set(F.equilibration)) else replace(F, equilibration=None))

    @property
    def fell_back(self) -> bool:
        return self.F.equilibration is None

    def solve(self, b: Value, trans: str) -> tuple[int, Value, Value]:
        """The steps taken, x, and its residual if that is known."""
        steps = 0
        if not self.fell_back:
            steps, x, r = refine(self._system(trans), b)
            if x is not None:
                return steps, x, r
            self._fall_back()
        return steps, self.F.groups.solve(self.F.factor, b, trans, inverted=False), None

    def solver(self, trans: str) -> Any:
        """``solve`` as a Solver."""
        return lambda _, B: [self.solve(B[0], trans)[1]]

    def _system(self, trans: str) -> System:
        F, groups = self.F, self.F.groups
        return System(
            groups.columns[-1],
            groups.hermitian,
            F.equilibration if trans == "N" else equilibrate.transposed_scales(F.equilibration),
            partial(groups.multiply, F.matrix, trans=trans),
            partial(groups.solve, F.factor, trans=trans, inverted=True),
        )

    def _factor_in_low_precision(self, A: Tiles) -> None:
        groups, single = self.F.groups, "F" if A.dtype.kind == "c" else "f"
        S, rows, columns = (_narrow_hermitian if groups.hermitian else _narrow_general)(A, single)
        G = low_precision.cholesky(S) if groups.hermitian else low_precision.lu(S)
        if not now(G.info).any():
            factor, scales = groups.of_factor(G), equilibrate.pack(rows, columns, G.anorm)
            self.F = replace(self.F, factor=factor, equilibration=scales, info=G.info)

    def _fall_back(self) -> None:
        self.F = F = replace(self.F, factor=[], equilibration=None)
        A = replace(F.groups.tiles(F.matrix, F.dtype), placed=True)
        factorize = dispatch.factor_cholesky if F.groups.hermitian else dispatch.factor_lu
        G = factorize(A, in_range=True)
        self.F = replace(F, factor=F.groups.of_factor(G), info=G.info)


def _narrow_hermitian(A: Tiles, dtype: str) -> tuple[Tiles, Value, Value]:
    """D A D, and D twice. A strip is split off the first tile, for the most careful products."""
    scales = equilibrate.diagonal_scales(*(diagonal(A[k, k], 0) for k in range(A.count)))
    edges = tuple(sorted({*A.rows, min(A.rows[1] // 4, _STRIP)}))
    S = Tiles.of_input(edges, edges, dtype, Structure.HERMITIAN, placed=True)
    extra = len(edges) - len(A.rows)
    for i, j in S.positions():
        source = max(i - extra, 0), max(j - extra, 0)
        S[i, j] = equilibrate.narrow_tile(A[source], scales, A.span(*source), S.span(i, j), dtype)
    return S, scales, scales


def _narrow_general(A: Tiles, dtype: str) -> tuple[Tiles, Value, Value]:
    """R A C, R and C."""
    rows = equilibrate.row_scales(*map(equilibrate.row_sums, A.values.values()))
    S, columns = Tiles(A.rows, A.columns, dtype, placed=True), {}
    for j in range(A.count):
        S[0, j], columns[j] = equilibrate.narrow_column(A[0, j], rows, dtype)
    return S, rows, concatenate(*columns.values())


def solve_once(
    A: Tiles, b: Value, groups: ColumnGroups, attempt: bool, schedule: Schedule
) -> Solution:
    """A⁻¹ b, without keeping a factor. ``attempt`` says whether single precision is worth a try."""
    return steered(_solve_once, schedule, Solution(), A, b, groups=groups, attempt=attempt)


def _solve_once(A: Tiles, b: Value, groups: ColumnGroups, attempt: bool) -> Solution:
    """The first tile shows whether it is worth a pass over A to find its scale."""
    scales, first = None, replace(A, values={(0, 0): A[0, 0]})
    if now(is_set(safe_range.measure(first, safe_range.screens(first))[1])):
        A, _, scales = safe_range.in_range(A)
    solver = _Solver.of(A, None, scales, groups, attempt)
    if scales is None:
        return Solution(solver.solve(b, "N")[1], solver.F.info)
    (x,) = safe_range.solve(_without_factor(solver.F), [b], solver.solver("N"))
    return Solution(x, solver.F.info)


def factor(A: Tiles, groups: ColumnGroups, attempt: bool, schedule: Schedule) -> MixedFactors:
    """A factor to keep. ``attempt`` says whether single precision is worth a try."""
    matrix, factor = (CyclicList([None] * len(groups.runs)) for _ in range(2))
    result = MixedFactors(matrix, factor, None, None, None, None, groups, A.dtype)
    return steered(_factor, schedule, result, A, groups=groups, attempt=attempt)


def _factor(A: Tiles, groups: ColumnGroups, attempt: bool) -> MixedFactors:
    """A random right-hand side shows at once whether the factor will serve."""
    A, anorm, scales = safe_range.in_range(A)
    solver = _Solver.of(A, anorm, scales, groups, attempt)
    if not solver.fell_back:
        solver.solve(noise(solver.F.info, (A.rows[-1], 1), A.dtype, 0), "N")
    F = solver.F
    return replace(F, equilibration=equilibrate.nothing(anorm)) if solver.fell_back else F


def solve(F: MixedFactors, B: list[Value], schedule: Schedule, trans: str = "N") -> list[Value]:
    """Solve with s A, and return x, the rows of ``krylov.account``, and info."""
    needed = replace(F, scales=None)  # Each value that a program is given costs two tasks.
    refined = steered(_solve, schedule, _Refined(), needed, *B, trans=trans)
    return [refined.x, refined.account, refined.info]


def _solve(F: MixedFactors, b: Value, trans: str) -> _Refined:
    solver, width, solutions, accounts = _Solver.restored(F), int(now(krylov.width(b))), [], []
    for left in range(0, max(width, 1), _RHS_AT_ONCE):
        own = block(b, (0, None, left, left + _RHS_AT_ONCE)) if width > _RHS_AT_ONCE else b
        steps, x, r = solver.solve(own, trans)
        if r is None:
            r = krylov.residual(own, *F.groups.multiply(F.matrix, x, trans))
        solutions.append(x)
        accounts.append(krylov.account(x, r, F.anorm, steps, solver.fell_back))
    return _Refined(concatenate(*solutions), concatenate(*accounts), solver.F.info)


def rcond(F: MixedFactors, schedule: Schedule) -> Value:
    """The estimate of ``condition.rcond``, from refined solves."""
    return steered(_rcond, schedule, None, F)


def _rcond(F: MixedFactors) -> Value:
    solver = _Solver.restored(F)
    return condition.rcond(F, solver.solver("N"), solver.solver("C"))


def _without_factor(F: MixedFactors) -> MixedFactors:
    """A record that does not keep the factor in single precision alive through a fall-back."""
    return replace(F, factor=[])
