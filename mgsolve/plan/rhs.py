"""Choose the chunks in which right-hand sides meet a factor."""

import math

import numpy as np

from mgsolve.flow.arrays import Chunks
from mgsolve.flow.retile import even_edges, sizes
from mgsolve.plan import limits
from mgsolve.plan.grids import most, split, without_gaps
from mgsolve.plan.layout import Layout, group_bytes


def plan_rhs(
    layout: Layout, chunks: Chunks, dtype: np.dtype, given: tuple[int, ...], solved: tuple[int, ...]
) -> tuple[Chunks, Chunks]:
    """The chunks of b and of the solution, whose rows have the edges ``given`` and ``solved``."""
    extra = len(chunks) - 2 - len(layout.batch)
    ours, theirs = ((1,),) * extra + layout.batch, ((1,),) * -extra + chunks[:-2]
    column_bytes = most(layout.batch) * max(layout.height, 1) * dtype.itemsize
    least = layout.tile if layout.blocked else None
    room = max(group_bytes(layout.capacity) // column_bytes, least or 1)
    if layout.tile:
        width = least if least and layout.forced else room
        limits.admit(layout, sum(chunks[-1]) // width * layout.solve_tasks)
        columns = sizes(even_edges(sum(chunks[-1]), width))
    else:
        # Merging b's rows must not swell its chunks without bound; whole columns stay as they are.
        room = max(room, most(chunks[:-2] + chunks[-1:]) // len(chunks[-2]) // most(ours))
        (columns,) = split((without_gaps(chunks[-1]),), room)
    free = [without_gaps(b) if a == (1,) else (1,) for a, b in zip(ours, theirs, strict=True)]
    own = split(tuple(free), room // max(*columns, 1))
    rhs = tuple(map(_align, ours, theirs, own))
    solution = tuple(b if a == (1,) else a for a, b in zip(ours, rhs, strict=True))
    tasks = math.prod(map(len, solution)) * len(columns) * layout.solve_tasks
    limits.admit(layout, tasks, layout.tile_bytes + 2 * column_bytes * most((*own, columns)))
    return (*rhs[max(-extra, 0) :], sizes(given), columns), (*solution, sizes(solved), columns)


def _align(a: tuple[int, ...], b: tuple[int, ...], own: tuple[int, ...]) -> tuple[int, ...]:
    """b's chunks along one batch axis, given the factor's."""
    if a == (1,):
        return own
    if sum(b) == 1:
        return (1,)
    if math.isnan(sum(a)) and len(a) != len(b):
        raise ValueError(
            f"a has {len(a)} chunks of unknown size along a batch axis, and b has {len(b)}; call "
            ".compute_chunk_sizes() on both."
        )
    return a
