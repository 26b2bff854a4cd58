"""Solves with a triangular matrix: a lower one in square tiles, an upper one in block columns."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from mgsolve.algorithms import safe_range
from mgsolve.algorithms.factored import Solver, SolvingFactors
from mgsolve.flow.record import Value
from mgsolve.flow.tiles import Tiles
from mgsolve.kernels import gathering
from mgsolve.kernels.blas import gemm, trsm
from mgsolve.kernels.columns import substitute, substitute_transposed
from mgsolve.kernels.diagonal import triangle
from mgsolve.kernels.safe_range import rescale_columns
from mgsolve.kernels.status import first_failure


@dataclass(frozen=True)
class TriangularFactors(SolvingFactors):
    """A lower triangular matrix in square tiles."""

    L: Tiles
    info: Value
    anorm: Value
    scales: Value = None

    @property
    def grid(self) -> Tiles:
        return self.L


def factor(L: Tiles, unit: bool) -> TriangularFactors:
    """A triangle is its own factor, and only has to be screened. Its tiles are left unscaled."""
    info = {}
    for k in range(L.count):
        L[k, k], info[k] = triangle(L[k, k], L.rows[k], unit)
    L.diagonal_filled = True
    anorm, scales = safe_range.measure(L, safe_range.screens(L), "columns")
    code = first_failure(anorm, *info.values())
    return TriangularFactors(L, code, anorm, None if unit else scales)


def solve_at_any_scale(
    F: TriangularFactors, B: list[Value], solver: Solver, transposed: bool
) -> list[Value]:
    """``solver`` for a triangle from ``factor``, whose tiles are scaled only as they are used."""
    L = replace(F.L, placed=True, values={})
    for i, j in L.positions():
        L[i, j] = rescale_columns(F.L[i, j], F.scales, L.columns[j], 1)
    return safe_range.solve(replace(F, L=L), B, solver, transposed)


def solve(L: Tiles, B: list[Value], trans: str = "N", unit: bool = False) -> list[Value]:
    """op(L)⁻¹ B. A B of fewer blocks meets only the leading tiles of L."""

    def divide(b: Value, a: Value, trans: str) -> Value:
        return trsm(b, a, trans=trans, unit=unit)

    depth = gathering.depth(L.columns[1])
    return sweep(L.values, list(B), len(B), trans, divide, gemm, depth=depth)


def sweep(
    L: Mapping[tuple[int, int], Value],
    X: list[Value],
    count: int,
    trans: str,
    divide: Callable[..., Value],
    subtract: Callable[..., Value],
    order: Callable[[Any], Iterable[int]] = reversed,
    depth: int = 1,
) -> list[Value]:
    """Substitute the blocks of X, in place, through the first ``count`` block columns of L.

    ``divide`` and ``subtract`` stand for ``trsm`` and ``gemm``, which gets up to ``depth`` tiles at
    once. A backward sweep takes a column's tiles in this ``order``, by default that in which their
    blocks of X become ready.
    """
    for k in range(count) if trans == "N" else reversed(range(count)):
        for run in () if trans == "N" else gathering.runs(order(range(k + 1, len(X))), depth):
            pairs = (x for i in run for x in (L[i, k], X[i]))
            X[k] = subtract(X[k], *pairs, transa=trans)  # Xk − op(Lik) Xi
        X[k] = divide(X[k], L[k, k], trans)  # op(Lkk)⁻¹ Xk
        steps, below = gathering.due(k, len(X), depth)
        for i in below if trans == "N" else ():
            pairs = (x for j in steps for x in (L[i, j], X[j]))
            X[i] = subtract(X[i], *pairs, transa=trans)  # Xi − Lik Xk
    return X


def solve_upper(panels: Sequence[tuple[Value, int]], x: Value, trans: str = "N") -> Value:
    """op(U)⁻¹ x, where U is given by block columns, each with the index of its first column."""
    if trans == "N":
        for panel, start in reversed(panels):
            x = substitute(x, panel, start)
    else:
        for panel, start in panels:
            x = substitute_transposed(x, panel, start, trans)
    return x


def block_columns(A: Tiles) -> list[tuple[Value, int]]:
    """List A's block columns as ``solve_upper`` takes them."""
    return [(A[0, k], A.columns[k]) for k in range(A.count)]
