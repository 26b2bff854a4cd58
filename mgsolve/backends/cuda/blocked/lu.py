"""P A = L U across a stack of row-major squares, by recursion on the columns, as in getrf2.

In that layout a swap moves two contiguous rows.
"""

import numpy as np

from mgsolve.backends.cuda.blocked.products import multiply
from mgsolve.backends.cuda.blocked.sizes import half
from mgsolve.backends.cuda.blocked.triangular import ORDER, trsm
from mgsolve.backends.cuda.runtime.launch import launch
from mgsolve.backends.cuda.runtime.resources import Resources
from mgsolve.backends.cuda.runtime.stack import Stack
from mgsolve.backends.protocol import Array

_THREADS = 512
_WIDEST = 32  # A wider panel would take seconds to compile.
_THREAD_BYTES = 256  # of a panel, in each thread's registers
_ANY_DTYPE = np.dtype(np.float64)  # for the kernel that touches only integers


def largest_order(dtype: np.dtype) -> int:
    """Above this order not even two columns fit the registers of a block."""
    return _THREADS * _THREAD_BYTES // (2 * max(dtype.itemsize, 8))


def getrf(resources: Resources, a: Stack, pivots: Array, info: Array, with_l: bool = True) -> None:
    """Overwrite ``a`` with L and U. Unless it is wanted ``with_l``, L lacks some of the swaps."""

    def swap(columns: slice, start: int, stop: int) -> None:
        part = a[:, columns]
        arguments = part, pivots, a.count, a.n, part.n, start, stop
        launch(resources.device, "blocked/swaps.laswp", a.dtype, *arguments, items=a.count * part.n)

    def factor(start: int, stop: int) -> None:
        rows, width = _panel_shape(a.n - start, a.dtype)
        if stop - start <= width:
            threads = 32 * -(-(a.n - start) // (32 * rows))
            arguments = a[start:, start:stop], pivots, info, a.count, a.n, start, stop - start
            options = {"items": a.count, "per_block": 1, "threads": threads}
            options |= {"ROWS": rows, "WIDTH": width, "MOST_THREADS": _THREADS}
            launch(resources.device, "blocked/getf2.getf2", a.dtype, *arguments, **options)
            return
        unit = next(x for x in (ORDER, _WIDEST, width) if x < stop - start)
        middle = start + half(stop - start, unit)
        left, right = slice(start, middle), slice(middle, stop)
        factor(start, middle)
        swap(right, start, middle)
        trsm(resources, a[left, left], a[left, right], unit=True)
        multiply(resources, a[middle:, right], a[middle:, left], a[left, right])
        factor(middle, stop)
        if with_l or stop < a.n:
            swap(left, middle, stop)

    factor(0, a.n)


def follow_swaps(
    resources: Resources, pivots: Array, info: Array, places: Array = None, orders: Array = None
) -> None:
    """Write where the swaps take each row to ``places``, and where each came from to ``orders``."""
    arguments = places, orders, pivots, info, info.size, pivots.shape[-1]
    launch(resources.device, "blocked/swaps.follow", _ANY_DTYPE, *arguments, items=pivots.size)


def _panel_shape(m: int, dtype: np.dtype) -> tuple[int, int]:
    """Choose the rows that each thread holds of a panel of height m, and the panel's width."""
    rows = 1 << ((m - 1) // _THREADS).bit_length()
    return rows, min(_THREAD_BYTES // (rows * dtype.itemsize), _WIDEST)
