"""The private parts of Dask's scheduler that mgsolve uses, and the check that they are there.

``mg.setup`` reports what ``missing`` finds, so the accessors here may do without a hook in silence.
The workers' and the client's hooks are in ``mgsolve/runtime/hooks``.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from operator import attrgetter
from typing import Any, NamedTuple

from distributed import Scheduler
from distributed.active_memory_manager import ActiveMemoryManagerPolicy, ReduceReplicas
from distributed.scheduler import DEFAULT_EXTENSIONS, TaskGroup, TaskState, WorkerState
from distributed.spans import Span


class Hooks(NamedTuple):
    """Private attributes of one object that serve one purpose."""

    owner: str
    """The object's name, which starts with that of its package."""
    names: str
    """The attributes, separated by spaces. Each may be a dotted path."""
    loss: str
    """What goes wrong without them."""
    essential: bool = False
    """Must ``mg.setup`` raise without them, where it would otherwise warn?"""

    def missing_from(self, owner: object) -> list[Hooks]:
        """Return this entry with only the names that ``owner`` lacks, or nothing if it has all."""
        absent = [name for name in self.names.split() if not _has(owner, name)]
        return [self._replace(names=" ".join(absent))] if absent else []


_UNPLACED = "tasks are not placed, paced or counted, and the scheduler logs the plugins' errors"

_TASKS = Hooks(
    "distributed.scheduler.TaskState",
    "key state run_spec priority prefix group annotations dependencies dependents waiters who_has "
    "who_wants processing_on exception_text get_nbytes worker_restrictions host_restrictions "
    "resource_restrictions loose_restrictions",
    _UNPLACED,
)
_WORKERS = Hooks("distributed.scheduler.WorkerState", "address name status metrics", _UNPLACED)
_SCHEDULING = Hooks(
    "distributed.Scheduler",
    "task_groups unrunnable total_nthreads no_workers_timeout worker_send request_remove_replicas",
    _UNPLACED,
)
_CORE = Hooks(
    "distributed.Scheduler",
    "tasks workers plugins extensions identity transitions",
    "the plugins cannot run",
    essential=True,
)
_STEERING = Hooks(  # for mgsolve/flow/remote.py
    "distributed.Scheduler",
    "client_desires_keys remove_client",
    "steered work fails on several workers",
)
_STEALING = Hooks(
    "distributed.stealing.WorkStealing",
    "remove_key_from_stealable unknown_durations",
    "idle workers steal placed tasks, and their tiles with them",
)
_POLICIES = Hooks(
    "distributed.active_memory_manager.ActiveMemoryManagerExtension",
    "policies add_policy",
    "Dask drops copies of panels that are still needed, and they are sent again",
)
_NO_SPANS = "factorizations get no spans"
_SPANS = Hooks(
    "distributed.spans.SpansSchedulerExtension",
    "_ensure_span heartbeat spans root_spans spans_search_by_name spans_search_by_tag",
    _NO_SPANS,
)
_SPAN = Hooks("distributed.spans.Span", "id name annotation groups parent children", _NO_SPANS)
_GROUPS = Hooks("distributed.scheduler.TaskGroup", "name span_id", _NO_SPANS)
_EXTENSIONS = {"stealing": _STEALING, "amm": _POLICIES, "spans": _SPANS}


def missing(dask_scheduler: Scheduler) -> list[Hooks]:
    """List the hooks that this scheduler lacks."""
    if found := _CORE.missing_from(dask_scheduler):
        return found
    for name, hooks in _EXTENSIONS.items():
        if name in dask_scheduler.extensions:
            found += hooks.missing_from(dask_scheduler.extensions[name])
        elif name not in DEFAULT_EXTENSIONS:  # Otherwise the user has turned it off.
            found.append(Hooks("distributed.Scheduler", f"extensions[{name!r}]", hooks.loss))
    return [
        *found,
        *_SCHEDULING.missing_from(dask_scheduler),
        *_STEERING.missing_from(dask_scheduler),
        *_TASKS.missing_from(TaskState),
        *_WORKERS.missing_from(WorkerState),
        *_SPAN.missing_from(Span),
        *_GROUPS.missing_from(TaskGroup),
    ]


def keep_from_stealing(scheduler: Scheduler, task: TaskState) -> None:
    """Keep idle workers from stealing a task that has just been sent to a worker."""
    if stealing := scheduler.extensions.get("stealing"):
        with suppress(AttributeError):
            stealing.remove_key_from_stealable(task)
            # Dask would offer it again on learning how long the tasks of its name take.
            stealing.unknown_durations.get(task.prefix.name, set()).discard(task)


def replace_reduce_replicas(
    scheduler: Scheduler, make: Callable[[], ActiveMemoryManagerPolicy]
) -> None:
    """Put a new policy in the place of Dask's ``ReduceReplicas``, if the scheduler runs that."""
    manager: Any = scheduler.extensions.get("amm")
    if not _POLICIES.missing_from(manager):
        for policy in list(manager.policies):
            if type(policy) is ReduceReplicas:
                manager.policies.discard(policy)
                manager.add_policy(make())


class SpanRegistry:
    """Adds spans to a scheduler's own, and removes them, which Dask never does."""

    def __init__(self, extension: Any) -> None:
        self._extension = extension
        self._heartbeat, extension.heartbeat = extension.heartbeat, self._hear

    @classmethod
    def of(cls, scheduler: Scheduler) -> SpanRegistry | None:
        """Attach to the scheduler's spans. Return None if it keeps none, or lacks a hook."""
        extension = scheduler.extensions.get("spans")
        if _SPANS.missing_from(extension) + _SPAN.missing_from(Span):
            return None
        return None if _GROUPS.missing_from(TaskGroup) else cls(extension)

    def span_of(self, group: TaskGroup) -> Span:
        return self._extension.spans[group.span_id]

    def add(self, names: tuple[str, ...], ids: tuple[str, ...]) -> Span:
        return self._extension._ensure_span(names, ids)

    def discard(self, span: Span) -> None:
        extension = self._extension
        if extension.spans.pop(span.id, None):
            (span.parent.children if span.parent else extension.root_spans).remove(span)
            extension.spans_search_by_name[span.name].remove(span)
            for tag in span.name:
                extension.spans_search_by_tag[tag].remove(span)

    def _hear(self, worker: WorkerState, data: dict[tuple[Any, ...], float]) -> None:
        """A late heartbeat may tell of a span that is gone, for which Dask would raise."""
        self._heartbeat(worker, {x: y for x, y in data.items() if x[1] in self._extension.spans})


def _has(owner: object, path: str) -> bool:
    try:
        attrgetter(path)(owner)
    except AttributeError:
        return False
    return True
