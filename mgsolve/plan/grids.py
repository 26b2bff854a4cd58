"""Arithmetic on chunk sizes, some of which may be unknown."""

import math
from collections import Counter

from mgsolve.flow.arrays import Chunks
from mgsolve.flow.budget import admit_tasks
from mgsolve.flow.retile import even_edges, sizes


def without_gaps(axis: tuple[int, ...]) -> tuple[int, ...]:
    return axis if math.isnan(sum(axis)) else tuple(filter(None, axis)) or (0,)


def evened(axis: tuple[int, ...]) -> tuple[int, ...]:
    """Equal chunks and a shorter last one, as Zarr needs them, of the size that covers the most."""
    if math.isnan(sum(axis)) or 0 in axis:
        return axis
    usual, _ = max(Counter(axis).items(), key=math.prod)
    even = sizes(even_edges(sum(axis), axis[0]))
    return axis if axis == even else sizes(even_edges(sum(axis), usual))


def most(chunks: Chunks) -> int:
    """The size of the largest chunk, counting an unknown or empty axis as 1."""
    return math.prod(1 if math.isnan(sum(axis)) else max(*axis, 1) for axis in chunks)


def split(chunks: Chunks, limit: int) -> Chunks:
    """Split chunks, along the outer axes first, until none has more than ``limit`` elements."""
    axes = list(chunks)
    for i, axis in enumerate(chunks):
        if not math.isnan(sum(axis)):
            step = max(limit // most((*axes[:i], *axes[i + 1 :])), 1)
            count = sum(-(-size // step) for size in axis) * math.prod(map(len, axes[:i]))
            admit_tasks(count, "Pass fewer matrices or right-hand sides at a time")
            axes[i] = tuple(part for size in axis for part in sizes(even_edges(size, step)))
    return tuple(axes)
