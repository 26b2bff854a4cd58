"""Cut a matrix into the tiles that a variant asks for, in sizes that suit the workers."""

import math
from dataclasses import replace

from mgsolve.capacity import Capacity
from mgsolve.flow.arrays import Chunks
from mgsolve.flow.retile import edges, even_edges
from mgsolve.flow.tiles import Structure
from mgsolve.plan import emulation, limits
from mgsolve.plan.grids import split
from mgsolve.plan.layout import Layout, group_bytes, polynomial
from mgsolve.plan.variants import Recursion, Storage, Tiling

_MOST_TILES = 32  # a side. A task costs Dask a millisecond, and their number grows as its cube.
_SMALLEST_TILE = 32
# For square tiles and for block columns: how many a side may be had to save memory, and how many
# should fit in it out of core.
_MOST_NARROW_TILES = {True: 64, False: 256}
_SLOTS = {True: 16, False: 7}
_SMALL_BLOCK, _LARGE_BLOCK = 32 << 20, 1 << 30  # bytes in a block of the tree
_ONE_CALL_ROOM = 6  # matrices that must fit a worker, for one to be a single tile
_TREE_ROOT = 36  # n×n matrices in the task at the root of the tree
_MOST_INVERSE_BLOCKS = 8  # They leave a sixteenth of the arithmetic on zeros.


def inverse_edges(layout: Layout) -> tuple[int, ...]:
    """Choose the blocks in which an inverse is made. A large tile is cut up for that."""
    narrowest = 2048 if layout.capacity.gpu else 256  # whose calls are not mostly overhead
    count = min(layout.n // narrowest, _MOST_INVERSE_BLOCKS)
    if layout.across > 1 or count < 2:
        return layout.columns
    return even_edges(layout.n, 64 * -(-layout.n // (64 * count)))


def is_whole(chunks: Chunks, forced: int | None) -> bool:
    """Are the matrices left whole? Empty ones always are, and no others if a tile size is set."""
    down, across = chunks[-2:]
    return sum(down) * sum(across) == 0 or (not forced and len(down) == len(across) == 1)


def tiled(whole: Layout, chunks: Chunks, forced: int | None) -> Layout | None:
    """``whole`` cut as its variant says, or None if that does not suit the matrix's ``chunks``."""
    if whole.storage.tiling is Tiling.WHOLE:
        return whole if is_whole(chunks, forced) else None
    if whole.cost.steering and whole.cost.steering.recursion:
        return _divided(whole, whole.cost.steering.recursion, forced)
    if not (layout := _cut(whole, chunks, forced)):
        return None
    one = replace(layout, batch=()).tile_bytes
    return replace(layout, batch=split(layout.batch, group_bytes(whole.capacity) // one))


def _cut(whole: Layout, chunks: Chunks, forced: int | None) -> Layout | None:
    match whole.storage.tiling:
        case Tiling.ONE_TILE:
            return replace(whole, tile=whole.n)
        case Tiling.CHUNKS:
            suitable = not forced and _will_do(chunks, whole)
            return replace(whole, rows=edges(chunks[0]), tile=chunks[1][0]) if suitable else None
        case Tiling.ROWS:
            rows = _tree_rows(whole, chunks[0], forced)
            tile = max(whole.n, forced or 1024)
            return replace(whole, rows=rows, tile=tile) if len(rows) > 3 else None
    return _blocked(whole, forced) if forced else _choose_tile(whole)


def _divided(whole: Layout, recursion: Recursion, forced: int | None) -> Layout | None:
    """Each matrix takes its own course, so the size of the batch must be known."""
    if math.isnan(sum(whole.shape)) or 0 in whole.shape:
        return None
    workers = whole.capacity
    largest = workers.largest_order or whole.n
    if forced:
        layout = replace(_blocked(whole, forced), division=(forced, min(forced, largest)))
    else:
        storage = Storage(Tiling.SQUARES, Structure.HERMITIAN)
        variant = replace(whole.variant, storage=storage, cost=recursion.split)
        square = _choose_tile(replace(whole, variant=variant, rows=(0, whole.n)))
        room, each = workers.room, recursion.workspace
        base_case = math.isqrt(room // (each * whole.dtype.itemsize)) if room else largest
        division = square.tile or 1, max(min(base_case, largest), 1)
        layout = _choose_tile(replace(whole, division=division))
    return replace(layout, batch=split(whole.batch, 1))


def _will_do(chunks: Chunks, whole: Layout) -> bool:
    """Can these chunks serve as tiles? They must be evenly wide, and few or else large."""
    down, across = chunks
    even = 0 not in (*down, *across) and set(across[:-1]) <= {across[0]} and across[-1] <= across[0]
    large = down[0] * across[0] * whole.dtype.itemsize >= _SMALL_BLOCK
    return even and (large or len(down) * len(across) <= 64)


def _blocked(whole: Layout, tile: int) -> Layout:
    square = whole.storage.tiling is Tiling.SQUARES
    # A narrow matrix's tiles are the taller for it.
    stretched = square and not whole.triangle and not whole.forced
    height = tile**2 // min(tile, whole.n) if stretched else tile
    limits.admit(whole, max(whole.m // height * square, whole.n // tile))
    rows = even_edges(whole.m, height) if square else whole.rows
    return replace(whole, rows=rows, tile=tile)


def _tree_rows(whole: Layout, row_chunks: tuple[int, ...], forced: int | None) -> tuple[int, ...]:
    """n rows, and then blocks of n or more that follow the input's chunks. Empty if not skinny."""
    m, n, workers = whole.m, whole.n, whole.capacity
    row_bytes = n * whole.dtype.itemsize
    skinny = n <= (forced or (4096 if workers.gpu else 1024)) or m >= 16 * n
    if not skinny or (workers.memory and _TREE_ROOT * n * row_bytes > workers.memory):
        return ()
    if forced:
        limits.admit(whole, polynomial(whole.cost.factor_tasks, m // max(n, forced) - 1))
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
    squares, workers = whole.storage.tiling is Tiling.SQUARES, whole.capacity
    tile = _best_tile(squares, whole.n, workers)
    if workers.gpu and workers.workers == 1 and whole.m >= whole.n >= 32768:
        # Wider columns are swapped less often, but a few of them are held twice.
        room = workers.room or 0
        if 3 * whole.m * whole.n * whole.dtype.itemsize <= room:
            tile = max(tile, whole.storage.lone_tile)
    if _one_call_is_faster(whole):
        tile = max(tile, whole.n)
    tile = _for_emulation(whole, tile)
    while workers.memory and tile > _SMALLEST_TILE:
        one = _blocked(replace(whole, batch=()), tile)
        smaller = _smaller(tile)
        # A few tasks should fit at once, and out of core a group of tiles too. But not at the price
        # of so many tasks that the graph takes longer to schedule than to run.
        crowded = one.out_of_core and _SLOTS[squares] * one.tile_bytes > (workers.resident or 0)
        wanted = crowded or 3 * one.task_bytes > workers.memory
        affordable = whole.n / smaller <= _MOST_NARROW_TILES[squares]
        if one.task_bytes <= 0.9 * workers.memory and not (wanted and affordable):
            break
        tile = smaller if affordable else max(smaller, tile - 256)
    return _blocked(whole, tile)


def _for_emulation(whole: Layout, tile: int) -> int:
    """Wider tiles, if only they make emulation worthwhile, and a lone worker has ample room."""
    workers, fewest = whole.capacity, 2 if whole.storage.tiling is Tiling.SQUARES else 4
    for wider in whole.storage.emulated_tiles if workers.workers == 1 else ():
        if tile <= wider <= min(whole.m, whole.n) / fewest:
            wide = _blocked(replace(whole, batch=()), wider)
            ample = 3 * wide.task_bytes <= (workers.memory or math.inf) and not wide.out_of_core
            if ample and wide.mode and not emulation.pays_when_small(wide):
                return wider
    return tile


def _one_call_is_faster(whole: Layout) -> bool:
    """Would a lone GPU finish the whole matrix so soon that tiles could only add overhead?"""
    workers = whole.capacity
    room = workers.room or math.inf
    fits = _ONE_CALL_ROOM * whole.matrix_bytes <= room
    fits &= 3 * whole.cost.tiles_per_task * whole.matrix_bytes <= (workers.memory or math.inf)
    lone = workers.gpu and workers.workers == 1
    return lone and fits and whole.seconds < whole.storage.one_call_seconds


def _best_tile(squares: bool, n: int, workers: Capacity) -> int:
    """Large enough that a task outlasts Dask's overhead, small enough to keep all workers busy."""
    if not workers.gpu:
        tile = 2048 if n <= 2048 else 1024 if squares else 512
    elif squares:
        tile = 4096 if 8192 < n < 32768 else 8192 if n < 131072 or workers.workers > 2 else 12288
    elif workers.workers > 4 and n >= 32768:
        # The chain of panels sets the pace, and benchmarks/scaling_model finds it shortest here.
        return max(3072 if n < 131072 else 2048, 256 * -(-n // (256 * 3 * _MOST_TILES)))
    else:
        tile = 8192 if n <= 8192 else 2048 if n < 32768 else 3072
    return max(tile, 256 * -(-n // (256 * _MOST_TILES)))


def _smaller(tile: int) -> int:
    """The next of 4096, 3072, 2048, 1536 and so on, which cut up the usual chunks evenly."""
    power = 1 << (tile - 1).bit_length() - 1
    return max(power * 3 // 2 if power * 3 // 2 < tile else power, _SMALLEST_TILE)
