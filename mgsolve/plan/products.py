"""Choose the tiles of a product."""

import math
from dataclasses import dataclass, replace

import numpy as np

from mgsolve import settings
from mgsolve.flow.arrays import Chunks
from mgsolve.flow.retile import even_edges
from mgsolve.flow.schedule import Schedule
from mgsolve.plan import grouping, limits, planner
from mgsolve.plan.grids import most, split
from mgsolve.plan.layout import Layout, group_bytes
from mgsolve.plan.variants import Variant

_GPU_TILE, _HOST_TILE = 8192, 2048
_SMALL_TILE = 32 << 20  # bytes, which are too few for a task
_THIN = 16  # times less than an operand's tile has a tile of the result
_MOST_PAIRS = 8


@dataclass(frozen=True)
class ProductLayout(Layout):
    """The tiles of the result, with the edges at which the operands' inner dimension is cut."""

    inner: tuple[int, ...] = (0, 0)
    copied: int = 0
    """How many entries of each product's operands are in chunks that are not their tiles."""

    @property
    def k(self) -> int:
        return self.inner[-1]

    @property
    def seconds(self) -> float:
        return 2 * self.m * self.n * self.k / grouping.flop_rate(self.capacity, self.dtype)

    @property
    def matrix_bytes(self) -> int:
        """Those of both operands and of the result."""
        return (self.m * self.n + self.k * (self.m + self.n)) * self.dtype.itemsize

    @property
    def thin(self) -> bool:
        """Is one of the three sides so short that the large tiles should stay where they are?"""
        sides = self.height, self.columns[1], self.inner[1]
        return _THIN * min(sides) <= max(sides)

    @property
    def pair_bytes(self) -> int:
        entries = (self.height + self.columns[1]) * self.inner[1]
        return most(self.batch) * entries * self.dtype.itemsize

    @property
    def pairs(self) -> int:
        """How many products of tiles one call sums. On several workers it must gather them."""
        if self.thin and self.capacity.workers > 1:
            return 1
        room = (self.capacity.room or math.inf) / (4 * min(self.capacity.threads, 2))
        fitting = int(min(room / max(self.pair_bytes, 1), _MOST_PAIRS))
        return max(min(fitting, len(self.inner) - 1), 1)

    @property
    def task_bytes(self) -> int:
        return self.pairs * self.pair_bytes + (2 if self.tile else 1) * self.tile_bytes

    @property
    def peak_bytes(self) -> int:
        workers = self.capacity.workers
        entries = self.blocks * most(self.batch) * (self.m * self.n + self.copied)
        passing = self.capacity.threads * self.task_bytes if workers > 1 else self.tile_bytes
        return entries * self.dtype.itemsize // workers + passing

    @property
    def factor_tasks(self) -> int:
        depth, down = len(self.inner) - 1, len(self.rows) - 1
        sums = self.tile_count * (2 * -(-depth // self.pairs))
        return self.blocks * (sums + (down + self.across) * depth)

    @property
    def schedule(self) -> Schedule:
        """Several workers get a task for each call, since a group would gather too many tiles."""
        lone = self.on_lone_worker
        limits = grouping.of_solves(self, self.dtype, most(self.batch)).grouping if lone else None
        return Schedule(self.device, self.capacity.workers, lone, grouping=limits)

    @property
    def on_several_workers(self) -> bool:
        return False

    @property
    def typical_product(self) -> tuple[int, int, int, int]:
        m, k = self.height, self.inner[min(self.pairs, len(self.inner) - 1)]
        return m, self.columns[1], k, m * self.on_lone_worker


def plan_product(
    variant: Variant, batch: Chunks, a: Chunks, b: Chunks, dtype: np.dtype
) -> ProductLayout:
    """Lay out a product of matrices that have the chunks ``a`` and ``b`` along their own axes."""
    m, k, n = sum(a[0]), sum(a[1]), sum(b[1])
    forced, whole = settings.tile_size(), variant.name == "batched"
    workers = planner.workers_for(whole)
    head = variant, batch, (0, m), n, None, dtype, bool(forced), settings.device(), workers
    layout = ProductLayout(*head, may_emulate=settings.emulation(), inner=(0, k))
    if not whole:
        nbytes, tiled = (m * k + k * n) * dtype.itemsize, _tiled(layout, a, b, forced)
        if not tiled.thin and planner.is_quicker_alone(layout, nbytes):
            lone = replace(tiled, capacity=replace(workers, workers=1), spared=workers.workers - 1)
            tiled = lone if nbytes <= lone.spare_bytes else tiled
        layout = tiled
    limits.admit(layout, layout.factor_tasks if layout.tile else layout.blocks, layout.task_bytes)
    planner.noted(layout)
    return layout


def _tiled(whole: ProductLayout, a: Chunks, b: Chunks, forced: int | None) -> ProductLayout:
    lengths = whole.m, whole.k, whole.n
    sides = [forced] * 3 if forced else _sides(whole, a, b)
    limits.admit(whole, math.prod(x // side for x, side in zip(lengths, sides, strict=True)) // 8)
    rows, inner, columns = map(even_edges, lengths, sides)
    operands = (a, (rows, inner)), (b, (inner, columns))
    copied = sum(
        x[-1] * y[-1]
        for chunks, (x, y) in operands
        if (len(chunks[0]), len(chunks[1])) != (len(x) - 1, len(y) - 1)
    )
    layout = replace(whole, rows=rows, tile=sides[2], inner=inner, copied=copied)
    one = replace(layout, batch=())
    count = group_bytes(whole.capacity) // max(one.tile_bytes, one.pair_bytes)
    return replace(layout, batch=split(whole.batch, count))


def _sides(whole: ProductLayout, a: Chunks, b: Chunks) -> list[int]:
    """The tiles' three sides: squares, or for a thin product about the larger operand's chunks."""
    workers, lengths, size = whole.capacity, (whole.m, whole.k, whole.n), whole.dtype.itemsize
    tile = _GPU_TILE if workers.gpu else _HOST_TILE
    few = workers.workers > 1 and whole.m * whole.n < 2 * workers.workers * tile**2
    tile //= 2 if few or (not workers.gpu and whole.m * whole.n < 16 * tile**2) else 1
    most_bytes = min(size * _GPU_TILE**2, (workers.room or math.inf) / 16)
    if _THIN * min(lengths) > tile:
        sides = [tile] * 3
    else:
        sides = [max(a[0]), max(a[1] if whole.m >= whole.n else b[0]), max(b[1])]
    sides = [min(pair) for pair in zip(sides, lengths, strict=True)]

    def largest_bytes() -> int:
        return size * math.prod(sorted(sides)[1:])

    least_bytes = min(_SMALL_TILE, size * tile**2)
    while largest_bytes() < least_bytes and sides != list(lengths):
        shortest = min((i for i in range(3) if sides[i] < lengths[i]), key=sides.__getitem__)
        sides[shortest] = min(2 * sides[shortest], lengths[shortest])
    while largest_bytes() > most_bytes and max(sides) > 1:
        longest = max(range(3), key=sides.__getitem__)
        sides[longest] = -(-sides[longest] // 2)
    return sides
