"""A triangular matrix as its own factor, for ``solve_triangular``."""

from functools import partial

import dask.array as da

from mgsolve import checks, operands, plan
from mgsolve.algorithms import triangular
from mgsolve.factors.base import Factor


class Triangle(Factor):
    _scheme = plan.TRIANGLE
    _cause = "is singular: diagonal entry {} is zero"


def solve_triangle(
    a: da.Array, b: da.Array, trans: str, lower: bool, unit: bool, errors: str
) -> da.Array:
    if not lower:
        # An upper triangle is the transpose of a lower one.
        a = operands.transposed(a, conjugate=trans == "C")
        trans = "T" if trans == "N" else "N"
    layout = Triangle._plan(a, checks.factor_dtype(a, b), errors)
    factor = Triangle._planned(a, partial(triangular.factor, unit=unit), errors, layout)
    return factor._solve(partial(triangular.solve, trans=trans, unit=unit), b)
