"""Which stacks the blocked algorithms take, and how they cut them up."""

from collections.abc import Iterator

import numpy as np

from mgsolve.backends.cuda.runtime.driver import Device

_MEMORY_SHARE = 1 / 32  # of the GPU's memory, for the workspace of one slice
_FEWEST = 8
_ALIGNMENT = 128  # bytes
_SMALLEST = 33  # A smaller matrix is for the fused kernels, or not worth compiling for.


def is_stack(count: int, n: int) -> bool:
    """Are there enough matrices of this order? A library's call on each is quicker for a few."""
    return n >= _SMALLEST and count >= max(_FEWEST, n // 512)


def slices(device: Device, count: int, each_bytes: int) -> Iterator[slice]:
    """Cut a stack into equal slices whose workspace, of ``each_bytes`` for a matrix, is bounded."""
    most = max(int(_MEMORY_SHARE * device.total_memory) // each_bytes, 1)
    length = -(-count // -(-count // most))
    return (slice(first, first + length) for first in range(0, count, length))


def half(n: int, unit: int) -> int:
    """Where to split n, which exceeds ``unit``: near the middle, a multiple of it from the end.

    What is left after each step then fills whole warps, and whole tiles of cuBLAS's products.
    """
    return n - max(-(-n // unit) // 2, 1) * unit


def padded(n: int, dtype: np.dtype) -> int:
    """The distance between rows of n entries at which the ends of all are aligned."""
    unit = _ALIGNMENT // dtype.itemsize
    return -(-n // unit) * unit
