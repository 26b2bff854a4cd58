"""A bounded record of the blocked factorizations that a scheduler has run."""

from __future__ import annotations

import time
from collections import deque
from dataclasses import dataclass, field
from typing import Any

from distributed import Scheduler, SchedulerPlugin
from distributed.scheduler import TaskState, WorkerState

from scheduler_plugins.keys import flops, job_of

GPU_METRIC = "mgsolve-gpu"
"""The entry of a worker's heartbeat that names its GPU."""

ENTRIES, FAILURES = 100, 20


@dataclass
class _Account:
    name: str
    tasks: int = 0
    done: int = 0
    flops: int = 0
    bytes_moved: int = 0
    started: float = 0
    stopped: float = 0
    failures: deque[tuple[Any, ...]] = field(default_factory=lambda: deque(maxlen=FAILURES))
    # The rest is let go when the scheduler forgets the last task.
    known: dict[TaskState, bool] = field(default_factory=dict)
    """Has it ever finished?"""
    arriving: set[tuple[TaskState, WorkerState]] = field(default_factory=set)
    workers: dict[str, WorkerState] = field(default_factory=dict)

    def fail(self, task: str | None, address: str, error: str) -> None:
        worker = self.workers.get(address)
        self.failures.append((task, address, worker and worker.metrics.get(GPU_METRIC), error))


class Ledger(SchedulerPlugin):
    """Keeps the latest ENTRIES factorizations, with the latest FAILURES of each."""

    name = "mgsolve-ledger"
    idempotent = True

    async def start(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._accounts: deque[_Account] = deque(maxlen=ENTRIES)
        self._open: dict[str, _Account] = {}
        self._account_of: dict[TaskState, _Account] = {}

    def entries(self) -> list[dict[str, Any]]:
        """Oldest first."""
        plain = "name", "tasks", "done", "bytes_moved"
        return [
            {name: getattr(x, name) for name in plain}
            | {"flops": float(x.flops), "seconds": max(x.stopped - x.started, 0)}
            | {"failures": list(x.failures)}
            for x in self._accounts
        ]

    def update_graph(self, scheduler: Scheduler, *, tasks: list[Any], **_: Any) -> None:
        for key in tasks:
            task = scheduler.tasks[key]
            if task in self._account_of or not (job := job_of(task)):
                continue
            if job not in self._open:
                self._open[job] = _Account(job)
                self._accounts.append(self._open[job])
            account = self._account_of[task] = self._open[job]
            account.known[task] = task.state == "memory"
            account.tasks += 1
            account.done += account.known[task]

    def transition(self, key: Any, start: str, finish: str, *args: Any, **kwargs: Any) -> None:
        task = self._scheduler.tasks[key]
        if (account := self._account_of.get(task)) is None:
            return
        if worker := task.processing_on:
            account.started = account.started or time.monotonic()
            account.workers[worker.address] = worker
            away = {(x, worker) for x in task.dependencies if worker not in (x.who_has or ())}
            account.bytes_moved += sum(x.get_nbytes() for x, _ in away - account.arriving)
            account.arriving |= away
        elif (start, finish) == ("processing", "memory"):
            worker = self._scheduler.workers[kwargs["worker"]]
            account.arriving -= {(source, worker) for source in task.dependencies}
            if not account.known[task]:
                account.known[task], account.stopped = True, time.monotonic()
                account.done += 1
                account.flops += flops(task.run_spec)
        elif (start, finish) == ("processing", "erred"):
            error = task.exception_text or "Several workers died while they had this task."
            account.fail(key[0], kwargs["worker"], error[:1000])
        elif finish == "forgotten":
            del account.known[task], self._account_of[task]
            if not account.known:
                account.arriving.clear()
                account.workers.clear()
                del self._open[account.name]

    def remove_worker(self, scheduler: Scheduler, worker: str, **_: Any) -> None:
        for account in self._open.values():
            if worker in account.workers:
                account.fail(None, worker, "The worker left the cluster.")
                del account.workers[worker]
