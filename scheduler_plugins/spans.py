"""Give each blocked factorization a span, under which Dask's dashboard shows its time."""

from __future__ import annotations

import uuid
from typing import Any

from distributed import Scheduler, SchedulerPlugin

from scheduler_plugins.keys import Place


class Spans(SchedulerPlugin):
    """A span is named ``mgsolve.cholesky`` or so, and lies within the user's own if there is one.

    ``distributed.span`` cannot do this: it is an annotation, and Dask's optimizer drops those.
    """

    name = "mgsolve-spans"
    idempotent = True

    def update_graph(self, scheduler: Scheduler, *, tasks: list[Any], **_: Any) -> None:
        if not (extension := scheduler.extensions.get("spans")):
            return
        made: dict[str, Any] = {}
        for key in tasks:
            if not ((place := Place.of(key)) and place.job):
                continue
            task, label = scheduler.tasks[key], f"mgsolve.{place.job.partition('-')[0]}"
            span = extension.spans[task.group.span_id]
            if span.name[-1] != label:
                if place.job not in made:
                    outer = span.annotation or {"name": (), "ids": ()}
                    names, ids = (*outer["name"], label), (*outer["ids"], str(uuid.uuid4()))
                    made[place.job] = extension._ensure_span(names, ids)
                span.groups.discard(task.group)
                span = made[place.job]
                span.groups.add(task.group)
                task.group.span_id = span.id
            task.annotations = (task.annotations or {}) | {"span": span.annotation}
