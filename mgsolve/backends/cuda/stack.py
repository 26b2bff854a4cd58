"""A CuPy array of shape (..., m, n), as the address and strides that CUDA routines take."""

import itertools
import math

import cupy
import numpy as np

from mgsolve.backends.protocol import Array

_VIEW = np.dtype([("data", "u8"), ("step", "i8"), ("down", "i8"), ("across", "i8")])


class Stack:
    """``count`` matrices of m×n. ``step``, ``down`` and ``across`` are strides in elements.

    Batch axes that no single stride describes are copied, so ``array`` may not be the one given.
    That never happens to a block of an array from ``empty``.
    """

    __slots__ = ("across", "array", "count", "down", "dtype", "m", "n", "ptr", "step")

    def __init__(self, array: Array) -> None:
        axes = _batch_axes(array)
        if any(outer != size * inner for (_, outer), (size, inner) in itertools.pairwise(axes)):
            array = cupy.ascontiguousarray(array)
            axes = _batch_axes(array)
        self.array = array
        self.dtype = array.dtype
        self.ptr = array.data.ptr
        self.count = math.prod(array.shape[:-2])
        self.m, self.n = array.shape[-2:]
        self.step = axes[-1][1] // array.itemsize if axes else 0
        # The stride of an axis of length 1 is arbitrary; give it the value that LAPACK expects.
        self.down = array.strides[-2] // array.itemsize if self.m > 1 else 1
        self.across = array.strides[-1] // array.itemsize if self.n > 1 else max(self.m, 1)

    @property
    def column_major(self) -> bool:
        return self.down == 1 and self.across >= self.m

    def address(self, index: int) -> int:
        return self.ptr + index * self.step * self.dtype.itemsize

    def view(self) -> np.ndarray:
        """The ``View`` struct of the kernels."""
        return np.array((self.ptr, self.step, self.down, self.across), _VIEW)


def _batch_axes(array: Array) -> list[tuple[int, int]]:
    pairs = zip(array.shape[:-2], array.strides[:-2], strict=True)
    return [(size, stride) for size, stride in pairs if size != 1]
