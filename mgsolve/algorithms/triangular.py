"""Solves with a lower triangular matrix in square tiles."""

from dataclasses import replace
from functools import partial

from mgsolve.algorithms import safe_range
from mgsolve.algorithms.factored import Factored, at_once
from mgsolve.flow.record import Tiles, Value
from mgsolve.kernels.blas import gemm, trsm
from mgsolve.kernels.diagonal import triangle
from mgsolve.kernels.safe_range import rescale_columns
from mgsolve.kernels.status import first_failure


def factor(L: Tiles, unit: bool) -> Factored:
    """A triangle is its own factor; it only has to be screened."""
    info = {}
    for k in range(L.count):
        L[k, k], info[k] = triangle(L[k, k], L.rows[k], unit)
    size, scales = safe_range.measure(L, safe_range.screens(L), "columns")
    return Factored(L, first_failure(size, *info.values()), size, scales=None if unit else scales)


def solve_at_any_scale(F: Factored, B: list[Value], trans: str, unit: bool) -> list[Value]:
    """``solve`` for a triangle from ``factor``, whose tiles are scaled only as they are used."""
    if unit:
        return solve(F, B, trans, unit)
    L = Tiles(F.tiles.rows, F.tiles.columns, F.tiles.dtype, placed=True)
    for (i, j), tile in F.tiles.values.items():
        L[i, j] = rescale_columns(tile, F.scales, L.columns[j], 1)
    return safe_range.solve(replace(F, tiles=L), B, partial(solve, trans=trans), trans != "N")


def solve(F: Factored, B: list[Value], trans: str = "N", unit: bool = False) -> list[Value]:
    """op(L)⁻¹ B"""
    L, X = F.tiles, list(B)
    flags = {"transposed": trans != "N", "conjugated": trans == "C"}
    if fused := at_once("substitute", L, *B, lower="unit" if unit else "plain", **flags):
        return list(fused)
    order = range(L.count) if trans == "N" else range(L.count)[::-1]
    for done, k in enumerate(order, 1):
        X[k] = trsm(X[k], L[k, k], trans=trans, unit=unit)  # op(Lkk)⁻¹ Bk
        for i in order[done:]:
            X[i] = gemm(X[i], L[max(i, k), min(i, k)], X[k], transa=trans)  # Bi − op(L)ik Xk
    return X
