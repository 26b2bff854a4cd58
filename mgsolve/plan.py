"""From shape and chunks to a strategy, or to a refusal before any graph is built."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import numpy as np
from dask.utils import format_bytes

from mgsolve import settings
from mgsolve.capacity import Capacity, capacity
from mgsolve.flow.arrays import Chunks
from mgsolve.flow.retile import even_edges, sizes

_MOST_TILES = 32  # a side. A task costs Dask a millisecond, and their number grows as its cube.
_SMALLEST_TILE = 32
_TILE_BYTES = 256 << 20  # Small matrices and right-hand sides are grouped into tiles of this size.


@dataclass(frozen=True)
class Scheme:
    """How a blocked factorization is tiled, and what it costs.

    Task counts are polynomials in the number of tiles across, from the constant term up.
    """

    triangle: bool
    """Square tiles of the lower triangle, or else full-height block columns."""
    tiles_per_task: int
    factor_tasks: tuple[float, ...]
    solve_tasks: tuple[float, ...]
    """For one block column of right-hand sides."""


CHOLESKY = Scheme(True, 4, factor_tasks=(2, 7 / 3, 3 / 2, 1 / 6), solve_tasks=(0, 3, 1))
TRIANGLE = Scheme(True, 3, factor_tasks=(2, 3, 1), solve_tasks=(0, 5 / 2, 1 / 2))
LU = Scheme(False, 3, factor_tasks=(2, 7 / 2, 1 / 2), solve_tasks=(2, 2))


@dataclass(frozen=True)
class Layout:
    """The planner's decision. ``tile`` is None for the batched strategy."""

    scheme: Scheme
    batch: Chunks
    m: int
    n: int
    dtype: np.dtype
    tile: int | None
    forced: bool
    device: str
    capacity: Capacity

    @property
    def shape(self) -> tuple[int, ...]:
        return (*map(sum, self.batch), self.m, self.n)

    @property
    def columns(self) -> tuple[int, ...]:
        return even_edges(self.n, self.tile or max(self.n, 1))

    @property
    def across(self) -> int:
        return -(-self.n // self.tile) if self.tile else 1

    @property
    def rows(self) -> tuple[int, ...]:
        return self.columns if self.scheme.triangle else (0, self.m)

    @property
    def blocks(self) -> int:
        return math.prod(map(len, self.batch))

    @property
    def tile_bytes(self) -> int:
        return _most(self.batch) * self.rows[1] * self.columns[1] * self.dtype.itemsize

    @property
    def task_bytes(self) -> int:
        return self.tile_bytes * (self.scheme.tiles_per_task if self.tile else 2)

    @property
    def peak_bytes(self) -> int:
        """On one worker, beyond the input, if the factor is kept and nothing spills."""
        across, workers = self.across, self.capacity.workers
        tiles = self.blocks * (across * (across + 1) // 2 if self.scheme.triangle else across)
        share = -(-tiles // workers)
        if not self.tile:
            return share * self.tile_bytes
        # Each thread writes a new tile while the one it replaced last is yet to be freed. On
        # several workers, each also holds copies of the current panel and of the next.
        working = 2 * min(self.capacity.threads, share)
        copies = 0 if workers == 1 else 2 * (across - 1 if self.scheme.triangle else 1)
        return (share + working + copies) * self.tile_bytes

    @property
    def factor_tasks(self) -> int:
        return self.blocks * self._count(self.scheme.factor_tasks)

    @property
    def solve_tasks(self) -> int:
        """For one block of the batch and one of columns."""
        return self._count(self.scheme.solve_tasks)

    def _count(self, terms: tuple[float, ...]) -> int:
        return round(sum(c * self.across**p for p, c in enumerate(terms))) if self.tile else 1

    def admit(self, tasks: int, task_bytes: int = 0) -> None:
        """Refuse work that cannot run."""
        limit, memory = settings.max_tasks(), self.capacity.memory
        if memory and task_bytes > memory:
            remedy = (
                'Set mgsolve.tile-size lower, or to "auto"'
                if self.forced
                else "Rechunk the input into smaller chunks, splitting its matrix axes if need be"
            )
            raise ValueError(
                f"One task would need {format_bytes(task_bytes)}, but a worker has only "
                f"{format_bytes(memory)} of memory. {remedy}. If the workers are larger than that, "
                "set mgsolve.worker-memory."
            )
        if tasks > limit:
            remedy = (
                'Set mgsolve.tile-size higher, or to "auto"'
                if self.forced
                else "Rechunk the input into larger chunks, or use workers with more memory"
            )
            raise ValueError(
                f"This would take about {tasks:,} tasks, past the limit of {limit:,}. {remedy}, or "
                "raise mgsolve.max-tasks."
            )


def plan(scheme: Scheme, chunks: Chunks, dtype: np.dtype) -> Layout:
    device, tile = settings.device(), settings.tile_size()
    m, n = map(sum, chunks[-2:])
    batch, forced, seen = tuple(map(_without_gaps, chunks[:-2])), tile is not None, _watching.get()
    batched = m * n == 0 or (not forced and len(chunks[-2]) == len(chunks[-1]) == 1)
    workers = capacity(device, fresh=not batched or seen is not None)
    if batched:
        tile = None
    else:
        tile = tile or _choose_tile(scheme, m, n, dtype, workers)
        area = min(tile, n) * (min(tile, m) if scheme.triangle else m)
        batch = _split(batch, _group_bytes(workers) // (area * dtype.itemsize))
    layout = Layout(scheme, batch, m, n, dtype, tile, forced, device, workers)
    layout.admit(layout.factor_tasks, layout.task_bytes)
    if seen is not None:
        seen.append(layout)
    return layout


def plan_sides(layout: Layout, chunks: Chunks, dtype: np.dtype) -> tuple[Chunks, Chunks]:
    """The chunks in which right-hand sides meet the factor, and those of the solution."""
    extra = len(chunks) - 2 - len(layout.batch)
    ours, theirs = ((1,),) * extra + layout.batch, ((1,),) * -extra + chunks[:-2]
    column_bytes = max(_most(layout.batch) * layout.rows[1], 1) * dtype.itemsize
    room = max(_group_bytes(layout.capacity) // column_bytes, layout.tile or 1)
    k = sum(chunks[-1])
    if layout.tile:
        columns = sizes(even_edges(k, layout.tile if layout.forced else room))
    else:
        # Merging b's rows must not swell its chunks without bound; whole columns stay as they are.
        room = max(room, _most(chunks[:-2] + chunks[-1:]) // len(chunks[-2]) // _most(ours))
        (columns,) = _split((_without_gaps(chunks[-1]),), room)
    free = [_without_gaps(b) if a == (1,) else (1,) for a, b in zip(ours, theirs, strict=True)]
    own = _split(tuple(free), room // max(*columns, 1))
    sides = tuple(map(_align, ours, theirs, own))
    solution = tuple(b if a == (1,) else a for a, b in zip(ours, sides, strict=True))
    tasks = math.prod(map(len, solution)) * len(columns) * layout.solve_tasks
    layout.admit(tasks, layout.tile_bytes + 2 * column_bytes * _most((*own, columns)))
    rows = sizes(layout.rows)
    return (*sides[max(-extra, 0) :], rows, columns), (*solution, rows, columns)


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


def _choose_tile(scheme: Scheme, m: int, n: int, dtype: np.dtype, workers: Capacity) -> int:
    """Large enough that a task outlasts Dask's overhead, small enough that a few tasks fit."""
    if not workers.gpu:
        tile = 2048 if n <= 2048 else 1024 if scheme.triangle else 512
    elif scheme.triangle:
        tile = 4096 if 8192 < n < 32768 else 8192
    else:
        tile = 8192 if n <= 8192 else 2048 if n < 32768 else 3072
    tile = max(tile, 256 * -(-n // (256 * _MOST_TILES)))

    def need(tile: int) -> int:
        height = min(tile, m) if scheme.triangle else m
        return scheme.tiles_per_task * height * min(tile, n) * dtype.itemsize

    while workers.memory and tile > _SMALLEST_TILE and need(tile) > workers.memory // 3:
        tile = tile * 3 // 4 // _SMALLEST_TILE * _SMALLEST_TILE or _SMALLEST_TILE
    return tile


def _group_bytes(workers: Capacity) -> int:
    return min(_TILE_BYTES, workers.memory // 16) if workers.memory else _TILE_BYTES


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


def _without_gaps(axis: tuple[int, ...]) -> tuple[int, ...]:
    return axis if math.isnan(sum(axis)) else tuple(filter(None, axis)) or (0,)


def _most(chunks: Chunks) -> int:
    """The size of the largest chunk, counting an unknown or empty axis as 1."""
    return math.prod(1 if math.isnan(sum(axis)) else max(*axis, 1) for axis in chunks)


def _split(chunks: Chunks, limit: int) -> Chunks:
    """Split chunks, along the outer axes first, until none has more than ``limit`` elements."""
    axes = list(chunks)
    for i, axis in enumerate(chunks):
        if not math.isnan(sum(axis)):
            step = max(limit // _most((*axes[:i], *axes[i + 1 :])), 1)
            axes[i] = tuple(part for size in axis for part in sizes(even_edges(size, step)))
    return tuple(axes)
