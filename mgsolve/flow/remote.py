"""A steered program's dealings with the scheduler, from the task that drives it.

The driver submits what the program has recorded whenever that asks for a number, and holds a future
for each result to which the program still refers. Its inputs stay known to the scheduler, so Dask
can make any lost tile again. If the driver itself is lost, Dask runs it again from the start.

The private parts of Dask that are used here are listed in ``runtime/hooks``.
"""

from __future__ import annotations

import asyncio
import math
import threading
import uuid
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

from dask.task_spec import Task, TaskRef
from distributed import Client, Future, get_worker, worker_client

from mgsolve.flow import order
from mgsolve.flow.record import Home, Node, Ref
from mgsolve.flow.runner import pick
from mgsolve.flow.schedule import Schedule
from mgsolve.flow.tasks import TaskWriter, ancestry
from scheduler_plugins.keys import FULL_HEIGHT, Place

SESSION: ContextVar[Session] = ContextVar("session")

_PATIENCE = 0.5  # seconds between looks at whether anybody still wants the result


@dataclass(frozen=True)
class Location:
    key: Any


class Session:
    """The calls of one thread of a program, which run on the workers numbered in ``team``."""

    def __init__(
        self,
        client: Client,
        schedule: Schedule,
        team: range,
        owner: Any,
        held: weakref.WeakSet[Future],
    ) -> None:
        self.team = team
        self._client, self._schedule, self._owner, self._held = client, schedule, owner, held
        label, place = owner.key[0].partition("-")[0], Place.of(owner.key)
        self._job = place.job if place else ""
        self._name, self._serial = f"{label}-{uuid.uuid4().hex}", 0

    @classmethod
    @contextmanager
    def open(cls, schedule: Schedule) -> Iterator[Session]:
        owner = _running_task()
        with worker_client() as client:
            session = cls(client, schedule, range(schedule.workers), owner, weakref.WeakSet())
            token = SESSION.set(session)
            try:
                yield session
            finally:
                SESSION.reset(token)
                for future in list(session._held):  # An error's traceback would keep them.
                    future.release()

    def divide(self, shares: list[float]) -> list[Session]:
        """Two sessions, with about these shares of the team."""
        cut = min(max(round(len(self.team) * shares[0] / sum(shares)), 1), len(self.team) - 1)
        teams = self.team[:cut], self.team[cut:]
        return [
            Session(self._client, self._schedule, team, self._owner, self._held) for team in teams
        ]

    def whereabouts(self, keys: list[Any]) -> list[Home | None]:
        """Homes that keep the tasks on these keys at the workers that hold them."""
        return self._client.run_on_scheduler(_homes, keys)

    def gather(self, ref: Ref) -> Any:
        self.finish([ref])
        return pick(ref.node.hold.result(), ref.node.path)

    def finish(self, refs: Sequence[Ref]) -> None:
        """Compute these, and raise the error of any that fails."""
        self._submit(refs)
        futures = [ref.node.hold for ref in refs if ref.node.hold is not None]
        finished = threading.Semaphore(0)
        for future in futures:
            future.add_done_callback(lambda _: finished.release())
        for _ in futures:
            while self._owner.state != "cancelled" and not finished.acquire(timeout=_PATIENCE):
                pass
        if self._owner.state == "cancelled":
            raise RuntimeError("The result is no longer wanted.")
        for future in futures:
            if future.status in ("error", "cancelled"):
                future.result()

    def hand_over(self, results: Sequence[Ref]) -> tuple[tuple[Location, Any], ...]:
        """Where the results are. The scheduler keeps them for as long as it keeps that answer."""
        self.finish(results)
        self._client.run_on_scheduler(_keep, self._owner.key, [x.node.key for x in results])
        return tuple((Location(x.node.key), x.path) for x in results)

    def _submit(self, refs: Sequence[Ref]) -> None:
        """Each call that the program still refers to then stands for its part of a result."""
        alive = {node: copy for find, copy in _detach(refs) if (node := find()) is not None}
        if not alive:
            return
        calls = ancestry(wanted := list(map(Ref, alive.values())))
        if len(self.team) < self._schedule.workers:
            for call in calls:
                call.home = call.home and self._seat(*call.home)
        homes = order.homes(calls)
        writer = TaskWriter(self._name, self._schedule, self._job, self._serial)
        writer.write(wanted)
        self._serial += len(calls)
        keys = list(dict.fromkeys(map(writer.key, alive.values())))
        futures = dict(zip(keys, self._client.get(writer.tasks, keys, sync=False), strict=True))
        self._held.update(futures.values())
        for node, copy in alive.items():
            stored = writer.stored(Ref(copy)).node
            node.key, node.path, node.home = stored.key, stored.path, homes.get(copy)
            node.hold = futures[node.key]

    def _seat(self, row: int, column: int) -> tuple[int, int]:
        """The home that stands for one worker of the team, which is that of a block column."""
        width = math.isqrt(len(self.team))
        place = column if row == FULL_HEIGHT else row * width + column % width
        return FULL_HEIGHT, self.team[place % len(self.team)]


def _detach(refs: Sequence[Ref]) -> list[tuple[weakref.ref[Node], Node]]:
    """Copy the calls that lead to ``refs``, and cut the originals off from their inputs.

    Only those originals then live on to which the program still refers.
    """
    copies: dict[Node, Node] = {}
    for node in ancestry(refs):
        arguments = (
            Ref(copies.get(x.node, x.node), x.part) if type(x) is Ref else x for x in node.arguments
        )
        copies[node] = replace(node, arguments=tuple(arguments))
        node.take(())
    return [(weakref.ref(node), copy) for node, copy in copies.items()]


def locate(value: Any) -> Any:
    """The key of this task's only input, or off a cluster the input itself.

    A worker's task may be a user's, which computes a graph of its own on another scheduler.
    """
    task = _running_task()
    if not task or getattr(task.run_spec, "func", None) is not locate:
        return value
    (source,) = task.dependencies
    return Location(source.key)


def outlast(*values: Any) -> None:
    """As long as this waits for a driver, Dask keeps its other inputs."""


def fetch(results: tuple[Any, ...], done: None, index: int) -> Any:
    """One of a driver's results."""
    result = results[index]
    if not (isinstance(result, tuple) and isinstance(result[0], Location)):
        return result
    (place, path), key, here = result, f"fetch-{uuid.uuid4().hex}", get_worker().address
    with worker_client() as client:
        graph = {key: Task(key, order.relay, TaskRef(place.key))}
        value = client.get(graph, key, workers=[here], allow_other_workers=True, direct=True)
    return pick(value, path)


def _running_task() -> Any:
    """The worker's record of the task that this thread runs, if it is a worker's."""
    try:
        worker = get_worker()
        key = worker.get_current_task()
    except (ValueError, KeyError):  # There is no worker, or this thread runs none of its tasks.
        return None
    return worker.state.tasks.get(key)


def _homes(keys: list[Any], dask_scheduler: Any) -> list[Home | None]:
    """Placement numbers the workers in the order of their names."""
    workers = sorted(dask_scheduler.workers.values(), key=lambda x: str(x.name))
    holders = (dask_scheduler.tasks[key].who_has for key in keys)
    return [(FULL_HEIGHT, min(map(workers.index, x))) if x else None for x in holders]


def _keep(owner: Any, keys: list[Any], dask_scheduler: Any) -> None:
    """A worker's futures would go with that worker, so the scheduler holds these itself."""
    name = f"mgsolve-{uuid.uuid4().hex}"
    dask_scheduler.client_desires_keys(keys, name)

    async def watch() -> None:
        while (task := dask_scheduler.tasks.get(owner)) and task.state in ("processing", "memory"):
            await asyncio.sleep(0.05)
        dask_scheduler.remove_client(name)

    dask_scheduler.loop.add_callback(watch)
