"""A CuPy array of shape (..., m, n), as the address and strides that CUDA routines take."""

from __future__ import annotations

import itertools
import math
from typing import Any

import cupy

from mgsolve.backends.protocol import Array


class Stack:
    """``count`` matrices of m×n. ``step``, ``down`` and ``across`` are strides in elements.

    Batch axes that no single stride describes are copied, so ``array`` may not be the one given.
    That never happens to a block of an array from ``empty``.
    """

    __slots__ = ("across", "array", "count", "down", "dtype", "m", "n", "ptr", "step")

    def __init__(self, array: Array) -> None:
        *batch, m, n = array.shape
        if array.flags.c_contiguous:
            step, down, across = m * n, n, 1
        else:
            axes = _batch_axes(array)
            if any(outer != size * inner for (_, outer), (size, inner) in itertools.pairwise(axes)):
                array = cupy.ascontiguousarray(array)
                axes = _batch_axes(array)
            strides = axes[-1][1] if axes else 0, *array.strides[-2:]
            step, down, across = (stride // array.itemsize for stride in strides)
        self.array, self.dtype, self.ptr = array, array.dtype, array.data.ptr
        self.count, self.m, self.n, self.step = math.prod(batch), m, n, step
        # The stride of an axis of length 1 is arbitrary; give it the value that LAPACK expects.
        self.down = down if m > 1 else 1
        self.across = across if n > 1 else max(m, 1)

    @property
    def column_major(self) -> bool:
        return self.down == 1 and self.across >= self.m

    def address(self, index: int) -> int:
        return self.ptr + index * self.step * self.dtype.itemsize

    def __getitem__(self, index: tuple[slice, slice]) -> Stack:
        """A block of each matrix. This and the other views are quicker to make than CuPy's."""
        (top, bottom, _), (left, right, _) = index[0].indices(self.m), index[1].indices(self.n)
        first = top * self.down + left * self.across
        return self._view(first, bottom - top, right - left, self.down, self.across)

    @property
    def T(self) -> Stack:
        return self._view(0, self.n, self.m, self.across, self.down)

    def flipped(self, columns: bool) -> Stack:
        """The matrices with their rows in reverse order, and their ``columns`` too if wanted."""
        first = (self.m - 1) * self.down + columns * (self.n - 1) * self.across
        return self._view(first, self.m, self.n, -self.down, (1 - 2 * columns) * self.across)

    def _view(self, first: int, m: int, n: int, down: int, across: int) -> Stack:
        """Its ``array`` is still the whole one, which it keeps alive."""
        view = object.__new__(Stack)
        view.array, view.dtype, view.count, view.step = (
            self.array,
            self.dtype,
            self.count,
            self.step,
        )
        view.ptr = self.ptr + first * self.dtype.itemsize
        view.m, view.n, view.down, view.across = m, n, down, across
        return view


def empty(shape: tuple[int, ...], dtype: Any) -> Array:
    """Allocate a stack of column-major matrices."""
    return cupy.empty((*shape[:-2], shape[-1], shape[-2]), dtype).swapaxes(-1, -2)


def _batch_axes(array: Array) -> list[tuple[int, int]]:
    pairs = zip(array.shape[:-2], array.strides[:-2], strict=True)
    return [(size, stride) for size, stride in pairs if size != 1]
