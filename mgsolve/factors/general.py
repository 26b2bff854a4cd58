"""The eigenvalues and the functions of general square matrices."""

from operator import attrgetter
from typing import Any

import dask.array as da

from mgsolve import methods, operands
from mgsolve.factors.base import Factor
from mgsolve.plan.variants import Method


class Eig(Factor):
    """a V = V diag(w), in complex numbers."""

    def __init__(self, a: Any, vectors: bool, errors: str) -> None:
        self._start(methods.eig(vectors), [operands.matrices(a, square=True)], errors)

    def values(self) -> da.Array:
        return self._complex("eigenvalues", "w", 1)

    def vectors(self) -> da.Array:
        return self._complex("eigenvectors", "V", 2)

    def _complex(self, label: str, field: str, axes: int) -> da.Array:
        layout = self._layout
        return self._read(
            label, attrgetter(field), ((layout.n,),) * axes, layout.dtype.char.upper()
        )


class Function(Factor):
    """f(a), by a method whose record is a FunctionValue."""

    def __init__(self, a: Any, method: Method, errors: str) -> None:
        self._start(method, [operands.matrices(a, square=True)], errors)

    def value(self) -> da.Array:
        return self._read_matrix("value", attrgetter("X"))
