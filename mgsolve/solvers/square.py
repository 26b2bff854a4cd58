"""Solve square systems whose factor is not needed again, by the quickest way for each."""

from dataclasses import replace
from functools import partial

import dask.array as da

from mgsolve import checks, methods, operands
from mgsolve.algorithms import dispatch
from mgsolve.algorithms.factored import Solver
from mgsolve.algorithms.refinement import mixed
from mgsolve.factors.cholesky import Cholesky
from mgsolve.factors.lu import LU
from mgsolve.factors.triangular import Triangle
from mgsolve.kernels.drivers import gesv
from mgsolve.plan.layout import Layout
from mgsolve.plan.planner import plan
from mgsolve.plan.variants import Method
from mgsolve.stores import batched, blocked
from mgsolve.stores.gate import Gate

_FEW_RHS = 32
_RHS_ALONG = 256


def solve_general(a: da.Array, b: da.Array, errors: str) -> da.Array:
    """a⁻¹ b by LU."""
    layout, gate = _plan(methods.lu("full"), a, b, errors)
    if _goes_along(a, b, layout):
        return _solve_along("lu", a, b, layout, gate, dispatch.solve_lu, adjoint=False)
    x = None if layout.mode else batched.solve_once(a, b, layout, gate, gesv)
    return LU(operands.cast(a, layout.dtype), errors=errors).solve(b) if x is None else x


def solve_definite(a: da.Array, b: da.Array, upper: bool, errors: str) -> da.Array:
    """a⁻¹ b by Cholesky, from the lower triangle of ``a``, or from the ``upper`` one."""
    layout, gate = _plan(methods.cholesky("full", kept=False), a, b, errors)
    if _goes_along(a, b, layout):
        return _solve_along("cholesky", a, b, layout, gate, dispatch.solve_cholesky, adjoint=upper)
    posv = partial(dispatch.posv, upper=upper)
    if a.ndim > 2 and (x := batched.solve_once(a, b, layout, gate, posv)) is not None:
        return x
    return Cholesky(operands.cast(a, layout.dtype), upper, errors=errors).solve(b)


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
    return blocked.solve_once("solve", a, b, replace(layout, variant=variant), gate, adjoint)


def solve_triangle(
    a: da.Array, b: da.Array, trans: str, lower: bool, unit: bool, errors: str
) -> da.Array:
    """op(a)⁻¹ b, from one triangle of ``a``."""
    if not lower:
        # An upper triangle is the transpose of a lower one.
        a = operands.transposed(a, conjugate=trans == "C")
        trans = "T" if trans == "N" else "N"
    return Triangle(a, unit, checks.factor_dtype(a, b), errors).solve(b, trans)


def _goes_along(a: da.Array, b: da.Array, layout: Layout) -> bool:
    """Is this one tiled system on a lone worker, with only a few right-hand sides?"""
    few = 0 < b.size <= layout.n * _RHS_ALONG
    return (
        max(a.ndim, b.ndim) == 2
        and few
        and layout.on_lone_worker
        and bool(layout.schedule.grouping)
    )


def _solve_along(
    label: str, a: da.Array, b: da.Array, layout: Layout, gate: Gate, solver: Solver, adjoint: bool
) -> da.Array:
    """Record the factorization and the solve together, so that they can be one task."""
    algorithm = partial(dispatch.solve_once, factor=layout.algorithm, solver=solver)
    variant = replace(layout.variant, algorithm=algorithm)
    return blocked.solve_once(label, a, b, replace(layout, variant=variant), gate, adjoint)


def _plan(method: Method, a: da.Array, b: da.Array, errors: str) -> tuple[Layout, Gate]:
    dtype, gpu = checks.working_dtype(a=a, b=b), operands.holds_cupy(a) or operands.holds_cupy(b)
    checks.errors(errors)
    layout = plan(method.variants, a.chunks, checks.factor_dtype(a, b))
    return layout, Gate(errors, method.cause, False, dtype, gpu)
