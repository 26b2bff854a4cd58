"""Wait for a job, and ask the scheduler how far it is."""

import time
from typing import Any, NamedTuple

import dask
from dask.base import unpack_collections
from distributed import futures_of

from mgsolve.capacity import current_client
from mgsolve.runtime.meter import Reading, screen
from scheduler_plugins.keys import STEERS, flops, places
from scheduler_plugins.ledger import Ledger

_INTERVAL = 0.2  # seconds
_RESTS = 20  # times as long as a survey took, so that a large graph's scheduler is not held up


class _Survey(NamedTuple):
    """Of the tasks that a job still waits for."""

    tasks: int = 0
    flops: int = 0
    steered: int | None = None
    """If one of them steers a program, the flops that it has had done so far."""
    cost: float = 0
    """The scheduler's seconds for this survey."""


def progress(job: Any) -> Any:
    """Persist a job on the current cluster, and show its progress until it is over.

    Parameters
    ----------
    job : a factor, a Dask array, or a tuple of them

    Returns
    -------
    job
        It is now persisted. An error shows as "failed", and is raised when the result is computed.

    Raises
    ------
    ValueError
        If there is no synchronous client.
    TypeError
        If ``job`` is not lazy.

    Examples
    --------
    >>> with mg.cluster(n_workers=1):  # doctest: +SKIP
    ...     factor = mg.progress(mg.LU(da.random.random((3000, 3000), chunks=1000)))
    """
    client = current_client()
    if client is None or client.asynchronous:
        raise ValueError(
            "mg.progress watches a synchronous client's cluster; start one with mg.cluster()."
        )
    if not unpack_collections(job)[0]:
        raise TypeError(
            f"A {type(job).__name__} is not lazy; pass a factor or Dask arrays, not yet computed."
        )
    start, show, (job,) = time.monotonic(), screen(), dask.persist(job)
    futures, first = futures_of(unpack_collections(job)[0]), _Survey()
    while True:
        states = {future.status for future in futures}
        outcome = "failed" if states & {"error", "cancelled"} else "done" * (states <= {"finished"})
        latest = _Survey(*client.run_on_scheduler(_survey, [future.key for future in futures]))
        first = max(first, latest, key=lambda survey: survey.tasks)
        if outcome or latest.tasks:
            show(Reading(*_count(first, latest), time.monotonic() - start, outcome))
        if outcome:
            return job
        time.sleep(max(_INTERVAL, _RESTS * latest.cost) if first.tasks else 0.01)


def _count(first: _Survey, latest: _Survey) -> tuple[int, int | None, str]:
    """What is done, the total, and their unit."""
    if first.steered is not None:
        return latest.steered or 0, None, "FLOP"
    if first.flops:
        return max(first.flops - latest.flops, 0), first.flops, "FLOP"
    return first.tasks - latest.tasks, first.tasks, "tasks"


def _survey(keys: list[Any], dask_scheduler: Any) -> tuple[Any, ...]:
    start, known = time.monotonic(), dask_scheduler.tasks
    pending, waited_for = [known[key] for key in keys if key in known], set()
    while pending:
        if (task := pending.pop()) not in waited_for and task.state != "memory":
            waited_for.add(task)
            pending += task.dependencies
    programs = {x.job for task in waited_for for x in places(task.run_spec) if x.flops == STEERS}
    ledger = dask_scheduler.plugins.get(Ledger.name)
    done = {entry["name"]: entry["flops"] for entry in ledger.entries()} if ledger else {}
    steered = sum(done.get(name, 0) for name in programs) if programs else None
    left = sum(flops(task.run_spec) for task in waited_for)
    return len(waited_for), left, steered, time.monotonic() - start
