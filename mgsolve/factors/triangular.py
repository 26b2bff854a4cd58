"""A triangular matrix as its own factor, for ``solve_triangular``."""

from functools import partial

import dask.array as da
import numpy as np

from mgsolve import checks, operands
from mgsolve.algorithms import triangular
from mgsolve.factors.base import Factor
from mgsolve.plan import schemes


class Triangle(Factor):
    _scheme = schemes.TRIANGLE
    _cause = "is singular: diagonal entry {} is zero"

    def __init__(self, a: da.Array, unit: bool, dtype: np.dtype, errors: str) -> None:
        self._start(a, partial(triangular.factor, unit=unit), errors, dtype)


def solve_triangle(
    a: da.Array, b: da.Array, trans: str, lower: bool, unit: bool, errors: str
) -> da.Array:
    if not lower:
        # An upper triangle is the transpose of a lower one.
        a = operands.transposed(a, conjugate=trans == "C")
        trans = "T" if trans == "N" else "N"
    factor = Triangle(a, unit, checks.factor_dtype(a, b), errors)
    return factor._solve(partial(triangular.solve_at_any_scale, trans=trans, unit=unit), b)
