"""The planner's decision, and what it costs."""

import math
from dataclasses import dataclass

import numpy as np

from mgsolve.capacity import Capacity
from mgsolve.flow.arrays import Chunks
from mgsolve.flow.budget import admit_tasks
from mgsolve.flow.order import LOOK_AHEAD
from mgsolve.flow.remote import Crew
from mgsolve.flow.retile import even_edges, sizes
from mgsolve.flow.tasks import Route
from mgsolve.plan.grids import most
from mgsolve.plan.schemes import TREE_TASKS_PER_BLOCK, Scheme

ASK_FOR_LESS = 'Ask for the reduced factors, with full_matrices=False or mode="reduced"'
_GROUP_BYTES = 256 << 20


def group_bytes(workers: Capacity) -> int:
    """Small matrices and right-hand sides are grouped into tiles of this size."""
    return min(_GROUP_BYTES, workers.memory // 16) if workers.memory else _GROUP_BYTES


@dataclass(frozen=True)
class Layout:
    scheme: Scheme
    strategy: str
    """One of "batched", "blocked", "tree" or "single"."""
    batch: Chunks
    rows: tuple[int, ...]
    """The edges of the tiles."""
    n: int
    tile: int | None
    """The width of a tile, which may exceed n, or None for the batched strategy."""
    dtype: np.dtype
    forced: bool
    device: str
    capacity: Capacity
    division: tuple[int, int] | None = None
    """For spectral divide and conquer, the side of its square tiles and the order of a leaf."""

    @property
    def label(self) -> str:
        """The strategy as users hear of it."""
        return "steered" if self.tile and self.scheme.steered else self.strategy

    @property
    def m(self) -> int:
        return self.rows[-1]

    @property
    def shape(self) -> tuple[int, ...]:
        return (*map(sum, self.batch), self.m, self.n)

    @property
    def columns(self) -> tuple[int, ...]:
        return self.cut(self.n)

    def cut(self, width: int) -> tuple[int, ...]:
        """The edges of the tiles across a result of this width."""
        if self.tile and width > self.n:
            admit_tasks(width // self.tile, ASK_FOR_LESS)
        return even_edges(width, self.tile or max(width, 1))

    @property
    def across(self) -> int:
        return -(-self.n // self.tile) if self.tile else 1

    @property
    def height(self) -> int:
        """That of the tallest tile."""
        return max(sizes(self.rows))

    @property
    def blocks(self) -> int:
        return math.prod(map(len, self.batch))

    @property
    def tile_bytes(self) -> int:
        return (
            most(self.batch) * self.height * min(self.tile or self.n, self.n) * self.dtype.itemsize
        )

    @property
    def core_bytes(self) -> int:
        return self.scheme.core * self.n**2 * self.dtype.itemsize

    @property
    def task_bytes(self) -> int:
        # Besides its input, a batched task holds the factor, and an iteration its working copies.
        copies = self.scheme.tiles_per_task if self.tile else 4 if self.scheme.core else 2
        return copies * self.tile_bytes

    @property
    def peak_bytes(self) -> int:
        """On one worker, beyond the input, if the factor is kept. It spills what is over."""
        across, workers, each = self.across, self.capacity.workers, self._tile_count
        share = -(-self.blocks * each // workers)
        if not self.tile:
            return share * self.tile_bytes + self.core_bytes
        # Each thread writes a new tile while the one it replaced last is yet to be freed. On
        # several workers, each also holds copies of the current panel and of those ahead of it.
        working = 2 * min(self.capacity.threads, share)
        copies = 0 if workers == 1 else across if self.scheme.triangle else LOOK_AHEAD + 1
        copies = min(copies, each - 1)
        steered = self.blocks * self._steered_bytes // workers
        return max((share + working + copies) * self.tile_bytes, self.core_bytes, steered)

    @property
    def _tile_count(self) -> int:
        across = self.across
        return across * (across + 1) // 2 if self.scheme.triangle else across * (len(self.rows) - 1)

    @property
    def _steered_bytes(self) -> int:
        """What a steered program holds. After a QR it works on R alone."""
        share = self.n / self.m if self.division else 1
        return int(self.scheme.steered * share * self._tile_count * self.tile_bytes)

    @property
    def crew(self) -> Crew:
        """One task runs a steered program if there is no more than one worker and it has room."""
        workers, room = self.capacity.workers, self.capacity.resident or self.capacity.memory
        tight = bool(room and self._steered_bytes > workers * room)
        lone = workers == 1 or self.strategy == "batched"
        return Crew(self.device, workers, lone and not tight, tight)

    @property
    def bands(self) -> int:
        """One for each worker, or more if a few would not fit in its memory together."""
        if not self.tile or self.crew.alone:
            return 1
        room = (self.capacity.resident or self.capacity.memory or math.inf) / 4
        return max(self.capacity.workers, math.ceil(self._tile_count * self.tile_bytes / room))

    @property
    def out_of_core(self) -> bool:
        resident = self.capacity.resident
        return self.strategy == "blocked" and bool(resident and self.peak_bytes > resident)

    @property
    def route(self) -> Route:
        """Out of core, the group of tiles that stays is the largest with room for those passing."""
        workers = self.capacity.workers
        if self.scheme.steered and not (self.division and self.m > self.n):
            return Route(alone=self.crew.alone)
        if not self.out_of_core:
            blocked = self.strategy == "blocked"
            return Route(workers if blocked else 1, alone=blocked and workers == 1)
        slots = (self.capacity.resident or 0) // self.tile_bytes
        if self.scheme.triangle:  # Each step brings in a row and a column of tiles.
            room = workers * max(slots - 2 * self.capacity.threads, 0)
            return Route(side=max(math.isqrt(room + workers**2) - workers, 1))
        # A replaced column is freed late, and the next group starts before this one ends.
        return Route(side=workers * max((slots + 1) // 4, 1))

    def weight(self, block: tuple[int, ...]) -> int:
        """The flops for this block of the batch over those for one real matrix."""
        count = most(tuple((axis[i],) for axis, i in zip(self.batch, block, strict=True)))
        return count * (4 if self.dtype.kind == "c" else 1)

    @property
    def factor_tasks(self) -> int:
        # A panel takes one more task for each other worker that gets it.
        ring = 1 if self.scheme.triangle else self.route.workers
        relays = sum(min(ring - 1, later) for later in range(self.across))
        if self.scheme.steered:  # The most that it submits at once is a step of an iteration.
            across = -(-self.n // self.division[0]) if self.division else self.across
            return self.blocks * 5 * self._tile_count + 2 * across**3 * (not self.scheme.borrows)
        return self.blocks * (self._count(self.scheme.factor_tasks) + relays)

    @property
    def solve_tasks(self) -> int:
        """For one block of the batch and one of columns."""
        return self._count(self.scheme.solve_tasks)

    def _count(self, terms: tuple[float, ...]) -> int:
        if self.strategy == "tree":
            return TREE_TASKS_PER_BLOCK * (len(self.rows) - 1)
        return round(sum(c * self.across**p for p, c in enumerate(terms))) if self.tile else 1

    @property
    def past_largest_order(self) -> bool:
        return bool(self.scheme.core) and self.n > (self.capacity.largest_order or self.n)

    @property
    def core_fits(self) -> bool:
        memory = self.capacity.memory or math.inf
        return self.core_bytes <= memory and not self.past_largest_order
