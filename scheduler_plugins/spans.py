"""Give each blocked factorization a span, under which Dask's dashboard shows its time."""

from __future__ import annotations

import uuid
from typing import Any

from distributed import Scheduler, SchedulerPlugin
from distributed.scheduler import TaskGroup, TaskState
from distributed.spans import Span

from scheduler_plugins.hooks import SpanRegistry
from scheduler_plugins.keys import Place, job_of
from scheduler_plugins.ledger import ENTRIES

_PREFIX = "mgsolve."


class Spans(SchedulerPlugin):
    """A span is named ``mgsolve.cholesky`` or so, and lies within the user's own if there is one.

    ``distributed.span`` cannot do this: it is an annotation, and Dask's optimizer drops those.

    Dask keeps every span and its task groups for ever. Those of all but the latest ENTRIES calls
    are let go here, once their tasks are forgotten. The user's own spans stay.
    """

    name = "mgsolve-spans"
    idempotent = True

    async def start(self, scheduler: Scheduler) -> None:
        self._calls: dict[str, set[tuple[Span, TaskGroup]]] = {}
        self._old: set[tuple[Span, TaskGroup]] = set()
        self._registry: Any = SpanRegistry.of(scheduler)

    def update_graph(self, scheduler: Scheduler, *, tasks: list[Any], **_: Any) -> None:
        jobs = {task: job for key in tasks if (job := job_of(task := scheduler.tasks[key]))}
        if not self._registry or not (jobs or any(map(Place.of, tasks))):
            return
        made, call = dict[str, Span](), str(uuid.uuid4())
        groups = {scheduler.tasks[key].group for key in tasks}
        given = {(self._registry.span_of(group), group) for group in groups if group.span_id}
        for task, job in jobs.items():
            span = self._enter(task, job, made)
            self._calls.setdefault(call := span.id, set()).add((span, task.group))
        # What else the graph has, such as the input and the solves, goes with its factorization.
        self._calls.setdefault(call, set()).update(x for x in given if x[0].name == ("default",))
        self._let_go(scheduler)

    def _let_go(self, scheduler: Scheduler) -> None:
        """A group that lives on, such as a persisted input, is looked at again the next time."""
        old = self._old.union(*map(self._calls.pop, list(self._calls)[:-ENTRIES]))
        self._old = {(span, x) for span, x in old if scheduler.task_groups.get(x.name) is x}
        for span, group in old - self._old:
            self._leave(span, group)

    def _enter(self, task: TaskState, job: str, made: dict[str, Span]) -> Span:
        span, label = self._registry.span_of(task.group), _PREFIX + job.partition("-")[0]
        if span.name[-1] != label:
            if job not in made:
                outer = span.annotation or {"name": (), "ids": ()}
                names, ids = (*outer["name"], label), (*outer["ids"], str(uuid.uuid4()))
                made[job] = self._registry.add(names, ids)
            span.groups.discard(task.group)
            span = made[job]
            span.groups.add(task.group)
            task.group.span_id = span.id
        task.annotations = (task.annotations or {}) | {"span": span.annotation}
        return span

    def _leave(self, span: Span, group: TaskGroup) -> None:
        """The last group to leave a span takes the span with it."""
        span.groups.discard(group)
        if not span.groups and not span.children:
            self._registry.discard(span)
