"""Products of stacks of small matrices."""

import cupy

from mgsolve.backends.cuda.runtime.launch import launch
from mgsolve.backends.cuda.runtime.resources import Resources
from mgsolve.backends.cuda.runtime.stack import Stack
from mgsolve.backends.protocol import Array

_LARGEST = 16  # From the next size on, cuBLAS's tiles are full enough.
_FEWEST_ENTRIES = 1 << 12  # for which a kernel is worth compiling


def matmul(resources: Resources, a: Array, b: Array) -> tuple[Array] | None:
    """Multiply two stacks of one dtype and batch shape into a row-major one, if they are small."""
    (m, k), n = a.shape[-2:], b.shape[-1]
    if max(k, min(m, n)) > _LARGEST or max(a.size, b.size) < _FEWEST_ENTRIES:
        return None
    out, left = cupy.empty((*a.shape[:-1], n), a.dtype), Stack(a)
    width = 1 if n < 4 else min(m, 4)
    arguments, items = (out, left, Stack(b), left.count, m, n), left.count * -(-m // width) * n
    launch(
        resources.device,
        "fused/matmul.multiply",
        a.dtype,
        *arguments,
        items=items,
        DEPTH=k,
        WIDTH=width,
    )
    return (out,)
