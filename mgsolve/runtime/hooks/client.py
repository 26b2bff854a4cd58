"""The private parts of Dask that mgsolve uses in the client's process."""

import weakref
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from dask.task_spec import Task
from distributed import Client, LocalCluster
from distributed.deploy import Cluster

from scheduler_plugins.hooks import Hooks

_SPECIFICATIONS = Hooks(  # They are read on the scheduler and the workers, whose Dask must match.
    "dask.task_spec.Task",
    "func args has_subgraph",
    "flops are not counted, and steered work cannot find its input on several workers",
)
_CALLBACKS = Hooks(  # for mgsolve/survey.py
    "distributed.Client",
    "_periodic_callbacks",
    "an asynchronous client cannot follow its workers",
    essential=True,
)
_WORKER_LIST = Hooks(  # for mgsolve/survey.py
    "distributed.deploy.Cluster",
    "scheduler_info",
    "an asynchronous client plans for workers only a second after they join",
)
_SUBMISSION = Hooks(
    "distributed.Client",
    "_graph_to_futures",
    "large NumPy input goes through the scheduler of a local cluster, which is slow",
)
_MESSAGES = Hooks("distributed.LocalCluster", "scheduler.stream_comms", _SUBMISSION.loss)
_RESTARTS = Hooks(
    "distributed.deploy.Cluster",
    "_update_worker_status scheduler_info",
    "the cluster gives up on a worker that takes more than 15 s to restart",
)


def missing(client: Client, owns_cluster: bool) -> list[Hooks]:
    """List the hooks that this client needs and lacks. Call it from the user's own thread."""
    found = _SPECIFICATIONS.missing_from(Task) + _SUBMISSION.missing_from(client)
    if client.asynchronous:
        found += _CALLBACKS.missing_from(client)
        if isinstance(client.cluster, Cluster):
            found += _WORKER_LIST.missing_from(client.cluster)
    if isinstance(client.cluster, LocalCluster):
        found += _MESSAGES.missing_from(client.cluster)
    if owns_cluster:
        found += _RESTARTS.missing_from(client.cluster)
    return found


def on_lost_worker(cluster: Any, handle: Callable[[Any], object]) -> None:
    """Call ``handle`` with the name of each worker that leaves, in place of Dask's own handler."""

    def update(op: str, message: Any) -> None:
        if op == "remove":
            handle(cluster.scheduler_info["workers"][message]["name"])
        Cluster._update_worker_status(cluster, op, message)

    if not _RESTARTS.missing_from(cluster):
        cluster._update_worker_status = update


def can_share(client: Client) -> bool:
    """Has a local cluster's client the hooks for the two functions below?"""
    return not (_SUBMISSION.missing_from(client) or _MESSAGES.missing_from(client.cluster))


def around_submission(client: Client, context: Callable[[], AbstractContextManager[Any]]) -> None:
    """Have the client pickle and send each graph within a new ``context``."""
    find = weakref.ref(client)  # A cycle would keep a forgotten client open.

    def submit(*arguments: Any, **options: Any) -> Any:
        own: Any = find()
        with context():
            return type(own)._graph_to_futures(own, *arguments, **options)

    vars(client)["_graph_to_futures"] = submit


def keep_no_messages(scheduler: Any, worker: str) -> None:
    """Turn off the scheduler's record of what it has lately sent to this worker."""
    scheduler.stream_comms[worker].recent_message_log = deque(maxlen=0)
