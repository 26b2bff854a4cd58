"""Solves with a lower triangular matrix in square tiles."""

from mgsolve.algorithms.factored import Factored, at_once, norm
from mgsolve.flow.record import Tiles, Value
from mgsolve.kernels.blas import gemm, trsm
from mgsolve.kernels.diagonal import triangle
from mgsolve.kernels.status import first_failure


def factor(L: Tiles, unit: bool) -> Factored:
    """A triangle is its own factor; it only has to be screened."""
    info = {}
    for k in range(L.count):
        L[k, k], info[k] = triangle(L[k, k], L.rows[k], unit)
    size = norm(L)
    return Factored(L, first_failure(size, *info.values()), size)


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
