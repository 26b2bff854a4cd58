"""Copy a large array in pieces, on several threads. One core cannot fill a GPU's link."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

PIECE_BYTES = 8 << 20
THREADS = min(os.cpu_count() or 1, 16)  # More would only wait for the memory.


def memory_order(a: np.ndarray) -> list[int]:
    """List the axes from the one with the longest stride to the one with the shortest."""
    return sorted(range(a.ndim), key=lambda axis: -abs(a.strides[axis]))


def pieces(a: np.ndarray) -> Iterator[tuple[Any, ...]]:
    """Yield the indices of runs of ``a`` in row-major order, each of at most PIECE_BYTES."""
    step = PIECE_BYTES * len(a) // a.nbytes
    if step:
        yield from ((slice(first, first + step),) for first in range(0, len(a), step))
    else:
        yield from ((i, *rest) for i in range(len(a)) for rest in pieces(a[0]))


def copy_on_threads(out: np.ndarray, a: np.ndarray) -> None:
    """Copy ``a``, which is not empty, to ``out``."""
    order = memory_order(out)
    out, a = out.transpose(order), a.transpose(order)
    with ThreadPoolExecutor(THREADS, "mgsolve-copy") as pool:
        list(pool.map(lambda index: np.copyto(out[index], a[index]), pieces(out)))
