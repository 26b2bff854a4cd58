"""Run each task of a blocked factorization at its tile's home, critical path first."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from distributed import Scheduler, SchedulerPlugin

_MARK = "mgsolve"


class _Place(NamedTuple):
    """What follows the name and the mark in a key that mgsolve made."""

    block: int
    row: int
    """Negative for a full-height block column."""
    column: int
    """Negative for a task without a home."""
    urgency: int
    serial: int

    @classmethod
    def of(cls, key: Any) -> _Place | None:
        ours = isinstance(key, tuple) and len(key) == 2 + len(cls._fields) and key[1] == _MARK
        return cls(*key[2:]) if ours else None

    def worker(self, count: int) -> int:
        """Block columns go round the workers, and square tiles round the squarest grid of them."""
        if self.row < 0:
            return (self.column + self.block) % count
        height = max(p for p in range(1, math.isqrt(count) + 1) if count % p == 0)
        width = count // height
        # The longer side of the grid runs down, where it spreads out the tiles of a panel.
        return (self.row % width * height + self.column % height + self.block) % count


class Placement(SchedulerPlugin):
    """Block-cyclic placement and critical-path priority, read from task keys.

    Other tasks are left alone, and so is a restriction that the user made.
    """

    name = "mgsolve-placement"
    idempotent = True

    _stealing: Any = None

    def update_graph(self, scheduler: Scheduler, *, tasks: list[Any], **_: Any) -> None:
        self._stealing = scheduler.extensions.get("stealing")
        workers = sorted(scheduler.workers)
        homes: dict[Any, Any] = {}
        for key in tasks:
            place, task = _Place.of(key), scheduler.tasks[key]
            if place is None or task.state != "released":
                continue
            if task.priority and len(task.priority) == 3:
                # Dask's is (user's priority, age of the graph, order), and the lowest goes first.
                task.priority = (*task.priority[:2], -1, place.block, -place.urgency, place.serial)
            restricted = task.worker_restrictions or task.host_restrictions
            if workers and place.column >= 0 and not (restricted or task.resource_restrictions):
                homes[key] = workers[place.worker(len(workers))]
                # A strict restriction to a worker that has died would wait for ever.
                task.loose_restrictions = True
        scheduler.set_restrictions(homes)

    def transition(self, key: Any, start: str, finish: str, *args: Any, **kwargs: Any) -> None:
        """Keep idle workers from stealing a task, and with it its tile, away from home."""
        place = _Place.of(key) if finish == "processing" else None
        if place and place.column >= 0 and self._stealing:
            self._stealing.remove_key_from_stealable(self._stealing.scheduler.tasks[key])
