"""Solve square systems whose factor is not needed again, by the quickest way for each."""

from dataclasses import replace

import dask.array as da

from mgsolve import checks, methods, operands
from mgsolve.algorithms.refinement import mixed
from mgsolve.factors.cholesky import Cholesky
from mgsolve.factors.lu import LU
from mgsolve.factors.triangular import Triangle
from mgsolve.plan.layout import Layout
from mgsolve.plan.planner import plan
from mgsolve.plan.variants import Method
from mgsolve.stores import batched, blocked
from mgsolve.stores.gate import Gate

_FEW_RHS = 32


def solve_general(a: da.Array, b: da.Array, errors: str) -> da.Array:
    """a⁻¹ b by LU, for ``b`` of shape (..., n, k)."""
    layout, gate = _plan(methods.lu("full"), a, b, errors)
    x = batched.solve_once(a, b, layout, gate)
    return LU(operands.cast(a, layout.dtype), errors=errors).solve(b) if x is None else x


def solve_mixed(
    a: da.Array, b: da.Array, definite: bool, upper: bool, errors: str
) -> da.Array | None:
    """a⁻¹ b in mixed precision, or None if double precision alone would be quicker.

    A ``definite`` matrix is read from its lower triangle, or from the ``upper`` one.
    """
    layout, gate = _plan((methods.cholesky if definite else methods.lu)("mixed"), a, b, errors)
    n, rhs, adjoint = layout.n, b.size * layout.n / max(a.size, 1), definite and upper
    # A step costs 4 n² flops for each right-hand side, and there may be tens of steps.
    if not (layout.arguments["attempt"] and b.size) or rhs > max(_FEW_RHS, n / 256):
        return None
    if a.ndim > 2 or b.ndim > 2 or rhs > _FEW_RHS:
        a = operands.cast(a, layout.dtype)
        a = operands.transposed(a, conjugate=True) if adjoint else a
        return (Cholesky if definite else LU)(a, precision="mixed", errors=errors).solve(b)
    storage = replace(layout.storage, views=True)
    variant = replace(layout.variant, storage=storage, algorithm=mixed.solve_once)
    return blocked.solve_once(a, b, replace(layout, variant=variant), gate, adjoint)


def solve_triangle(
    a: da.Array, b: da.Array, trans: str, lower: bool, unit: bool, errors: str
) -> da.Array:
    """op(a)⁻¹ b, from one triangle of ``a``."""
    if not lower:
        # An upper triangle is the transpose of a lower one.
        a = operands.transposed(a, conjugate=trans == "C")
        trans = "T" if trans == "N" else "N"
    return Triangle(a, unit, checks.factor_dtype(a, b), errors).solve(b, trans)


def _plan(method: Method, a: da.Array, b: da.Array, errors: str) -> tuple[Layout, Gate]:
    dtype, gpu = checks.working_dtype(a=a, b=b), operands.holds_cupy(a) or operands.holds_cupy(b)
    checks.errors(errors)
    layout = plan(method.variants, a.chunks, checks.factor_dtype(a, b))
    return layout, Gate(errors, method.cause, False, dtype, gpu)
