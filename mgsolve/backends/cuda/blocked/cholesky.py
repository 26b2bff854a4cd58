"""A = L Lᴴ across a stack, left-looking."""

from mgsolve.backends.cuda.auxiliary.copies import copy_into
from mgsolve.backends.cuda.blocked.products import multiply
from mgsolve.backends.cuda.blocked.triangular import trsm
from mgsolve.backends.cuda.fused import teams
from mgsolve.backends.cuda.runtime.resources import Resources
from mgsolve.backends.cuda.runtime.stack import Stack
from mgsolve.backends.protocol import Array

_PANEL = 64
_MOST_GROUPS = 8  # A group's product also fills its upper triangle, so there must be this many.


def potrf(resources: Resources, array: Array, info: Array) -> None:
    """Overwrite the column-major ``array``, which is zero above its diagonal, with L.

    A large matrix is updated in groups of panels, so that the finished columns are read less often.
    """
    a = Stack(array)
    width = _PANEL * max(a.n // (_PANEL * _MOST_GROUPS), 1)
    for first in range(0, a.n, width):
        stop = min(first + width, a.n)
        _update(resources, a, 0, first, stop)
        if first and stop - first > _PANEL:
            corner = array[..., first:stop, first:stop]
            copy_into(resources.device, corner, corner, "lower")
        for start in range(first, stop, _PANEL):
            end = min(start + _PANEL, stop)
            _update(resources, a, first, start, end)
            _factor_panel(resources, a[start:, start:end], info, start)


def _update(resources: Resources, a: Stack, first: int, start: int, stop: int) -> None:
    """Update the columns from ``start`` to ``stop`` by those of L from ``first`` to ``start``."""
    if start > first:
        left = a[start:, first:start]
        multiply(resources, a[start:, start:stop], left, left[: stop - start, :].T, "b")


def _factor_panel(resources: Resources, panel: Stack, info: Array, start: int) -> None:
    n, corner = panel.n, panel[: panel.n, :]
    kernel = teams.load("potrf", panel.dtype, n, n, resources.device.ordinal)
    assert kernel
    kernel(resources, panel.count, corner, info, start)
    if panel.m > n:  # X Lᴴ = B is conj(L) Xᵀ = Bᵀ.
        trsm(resources, corner, panel[n:, :].T, conjugated=True)
