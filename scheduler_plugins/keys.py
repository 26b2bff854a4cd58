"""The format of mgsolve's task keys, which say where and how soon each task should run.

A key is a name, a mark, and then the fields of a ``Place``. Dask's optimizer drops annotations and
renames fused tasks, but it leaves all of a key after the name alone.

A task that makes a chunk of an array must have that chunk's key. If it runs a group of calls, it
carries a key of our form as its first argument instead.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

FULL_HEIGHT = -1
"""The row in the home of a block column."""

NOWHERE = -1, -1
"""The row and the column of a task without a home."""

ONE_WORKER = -2, -1
"""Those of a task that runs with all others of its matrix, on whichever worker has the input."""

STEERS = -1
"""The flops of a task that runs a steered program, and cannot know them beforehand."""

_MARK = "mgsolve"


class Place(NamedTuple):
    """What follows the name and the mark."""

    block: int
    row: int
    """Negative for a full-height block column."""
    column: int
    """Negative for a task without a home."""
    stage: int
    """Counts from 1 in a factorization that does not fit in memory, and is 0 in any other."""
    urgency: int
    serial: int
    flops: int
    job: str
    """The factorization's name, or empty for a task that only uses a factor."""

    def key(self, name: str) -> tuple[Any, ...]:
        return name, _MARK, *self

    @classmethod
    def of(cls, key: Any) -> Place | None:
        fits = isinstance(key, tuple) and len(key) == 2 + len(cls._fields)
        return cls(*key[2:]) if fits and isinstance(key[1], str) and key[1] == _MARK else None

    @property
    def rank(self) -> tuple[int, ...]:
        """The lowest goes first."""
        return self.block, self.stage, -self.urgency, self.serial

    @property
    def tile(self) -> tuple[int, int] | None:
        return (self.row, self.column) if self.column >= 0 else None

    def worker(self, count: int) -> int:
        """Block columns go round the workers, and square tiles round the squarest grid of them."""
        if self.row < 0:
            return (self.column + self.block) % count
        height = max(p for p in range(1, math.isqrt(count) + 1) if count % p == 0)
        width = count // height
        # The longer side of the grid runs down, where it spreads out the tiles of a panel. Every
        # other cycle runs up it, which evens out the work of a triangle: 0 1 2 2 1 0 0 1 ...
        down = min(self.row % (2 * width), (-1 - self.row) % (2 * width))
        return (down * height + self.column % height + self.block) % count


def places(task: Any) -> list[Place]:
    """Find the Place in a task's specification, or those of all that Dask has fused into it."""
    if not hasattr(task, "has_subgraph"):
        return []  # Fusion leaves the old key behind as an alias.
    if task.has_subgraph():
        return [place for inner in task.args[0].values() for place in places(inner)]
    place = Place.of(task.key) or (Place.of(task.args[0]) if task.args else None)
    return [place] if place else []


def flops(task: Any) -> int:
    """Count the flops of a task's specification."""
    return sum(max(place.flops, 0) for place in places(task))


def places_of(task: Any) -> list[Place]:
    """Find the Place in the key of a scheduler's task, or else those in its specification."""
    return [own] if (own := Place.of(task.key)) else places(task.run_spec)


def job_of(task: Any) -> str:
    """Name the factorization to which a scheduler's task belongs, or return an empty string."""
    return next((place.job for place in places_of(task) if place.job), "")
