"""A CuPy array of shape (..., m, n), as the address and strides that CUDA routines take."""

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


def empty(shape: tuple[int, ...], dtype: Any) -> Array:
    """Allocate a stack of column-major matrices."""
    return cupy.empty((*shape[:-2], shape[-1], shape[-2]), dtype).swapaxes(-1, -2)


def _batch_axes(array: Array) -> list[tuple[int, int]]:
    pairs = zip(array.shape[:-2], array.strides[:-2], strict=True)
    return [(size, stride) for size, stride in pairs if size != 1]
