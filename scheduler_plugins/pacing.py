"""Load the input of an out-of-core factorization no faster than it is used.

Priorities alone do not do that. Each time a worker waits on the scheduler it starts on whatever is
ready, and all of the input always is.
"""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field
from typing import Any

from distributed import Scheduler, SchedulerPlugin
from distributed.scheduler import TaskState

from scheduler_plugins.keys import Place, flops

PREFETCH = "mgsolve-prefetch"
"""The message that names tiles soon needed, and the metric of a worker that takes it."""

_NOWHERE = {"mgsolve-turn": 1.0}  # a resource that no worker has
_AHEAD = 6  # tasks for each thread, from the first unfinished one to the last whose input may load
_FETCH_AHEAD = 2  # the same for the tiles that are read back, counting only tasks with arithmetic
_OVER = "memory", "erred", "released", "forgotten"


@dataclass
class _Job:
    tasks: list[TaskState]
    """In an order in which they can run."""
    front: int = 0
    announced: int = 0
    held: deque[tuple[int, TaskState]] = field(default_factory=deque)
    """Each with the position of the first task that needs it."""


class Pacing(SchedulerPlugin):
    """Holds back the tasks at which an input starts, unless anything else is waiting for them."""

    name = "mgsolve-pacing"
    idempotent = True

    async def start(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._jobs: list[_Job] = []
        self._held: dict[TaskState, bool] = {}  # with its own loose_restrictions
        self._due = False

    def update_graph(self, scheduler: Scheduler, *, tasks: list[Any], **_: Any) -> None:
        states = [scheduler.tasks[key] for key in tasks]
        paced: dict[str, list[tuple[Any, TaskState]]] = {}
        for task in states:
            if (place := Place.of(task.key)) and place.stage and task.state == "released":
                # An alias has the rank of the task that it stands for, and must follow it.
                rank = place.rank, not hasattr(task.run_spec, "func")
                paced.setdefault(place.job, []).append((rank, task))
        if wanted := [task for task in states if task in self._held and not _serves_stages(task)]:
            scheduler.loop.add_callback(self._release, wanted)
        if scheduler.no_workers_timeout:  # It would count a held task as failed.
            return
        for ranked in paced.values():
            job = _Job([task for _, task in sorted(ranked, key=lambda pair: pair[0])])
            self._hold_input(job)
            self._jobs.append(job)
            self._advance_soon()

    def transition(self, key: Any, start: str, finish: str, *args: Any, **kwargs: Any) -> None:
        if self._jobs and finish in _OVER:
            self._advance_soon()

    def _hold_input(self, job: _Job) -> None:
        own, seen = set(job.tasks), set[TaskState]()
        for position, task in enumerate(job.tasks):
            # A task that reads none of the job's own is itself where an input comes in.
            pending = list(task.dependencies - own) if task.dependencies & own else [task]
            while pending:
                source = pending.pop()
                if source in seen or source.state != "released":
                    continue
                seen.add(source)
                unmade = [x for x in source.dependencies if x.state != "memory"]
                pending += unmade
                if not unmade and self._hold(source):
                    job.held.append((position, source))

    def _hold(self, task: TaskState) -> bool:
        if task not in self._held:
            if task.resource_restrictions or not _serves_stages(task):
                return False
            self._held[task] = task.loose_restrictions
            task.resource_restrictions, task.loose_restrictions = dict(_NOWHERE), False
        return True

    def _advance_soon(self) -> None:
        """Not at once, because the scheduler is in the middle of its transitions."""
        if not self._due:
            self._due = True
            self._scheduler.loop.add_callback(self._advance)

    def _advance(self) -> None:
        self._due, due = False, []
        for job in self._jobs:
            while job.front < len(job.tasks) and job.tasks[job.front].state in _OVER:
                job.front += 1
            horizon = job.front + _AHEAD * max(self._scheduler.total_nthreads, 1)
            while job.held and job.held[0][0] < horizon:
                due.append(job.held.popleft()[1])
            self._announce(job)
        self._jobs = [job for job in self._jobs if job.front < len(job.tasks)]
        self._release(due)

    def _announce(self, job: _Job) -> None:
        """Tell each worker which of its tiles the next tasks will read."""
        left = _FETCH_AHEAD * self._scheduler.total_nthreads
        for position in range(job.front, min(job.front + _AHEAD * left, len(job.tasks))):
            task = job.tasks[position]
            if task.state in _OVER or not flops(task.run_spec):
                continue
            if (left := left - 1) < 0:
                break
            if position >= job.announced:
                job.announced = position + 1
                for address in task.worker_restrictions or ():
                    worker = self._scheduler.workers.get(address)
                    keys = [x.key for x in task.dependencies if worker in (x.who_has or ())]
                    if worker and keys and worker.metrics.get(PREFETCH):
                        self._scheduler.worker_send(address, {"op": PREFETCH, "keys": keys})

    def _release(self, tasks: list[TaskState]) -> None:
        for task in tasks:
            if task in self._held:
                task.resource_restrictions, task.loose_restrictions = None, self._held.pop(task)
        stuck = {x.key: "processing" for x in reversed(tasks) if x.state == "no-worker"}
        self._scheduler.transitions(stuck, self.name)  # type: ignore[arg-type]


def _serves_stages(task: TaskState) -> bool:
    """Does everything that comes of this task go into out-of-core factorizations?"""
    pending, seen = [task], {task}
    while pending:
        current = pending.pop()
        if (place := Place.of(current.key)) and place.stage:
            continue
        if current.who_wants or not current.dependents:
            return False
        pending += current.dependents - seen
        seen |= current.dependents
    return True
