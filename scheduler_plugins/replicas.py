"""Keep the copy of a tile on a worker for just as long as that worker needs it."""

from __future__ import annotations

from typing import Any

from distributed import Scheduler, SchedulerPlugin
from distributed.active_memory_manager import ReduceReplicas, Suggestion, SuggestionGenerator
from distributed.scheduler import TaskState, WorkerState

from scheduler_plugins.hooks import replace_reduce_replicas
from scheduler_plugins.keys import Place


class Replicas(SchedulerPlugin):
    """So a panel is sent to each worker once, and its copies go as soon as they have served."""

    name = "mgsolve-replicas"
    idempotent = True

    async def start(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        replace_reduce_replicas(scheduler, _ReduceOtherReplicas)

    def transition(self, key: Any, start: str, finish: str, *args: Any, **kwargs: Any) -> None:
        place = Place.of(key) if (start, finish) == ("processing", "memory") else None
        if place is None or not (worker := self._scheduler.workers.get(kwargs["worker"])):
            return
        inputs = self._scheduler.tasks[key].dependencies
        if spare := [x.key for x in inputs if _is_spare(x, worker, place.stage)]:
            reason = kwargs["stimulus_id"]
            self._scheduler.request_remove_replicas(worker.address, spare, stimulus_id=reason)


def _is_spare(tile: TaskState, worker: WorkerState, stage: int) -> bool:
    """Out of core, a copy is not kept for a later stage: each worker would hold most tiles."""
    holders = tile.who_has or set()
    if len(holders) < 2 or worker not in holders or not _is_tile(tile) or _at_home(tile, worker):
        return False
    for waiter in tile.waiters or ():
        place = Place.of(waiter.key)
        soon = place is None or place.stage <= stage or not stage
        if waiter.processing_on is worker or (soon and _at_home(waiter, worker)):
            return False
    return True


def _is_tile(task: TaskState) -> bool:
    return bool(task.worker_restrictions and Place.of(task.key))


def _at_home(task: TaskState, worker: WorkerState) -> bool:
    return worker.address in (task.worker_restrictions or ())


class _ReduceOtherReplicas(ReduceReplicas):
    """Dask's own policy would drop a copy that a waiting task needs, or the tile at its home."""

    def run(self) -> SuggestionGenerator:
        for suggestion in super().run():
            task = suggestion.ts
            if not _is_tile(task):
                yield suggestion
            elif not task.waiters:
                away = {worker for worker in task.who_has or () if not _at_home(task, worker)}
                yield Suggestion("drop", task, away)
