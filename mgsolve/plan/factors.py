"""Choose a factorization's strategy and tiles."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace

import numpy as np

from mgsolve import settings
from mgsolve.capacity import Capacity, capacity
from mgsolve.flow.arrays import Chunks
from mgsolve.flow.retile import edges, even_edges
from mgsolve.plan import limits, schemes
from mgsolve.plan.grids import split, without_gaps
from mgsolve.plan.layout import Layout, group_bytes
from mgsolve.plan.schemes import Scheme

_MOST_TILES = 32  # a side. A task costs Dask a millisecond, and their number grows as its cube.
_SMALLEST_TILE = 32
# For square tiles and for block columns: how many a side may be had to save memory, and how many
# should fit in it out of core.
_MOST_NARROW_TILES = {True: 64, False: 256}
_SLOTS = {True: 16, False: 7}
_SMALL_BLOCK, _LARGE_BLOCK = 32 << 20, 1 << 30  # bytes in a block of the tree
_TREE_ROOT = 36  # n×n matrices in the task at the root of the tree

_watching: ContextVar[list[Layout] | None] = ContextVar("watching", default=None)


@contextmanager
def watch() -> Iterator[list[Layout]]:
    """Collect the layouts that are planned within."""
    seen: list[Layout] = []
    token = _watching.set(seen)
    try:
        yield seen
    finally:
        _watching.reset(token)


def plan(scheme: Scheme, chunks: Chunks, dtype: np.dtype) -> Layout:
    device, forced, seen = settings.device(), settings.tile_size(), _watching.get()
    batch, (m, n) = tuple(map(without_gaps, chunks[:-2])), map(sum, chunks[-2:])
    batched = m * n == 0 or (not forced and len(chunks[-2]) == len(chunks[-1]) == 1)
    workers = capacity(device, fresh=not batched or seen is not None)
    layout = Layout(scheme, "batched", batch, (0, m), n, None, dtype, bool(forced), device, workers)
    lone = not math.isnan(sum(layout.shape)) and 0 not in layout.shape
    if scheme.core and lone and (n > (forced or n) or not layout.core_fits):
        layout = replace(_divided(layout, forced), batch=split(batch, 1))
    elif not batched:
        layout = _tiled(layout, chunks[-2:], forced)
        one = replace(layout, batch=()).tile_bytes
        layout = replace(layout, batch=split(batch, group_bytes(workers) // one))
    limits.admit_factor(layout)
    if seen is not None:
        seen.append(layout)
    return layout


def _divided(whole: Layout, forced: int | None) -> Layout:
    """For an eigenvalue or singular value problem that is not left to one call."""
    whole, workers = replace(whole, scheme=schemes.divided(whole.scheme)), whole.capacity
    largest = workers.largest_order or whole.n
    if forced:
        return replace(_blocked(whole, forced), division=(forced, min(forced, largest)))
    square = _choose_tile(replace(whole, scheme=schemes.divided(schemes.EIGH), rows=(0, whole.n)))
    room = workers.resident or workers.memory
    leaf = math.isqrt(room // (schemes.EIGH.core * whole.dtype.itemsize)) if room else largest
    division = square.tile or 1, max(min(leaf, largest), 1)
    return _choose_tile(replace(whole, division=division))


def _tiled(whole: Layout, chunks: Chunks, forced: int | None) -> Layout:
    m, n, scheme, row_chunks = whole.m, whole.n, whole.scheme, chunks[0]
    if scheme.borrows and not forced and _will_do(chunks, whole):
        lean = replace(scheme, steered=scheme.steered - 1)
        return replace(
            whole, scheme=lean, strategy="blocked", rows=edges(row_chunks), tile=chunks[1][0]
        )
    if scheme.core and m == n:
        return replace(whole, strategy="single", tile=n)
    if scheme.tree and len(rows := _tree_rows(whole, row_chunks, forced)) > 3:
        return replace(whole, strategy="tree", rows=rows, tile=max(n, forced or 1024))
    return _blocked(whole, forced) if forced else _choose_tile(whole)


def _will_do(chunks: Chunks, whole: Layout) -> bool:
    """Can these chunks serve as tiles? They must be evenly wide, and few or else large."""
    down, across = chunks
    even = 0 not in (*down, *across) and set(across[:-1]) <= {across[0]} and across[-1] <= across[0]
    large = down[0] * across[0] * whole.dtype.itemsize >= _SMALL_BLOCK
    return even and (large or len(down) * len(across) <= 64)


def _blocked(whole: Layout, tile: int) -> Layout:
    # A narrow matrix's tiles are the taller for it.
    height = tile**2 // min(tile, whole.n) if whole.scheme.grid and not whole.forced else tile
    square = whole.scheme.triangle or whole.scheme.grid
    limits.admit(whole, max(whole.m // height * square, whole.n // tile))
    rows = even_edges(whole.m, height) if square else whole.rows
    return replace(whole, strategy="blocked", rows=rows, tile=tile)


def _tree_rows(whole: Layout, row_chunks: tuple[int, ...], forced: int | None) -> tuple[int, ...]:
    """n rows, and then blocks of n or more that follow the input's chunks. Empty if not skinny."""
    m, n, workers = whole.m, whole.n, whole.capacity
    row_bytes = n * whole.dtype.itemsize
    skinny = n <= (forced or (4096 if workers.gpu else 1024)) or m >= 16 * n
    if not skinny or (workers.memory and _TREE_ROOT * n * row_bytes > workers.memory):
        return ()
    if forced:
        limits.admit(whole, schemes.TREE_TASKS_PER_BLOCK * (m // max(n, forced) - 1))
        rows = [0, n, *range(n + max(n, forced), m + 1, max(n, forced))]
    else:
        least, most = (max(2 * n, size // row_bytes) for size in _block_bytes(workers))
        limits.admit(whole, m // (3 * most))
        rows = [0, n]
        for edge in edges(row_chunks):
            start, length = rows[-1], edge - rows[-1]
            if length >= least:
                count = max(length // most, 1)
                rows += [start + length * i // count for i in range(1, count + 1)]
    if m - rows[-1] < n:
        rows.pop()
    return (*rows, m)


def _block_bytes(workers: Capacity) -> tuple[int, int]:
    """The size up to which the tree merges chunks, and the size to which it splits them."""
    large = _LARGE_BLOCK if workers.gpu else _SMALL_BLOCK
    if workers.memory:
        large = min(large, workers.memory // 64)
    # Every block costs a GPU some milliseconds, but on several workers merging chunks moves them.
    return large if workers.workers == 1 else min(_SMALL_BLOCK, large), large


def _choose_tile(whole: Layout) -> Layout:
    """The first size from ``_best_tile`` down that suits the workers' memory."""
    triangle, workers = whole.scheme.triangle or whole.scheme.grid, whole.capacity
    tile = _best_tile(triangle, whole.n, workers)
    if workers.gpu and workers.workers == 1 and whole.m >= whole.n >= 32768:
        # Wider columns are swapped less often, but a few of them are held twice.
        room = workers.resident or workers.memory or 0
        if 3 * whole.m * whole.n * whole.dtype.itemsize <= room:
            tile = max(tile, whole.scheme.lone_tile)
    while workers.memory and tile > _SMALLEST_TILE:
        one = _blocked(replace(whole, batch=()), tile)
        smaller = _smaller(tile)
        # A few tasks should fit at once, and out of core a group of tiles too. But not at the price
        # of so many tasks that the graph takes longer to schedule than to run.
        crowded = one.out_of_core and _SLOTS[triangle] * one.tile_bytes > (workers.resident or 0)
        wanted = crowded or 3 * one.task_bytes > workers.memory
        affordable = whole.n / smaller <= _MOST_NARROW_TILES[triangle]
        if one.task_bytes <= 0.9 * workers.memory and not (wanted and affordable):
            break
        tile = smaller if affordable else max(smaller, tile - 256)
    return _blocked(whole, tile)


def _best_tile(triangle: bool, n: int, workers: Capacity) -> int:
    """Large enough that a task outlasts Dask's overhead, small enough to keep all workers busy."""
    if not workers.gpu:
        tile = 2048 if n <= 2048 else 1024 if triangle else 512
    elif triangle:
        tile = 4096 if 8192 < n < 32768 else 8192 if n < 131072 else 12288
    elif workers.workers > 4 and n >= 32768:
        # The chain of panels sets the pace, and benchmarks/scaling_model finds it shortest here.
        return max(3072 if n < 131072 else 2560, 256 * -(-n // (256 * 3 * _MOST_TILES)))
    else:
        tile = 8192 if n <= 8192 else 2048 if n < 32768 else 3072
    return max(tile, 256 * -(-n // (256 * _MOST_TILES)))


def _smaller(tile: int) -> int:
    """The next of 4096, 3072, 2048, 1536 and so on, which cut up the usual chunks evenly."""
    power = 1 << (tile - 1).bit_length() - 1
    return max(power * 3 // 2 if power * 3 // 2 < tile else power, _SMALLEST_TILE)
