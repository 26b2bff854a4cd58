"""The planner's decision, and what it costs."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from mgsolve.backends.math_mode import MathMode
from mgsolve.capacity import Capacity
from mgsolve.flow.arrays import Chunks
from mgsolve.flow.budget import admit_tasks
from mgsolve.flow.order import LOOK_AHEAD
from mgsolve.flow.retile import even_edges, sizes
from mgsolve.flow.schedule import IN_ORDER, Schedule
from mgsolve.flow.tiles import Structure
from mgsolve.plan import emulation, grouping
from mgsolve.plan.grids import most
from mgsolve.plan.variants import Cost, Storage, Tiling, Variant

ASK_FOR_LESS = 'Ask for the reduced factors, with full_matrices=False or mode="reduced"'
_GROUP_BYTES = 256 << 20


def group_bytes(workers: Capacity) -> int:
    """Small matrices and right-hand sides are grouped into tiles of this size."""
    return min(_GROUP_BYTES, workers.memory // 16) if workers.memory else _GROUP_BYTES


def polynomial(coefficients: tuple[float, ...], x: int) -> int:
    return round(sum(c * x**p for p, c in enumerate(coefficients)))


@dataclass(frozen=True)
class Layout:
    """A variant, with the tiles in which it takes this input on these workers."""

    variant: Variant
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
    """For spectral divide and conquer, the side of its tiles and the order of a base case."""
    spared: int = 0
    """How many further workers there are, without which the one in ``capacity`` finishes sooner."""
    may_emulate: bool = False
    """Does the setting ``mgsolve.emulation`` allow it?"""

    @property
    def storage(self) -> Storage:
        return self.variant.storage

    @property
    def cost(self) -> Cost:
        return self.variant.cost

    @property
    def arguments(self) -> dict[str, Any]:
        """What the algorithm is told of this layout."""
        return self.variant.arguments(self) if self.variant.arguments else {}

    @property
    def algorithm(self) -> Callable[..., Any]:
        """The variant's, ready to be given the Tiles."""
        return partial(self.variant.algorithm, **self.arguments)

    @property
    def blocked(self) -> bool:
        """Are the matrices cut across, into tiles that the workers share?"""
        return self.storage.tiling in (Tiling.SQUARES, Tiling.COLUMNS, Tiling.CHUNKS)

    @property
    def triangle(self) -> bool:
        """Are only the tiles of one triangle stored?"""
        return self.storage.structure is not Structure.GENERAL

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
        """The height of the tallest tile."""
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
    def seconds(self) -> float:
        """Estimate how long one GPU takes for the arithmetic on one matrix, or give 0."""
        short, long = sorted((self.m, self.n))
        flops = self.cost.cubes * short**2 * (3 * long - short) / 2
        return flops / grouping.flop_rate(self.capacity, self.dtype)

    @property
    def mode(self) -> MathMode:
        """How the products may be computed, in the factorization and in all that uses it."""
        return emulation.mode(self)

    @property
    def matrix_bytes(self) -> int:
        return self.m * self.n * self.dtype.itemsize

    @property
    def typical_product(self) -> tuple[int, int, int, int]:
        return emulation.typical_product(self)

    @property
    def residue_bytes(self) -> int:
        return emulation.residue_bytes(self) if self.mode else 0

    @property
    def workspace_bytes(self) -> int:
        rows = self.m if self.storage.tiling is Tiling.ONE_TILE else min(self.m, self.n)
        return self.cost.workspace * rows * self.n * self.dtype.itemsize

    @property
    def task_bytes(self) -> int:
        return self.cost.tiles_per_task * self.tile_bytes

    @property
    def peak_bytes(self) -> int:
        """What one worker holds beyond the input if the factor is kept. It spills the excess."""
        across, workers, each = self.across, self.capacity.workers, self.tile_count
        share = -(-self.blocks * each // workers)
        if not self.tile:
            return share * self.tile_bytes + self.workspace_bytes
        # Each thread writes a new tile while the one it replaced last is yet to be freed. On
        # several workers, each also holds copies of the current panel and of those ahead of it.
        working = 2 * min(self.capacity.threads, share)
        copies = 0 if workers == 1 else across if self.triangle else LOOK_AHEAD + 1
        copies = min(copies, each - 1)
        steered = self.blocks * self.steered_bytes // workers
        return max((share + working + copies) * self.tile_bytes, self.workspace_bytes, steered)

    @property
    def tile_count(self) -> int:
        across = self.across
        return across * (across + 1) // 2 if self.triangle else across * (len(self.rows) - 1)

    @property
    def steered_bytes(self) -> int:
        """What a steered program holds. After a QR it works on R alone."""
        share = self.n / self.m if self.division else 1
        matrices = self.cost.steering.matrices if self.cost.steering else 0
        return int(matrices * share * self.tile_count * self.tile_bytes)

    @property
    def steering(self) -> Schedule:
        """The schedule of a steered program. One task runs it if a lone worker has the room."""
        workers, room = self.capacity.workers, self.capacity.room
        tight = bool(room and self.steered_bytes > workers * room)
        alone = (workers == 1 or not self.tile) and not tight
        grouped = self.cost.steering and self.cost.steering.grouped and not (alone or tight)
        limits = grouping.of_steps(self) if grouped else None
        return Schedule(self.device, workers, alone, side=IN_ORDER if tight else 0, grouping=limits)

    @property
    def wholly_steered(self) -> bool:
        """Does a steered program do all the work? A tall matrix that is divided has a QR first."""
        return bool(self.cost.steering) and not (self.division and self.m > self.n)

    @property
    def column_groups(self) -> int:
        """Refinement takes one for each worker, or more if a few would not fit in its memory."""
        if self.steering.alone:
            return 1
        room = (self.capacity.room or math.inf) / 4
        return max(self.capacity.workers, math.ceil(self.tile_count * self.tile_bytes / room))

    @property
    def out_of_core(self) -> bool:
        resident = self.capacity.resident
        return self.blocked and bool(resident and self.peak_bytes > resident)

    @property
    def schedule(self) -> Schedule:
        """The schedule of the tasks in the graph.

        Out of core, the group of tiles that stays is the largest with room for those passing.
        """
        device, workers, blocked = self.device, self.capacity.workers, self.blocked
        if not self.tile or self.wholly_steered:
            return Schedule(device, workers, self.steering.alone, grouping=grouping.of_factor(self))
        if not self.out_of_core:
            alone, look_ahead = blocked and workers == 1, blocked and workers > 1
            return Schedule(device, workers, alone, look_ahead, grouping=grouping.of_factor(self))
        slots = (self.capacity.resident or 0) // self.tile_bytes
        if self.triangle:  # Each step brings in a row and a column of tiles.
            room = workers * max(slots - 2 * self.capacity.threads, 0)
            return Schedule(device, workers, side=max(math.isqrt(room + workers**2) - workers, 1))
        # A replaced column is freed late, and the next group starts before this one ends.
        return Schedule(device, workers, side=workers * max((slots + 1) // 4, 1))

    @property
    def on_lone_worker(self) -> bool:
        """Are the tiles all in one worker's memory, so that calls on them may be grouped?"""
        steered_from_afar = self.cost.steering and not self.steering.alone
        lone = self.capacity.workers == 1 and not (self.out_of_core or steered_from_afar)
        return bool(self.tile) and lone

    @property
    def on_several_workers(self) -> bool:
        """Are the tiles all in the memory of several workers, whose calls may be grouped?"""
        several = self.blocked and self.capacity.workers > 1
        return several and not (self.out_of_core or self.cost.steering)

    @property
    def spare_bytes(self) -> float:
        """Half of what a worker has left beside ``peak_bytes``. Larger tasks may take that."""
        room = self.capacity.room or math.inf
        return max(room - self.peak_bytes - self.residue_bytes, 0) / 2

    @property
    def grouped_peak_bytes(self) -> int:
        """``peak_bytes``, any residues, and on several workers the old tiles that groups hold."""
        peak = self.peak_bytes + self.residue_bytes
        if not self.on_several_workers:
            return peak
        share = self.blocks * self.tile_count * self.tile_bytes // self.capacity.workers
        return peak + int(min(share, self.spare_bytes))

    def weight(self, block: tuple[int, ...]) -> int:
        """The flops for this block of the batch over those for one real matrix."""
        count = most(tuple((axis[i],) for axis, i in zip(self.batch, block, strict=True)))
        return count * (4 if self.dtype.kind == "c" else 1)

    @property
    def factor_tasks(self) -> int:
        if self.cost.steering:  # The most that it submits at once is a step of an iteration.
            across = -(-self.n // self.division[0]) if self.division else self.across
            return self.blocks * 5 * self.tile_count + polynomial(self.cost.factor_tasks, across)
        # A panel takes one more task for each other worker that gets it.
        ring = self.capacity.workers if self.schedule.look_ahead and not self.triangle else 1
        relays = sum(min(ring - 1, later) for later in range(self.across))
        return self.blocks * (self._count(self.cost.factor_tasks) + relays)

    @property
    def solve_tasks(self) -> int:
        """How many tasks solve for one block of the batch and one block of columns."""
        return self._count(self.cost.solve_tasks)

    def _count(self, coefficients: tuple[float, ...]) -> int:
        by_rows = self.storage.tiling is Tiling.ROWS
        return polynomial(coefficients, len(self.rows) - 1 if by_rows else self.across)

    @property
    def past_largest_order(self) -> bool:
        return self.cost.eigensolver and self.n > (self.capacity.largest_order or self.n)

    @property
    def workspace_fits(self) -> bool:
        """Can a worker make the variant's untiled call? An empty stack needs none."""
        fits = self.workspace_bytes <= (self.capacity.memory or math.inf)
        return 0 in self.shape or (fits and not self.past_largest_order)
