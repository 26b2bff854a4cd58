"""Solve in double precision with a factor in single precision, or else with one in double.

A kept factor's spectrum is its scales, the matrix's bands and then the factor's bands. Its only
tile is empty.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from mgsolve.algorithms import cholesky, condition, lu, safe_range
from mgsolve.algorithms.banded import Banding
from mgsolve.algorithms.factored import Factored
from mgsolve.algorithms.refinement import System, refine
from mgsolve.flow.record import FULL_HEIGHT, Tiles, Value, at_home
from mgsolve.flow.steering import Bundle, Crew, now, steered
from mgsolve.kernels import equilibrate, krylov
from mgsolve.kernels.cuts import block, concatenate, diagonal
from mgsolve.kernels.safe_range import is_set
from mgsolve.kernels.tiles import constant, noise

_STRIP = 512
_SIDES = 128  # right-hand sides at a time, each of which keeps up to 50 vectors


@dataclass(frozen=True)
class Method:
    banding: Banding
    dtype: np.dtype
    crew: Crew
    attempt: bool
    """Is single precision worth a try?"""


@dataclass
class _Solver:
    """A matrix with a factor, which is replaced by one in double precision if it falls short."""

    method: Method
    matrix: list[Value]
    factor: list[Value]
    scales: Value
    """None once the factor is in double precision."""
    info: Value

    @classmethod
    def of(cls, A: Tiles, method: Method) -> _Solver:
        solver = cls(method, method.banding.of_matrix(A), [], None, None)
        if method.attempt:
            solver._factor_roughly(A)
        if solver.scales is None:
            solver._fall_back()
        return solver

    def solve(self, b: Value, trans: str) -> tuple[int, Value, Value]:
        """The steps taken, x, and its residual if that is known."""
        banding, steps = self.method.banding, 0
        if self.scales is not None:
            system = System(
                banding.columns[-1],
                banding.hermitian,
                self.scales if trans == "N" else equilibrate.transposed_scales(self.scales),
                partial(banding.multiply, self.matrix, trans=trans),
                partial(banding.solve, self.factor, trans=trans, rough=True),
            )
            steps, x, r = refine(system, b)
            if x is not None:
                return steps, x, r
            del system
            self._fall_back()
        return steps, banding.solve(self.factor, b, trans, rough=False), None

    def _factor_roughly(self, A: Tiles) -> None:
        definite, single = self.method.banding.hermitian, "F" if A.dtype.kind == "c" else "f"
        S, rows, columns = (_narrow_hermitian if definite else _narrow_general)(A, single)
        F = (cholesky if definite else lu).factor_in_range(S, rough=True)
        if not now(F.info).any():
            self.factor, self.info = self.method.banding.of_factor(F), F.info
            self.scales = equilibrate.pack(rows, columns, F.norm)

    def _fall_back(self) -> None:
        banding, self.factor, self.scales = self.method.banding, [], None
        A = banding.tiles(self.matrix, self.method.dtype)
        A.placed = True
        F = (cholesky if banding.hermitian else lu).factor_in_range(A)
        self.factor, self.info = banding.of_factor(F), F.info


def _narrow_hermitian(A: Tiles, dtype: str) -> tuple[Tiles, Value, Value]:
    """D A D, and D twice. A strip is split off the first tile, for the most careful products."""
    scales = equilibrate.diagonal_scales(*(diagonal(A[k, k], 0) for k in range(A.count)))
    edges = tuple(sorted({*A.rows, min(A.rows[1] // 4, _STRIP)}))
    S, extra = Tiles(edges, edges, dtype, placed=True), len(edges) - len(A.rows)
    for j, i in itertools.combinations_with_replacement(range(S.count), 2):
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


def solve_once(A: Tiles, b: Value, method: Method) -> Bundle:
    """x and info."""
    return steered(_solve_once, [A, b], [None, None], method.crew, method=method)


def _solve_once(A: Tiles, b: Value, method: Method) -> Bundle:
    """The first tile shows whether it is worth a pass over A to find its scale."""
    hermitian, scales, first = method.banding.hermitian, None, A.blank()
    first.values = {(0, 0): A[0, 0]}
    if now(is_set(safe_range.measure(first, safe_range.screens(first, hermitian))[1])):
        A, _, scales = safe_range.in_range(A, hermitian)
    solver = _Solver.of(A, method)
    if scales is None:
        return [solver.solve(b, "N")[1], solver.info]
    F = Factored(A, solver.info, scales=scales)
    return [*safe_range.solve(F, [b], lambda _, B: [solver.solve(B[0], "N")[1]]), solver.info]


def factor(A: Tiles, method: Method) -> Factored:
    count = len(method.banding.runs)
    like = [None] * (2 * count + 4)
    *bands, scales, info, size, overall = steered(_factor, [A], like, method.crew, method=method)
    for i, band in enumerate(bands if not method.crew.alone else ()):
        at_home(band, (FULL_HEIGHT, i % count))
    tiles = Tiles((0, 0), (0, 0), A.dtype)
    tiles[0, 0] = constant(info, 0, (0, 0), A.dtype)
    return Factored(tiles, info, size, spectrum=(scales, *bands), scales=overall)


def _factor(A: Tiles, method: Method) -> Bundle:
    """A random right-hand side shows at once whether the factor will serve."""
    A, size, overall = safe_range.in_range(A, method.banding.hermitian)
    solver = _Solver.of(A, method)
    if solver.scales is not None:
        solver.solve(noise(solver.info, (A.rows[-1], 1), A.dtype, 0), "N")
    scales = equilibrate.pack(size) if solver.scales is None else solver.scales
    return [*solver.matrix, *solver.factor, scales, solver.info, size, overall]


def solve(F: Factored, B: list[Value], method: Method, trans: str = "N") -> list[Value]:
    """x, the rows of ``krylov.account``, and info."""
    given = [[*F.spectrum[1:], F.spectrum[0], F.info], F.norm, *B]
    return steered(_solve, given, [None] * 3, method.crew, method=method, trans=trans)


def _solve(kept: Bundle, size: Value, b: Value, method: Method, trans: str) -> Bundle:
    solver, width, solutions, accounts = _restored(kept, method), int(now(krylov.width(b))), [], []
    for left in range(0, max(width, 1), _SIDES):
        own = block(b, (0, None, left, left + _SIDES)) if width > _SIDES else b
        steps, x, r = solver.solve(own, trans)
        if r is None:
            r = krylov.residual(own, *method.banding.multiply(solver.matrix, x, trans))
        solutions.append(x)
        accounts.append(krylov.account(x, r, size, steps, solver.scales is None))
    return [concatenate(*solutions), concatenate(*accounts), solver.info]


def rcond(F: Factored, method: Method) -> Value:
    given = [[*F.spectrum[1:], F.spectrum[0], F.info], F.norm]
    return steered(_rcond, given, [None], method.crew, method=method)[0]


def _rcond(kept: Bundle, size: Value, method: Method) -> Bundle:
    solver, whole = _restored(kept, method), (0, method.banding.columns[-1])

    def by(trans: str) -> Any:
        return lambda _, B: [solver.solve(B[0], trans)[1]]

    F = Factored(Tiles(whole, whole, method.dtype), solver.info, size)
    return [condition.rcond(F, by("N"), by("C"))]


def _restored(kept: Bundle, method: Method) -> _Solver:
    *bands, scales, info = kept
    count, rough = len(bands) // 2, now(equilibrate.is_rough(scales))
    return _Solver(method, bands[:count], bands[count:], scales if rough else None, info)
