"""A triangular matrix as its own factor, for ``solve_triangular``."""

from functools import partial

import dask.array as da
import numpy as np

from mgsolve import methods
from mgsolve.algorithms import dispatch, triangular
from mgsolve.factors.base import Factor


class Triangle(Factor):
    """The lower triangle of ``a``, with ones on the diagonal if it is ``unit``."""

    def __init__(self, a: da.Array, unit: bool, dtype: np.dtype, errors: str) -> None:
        self._unit = unit
        self._start(methods.triangle(unit), [a], errors, dtype)

    def solve(self, b: da.Array, trans: str) -> da.Array:
        """op(L)⁻¹ b"""
        solver = partial(dispatch.solve_triangular, trans=trans, unit=self._unit)
        if not self._unit:
            solver = partial(triangular.solve_at_any_scale, solver=solver, transposed=trans != "N")
        return self._solve(solver, b)
