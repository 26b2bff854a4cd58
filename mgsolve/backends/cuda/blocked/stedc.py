"""Diagonalize a stack of real tridiagonal matrices by divide and conquer. See ``stedc.cu``."""

from typing import Any

import cupy

from mgsolve.backends.cuda.blocked.products import multiply
from mgsolve.backends.cuda.fused import routines
from mgsolve.backends.cuda.runtime.launch import launch
from mgsolve.backends.cuda.runtime.resources import Resources
from mgsolve.backends.cuda.runtime.stack import Stack
from mgsolve.backends.protocol import Array

_LEAF = 24  # the largest order that the fused eigh gets
_ROW_BYTES = 7 * 8 + 6 * 2  # of shared memory, for each row of a merge


def padded_order(n: int) -> int:
    """The next order that halves down to a leaf."""
    leaves = 1 << ((n - 1) // _LEAF).bit_length()
    return -(-n // leaves) * leaves


def shared_bytes(n: int) -> int:
    return _ROW_BYTES * padded_order(n)


def stedc(resources: Resources, bands: Array, info: Array, vectors: bool) -> tuple[Array, Array]:
    """Return the eigenvalues and vectors of the ``bands``, (count, 2, n), at the padded order.

    The first n of each belong to the matrix. ``info`` becomes nonzero for a failure.
    """
    (count, _, n), device, dtype = bands.shape, resources.device, bands.dtype
    padded = padded_order(n)
    size = padded >> ((n - 1) // _LEAF).bit_length()
    leaves = cupy.empty((count * padded // size, size, size), dtype)
    arguments: Any = leaves, bands, count, n, padded, size
    launch(device, "blocked/stedc.tear", dtype, *arguments, items=count, per_block=1)
    solved = routines.eigh(resources, leaves, dtype=dtype)
    assert solved
    w, z, _ = solved  # A failed leaf is NaN, which its merge reports.
    del leaves, solved
    while size < padded:
        size, merges = 2 * size, len(z) // 2
        wanted = vectors or size < padded
        factors = cupy.empty((2 * merges, size // 2, size), dtype) if wanted else None
        options = {"items": merges, "per_block": 1, "shared": _ROW_BYTES * size}
        options["threads"] = min(32 * -(-size // 32), 512)
        arguments = w, factors, info, z, bands, count, n, padded, size
        launch(device, "blocked/stedc.merge", dtype, *arguments, **options)
        if factors is not None:
            merged = cupy.empty(factors.shape, dtype)
            multiply(resources, Stack(merged), Stack(z), Stack(factors), subtract=False)
            z = merged.reshape(merges, size, size)
    return w.reshape(count, padded), z if vectors else None
