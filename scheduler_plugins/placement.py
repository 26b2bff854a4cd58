"""Run each task of a blocked factorization at its tile's home, critical path first."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from distributed import Scheduler, SchedulerPlugin
from distributed.core import Status
from distributed.scheduler import TaskState, WorkerState

from scheduler_plugins.hooks import keep_from_stealing
from scheduler_plugins.keys import FULL_HEIGHT, ONE_WORKER, Place, places_of

_NEGLIGIBLE_BYTES = 1 << 20


class Placement(SchedulerPlugin):
    """Block-cyclic placement and critical-path priority, read from task keys.

    A restriction that the user made is left alone. So are other tasks, except those that make the
    input of one tile from nothing and serve nothing else.
    """

    name = "mgsolve-placement"
    idempotent = True

    def __init__(self) -> None:
        self._placed: dict[TaskState, Place] = {}
        self._stale, self._turn = False, 0

    def update_graph(self, scheduler: Scheduler, *, tasks: list[Any], **_: Any) -> None:
        self._scheduler = scheduler
        new, states = [], [x for key in tasks if (x := scheduler.tasks[key]).state == "released"]
        together = self._keep_together(states) if len(scheduler.workers) > 1 else {}
        for task in states:
            if (place := together.get(task) or Place.of(task.key)) is None:
                continue
            if task.priority and len(task.priority) == 3:
                # Dask's is (user's priority, age of the graph, order), and the lowest goes first.
                task.priority = (*task.priority[:2], -1, *place.rank)
            if place.tile and _is_free(task):
                for own in task, *(_generators(task) if place.job else ()):
                    # A strict restriction to a worker that has died would wait for ever.
                    own.loose_restrictions = True
                    self._placed[own] = place
                    new.append(own)
        self._house(new)

    def add_worker(self, scheduler: Scheduler, worker: str, **_: Any) -> None:
        """Find new homes for all tasks, but only once for workers that come or go together."""
        if self._placed and not self._stale:
            self._stale = True
            scheduler.loop.add_callback(self._rehouse)

    remove_worker = add_worker

    def transition(self, key: Any, start: str, finish: str, *args: Any, **kwargs: Any) -> None:
        if not self._placed or finish not in ("processing", "forgotten"):
            return
        task = self._scheduler.tasks[key]
        if finish == "forgotten":
            self._placed.pop(task, None)
        elif task in self._placed:
            # An idle worker would steal the task, and with it its tile, away from home.
            keep_from_stealing(self._scheduler, task)

    def _keep_together(self, tasks: list[TaskState]) -> dict[TaskState, Place]:
        """Give each matrix that stays on one worker the home of its input, or else the next one."""
        matrices = defaultdict[tuple[str, int], dict[TaskState, Place]](dict)
        for task in tasks:
            for place in places_of(task):
                if place.job and (place.row, place.column) == ONE_WORKER:
                    matrices[place.job, place.block][task] = place
        workers, found = self._workers(), {}
        for group in matrices.values() if workers else ():
            held = Counter[int]()
            for source in _inputs_in_memory(group):
                for worker in filter(workers.__contains__, source.who_has or ()):
                    held[workers.index(worker)] += source.get_nbytes()
            most = max(held.values(), default=0)
            choices = [i for i in range(len(workers)) if held[i] + _NEGLIGIBLE_BYTES >= most]
            seat, self._turn = choices[self._turn % len(choices)], self._turn + 1
            for task, place in group.items():
                column = (seat - place.block) % len(workers)
                found[task] = place._replace(row=FULL_HEIGHT, column=column)
        return found

    def _workers(self) -> list[WorkerState]:
        """A worker that is restarted keeps its name, and so its place in the grid."""
        present = self._scheduler.workers.values()
        staying = (x for x in present if x.status != Status.closing_gracefully)
        return sorted(staying, key=lambda x: str(x.name))

    def _rehouse(self) -> None:
        """Released tasks get homes too, because a lost tile is made again by them."""
        self._stale = False
        self._house(task for task in self._placed if task.state != "processing")
        # Dask offers a new worker only the tasks that were restricted to it by then.
        stuck = {x.key: "processing" for x in self._scheduler.unrunnable if x in self._placed}
        self._scheduler.transitions(stuck, self.name)  # type: ignore[arg-type]

    def _house(self, tasks: Iterable[TaskState]) -> None:
        workers = [x.address for x in self._workers()]
        if not workers:
            return
        # A factor's tasks come first, because those that use it follow them.
        for task in sorted(tasks, key=lambda x: (not self._placed[x].job, self._placed[x].serial)):
            place = self._placed[task]
            home = None if place.job else self._beside_input(task, place)
            task.worker_restrictions = {home or workers[place.worker(len(workers))]}

    def _beside_input(self, task: TaskState, place: Place) -> str | None:
        """Where the input with the same tile is, or will be. A tile of the factor comes first."""
        same = [x for x in task.dependencies if x in self._placed]
        same = [x for x in same if self._placed[x].tile == place.tile]
        if not same:
            return None
        source = max(same, key=lambda x: bool(self._placed[x].job))
        homes = source.worker_restrictions or set()
        holders = {x.address for x in source.who_has or ()}
        return min(homes & holders or holders or homes, default=None)


def _inputs_in_memory(tasks: Iterable[TaskState]) -> Iterator[TaskState]:
    """Yield the finished results from which these tasks will be computed."""
    seen = set(pending := list(tasks))
    for task in pending:
        if task.state == "memory":
            yield task
        else:
            pending += (new := task.dependencies - seen)
            seen |= new


def _is_free(task: TaskState) -> bool:
    return not (task.worker_restrictions or task.host_restrictions or task.resource_restrictions)


def _generators(task: TaskState) -> Iterator[TaskState]:
    """Dask may fuse such a chain with ``task``, but whether it does depends on an order of keys."""
    for source in task.dependencies:
        chain = []
        while source.state == "released" and len(source.dependents) == 1 and _is_free(source):
            if source.who_wants or len(source.dependencies) > 1 or Place.of(source.key):
                break
            chain.append(source)
            if not source.dependencies:
                yield from chain
                break
            (source,) = source.dependencies
