"""The polar decomposition."""

from functools import partial
from operator import attrgetter
from typing import Any

import dask.array as da

from mgsolve import checks, methods, operands
from mgsolve.algorithms.factored import Shortcut
from mgsolve.algorithms.spectral import polar
from mgsolve.factors.base import Factor
from mgsolve.flow.retile import sizes
from mgsolve.plan import limits


class Polar(Factor):
    """A wide matrix is factored as its conjugate transpose."""

    def __init__(self, a: Any, side: str, errors: str) -> None:
        checks.errors(errors)
        a = operands.matrices(a, square=False)
        self._wide = a.shape[-2] < a.shape[-1]
        a = operands.transposed(a, conjugate=True) if self._wide else a
        self._short = (side == "right") != self._wide
        if self._short or a.shape[-2] == a.shape[-1]:
            self._shortcut = Shortcut("polar", ("u", "p"), {"left": not self._short})
        self._start(methods.polar(), [a], errors)

    def unitary(self) -> da.Array:
        u = self._read_matrix("u", attrgetter("U"))
        return operands.transposed(u, conjugate=True) if self._wide else u

    def hermitian(self) -> da.Array:
        layout, short = self._layout, self._short
        edges = sizes(layout.columns if short else layout.rows)
        advice = "The p of this side is a huge square; ask for the other side"
        size = max(edges) ** 2 * layout.dtype.itemsize
        limits.admit(layout, layout.blocks * len(edges) ** 2, size, "" if short else advice)
        reader = partial(polar.hermitian, side="right" if short else "left")
        return self._read("p", reader, (edges, edges), layout.dtype)
