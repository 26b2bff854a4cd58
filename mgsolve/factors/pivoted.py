"""Cholesky with diagonal pivoting, for semidefinite matrices and approximations of low rank."""

from numbers import Integral
from operator import attrgetter
from typing import Any

import dask.array as da
import numpy as np

from mgsolve import checks, methods, operands
from mgsolve.factors.base import Factor
from mgsolve.plan import limits


class Pivoted(Factor):
    """a ≈ L Lᴴ, with k columns in L."""

    _k: int

    def __init__(self, a: Any, k: int, tol: float | None, errors: str) -> None:
        a = operands.matrices(a, square=True)
        if isinstance(k, bool) or not (isinstance(k, Integral) and 0 <= int(k) <= a.shape[-1]):
            raise ValueError(
                f"k={k!r} is not an option; use an integer from 0 to n = {a.shape[-1]}."
            )
        self._k, tol = int(k), None if tol is None else checks.not_negative("tol", tol)
        self._start(methods.pivoted_cholesky(self._k, tol), [a], errors)

    def arrays(self) -> tuple[da.Array, da.Array, da.Array]:
        layout = self._layout
        size = 3 * layout.n * self._k * layout.dtype.itemsize
        limits.admit(layout, 1, size, "L must fit one worker three times over, so lower k")
        return (
            self._read("lower", attrgetter("L"), ((layout.n,), (self._k,)), layout.dtype),
            self._read("order", attrgetter("order"), ((layout.n,),), np.int32),
            self._read("rank", attrgetter("rank"), (), np.intp),
        )
