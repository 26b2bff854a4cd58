"""Refuse a plan that cannot run, and warn of one that will crawl."""

import functools
import warnings
from dataclasses import replace

from dask.utils import format_bytes

from mgsolve import settings
from mgsolve.capacity import current_client
from mgsolve.flow.budget import LARGER_CHUNKS, admit_tasks
from mgsolve.plan.layout import Layout

_SLOW_BYTES = 1 << 30  # From this size on, TCP takes longer than the arithmetic.
_IF_LARGER = "If the workers are larger than that, set mgsolve.worker-memory."


def admit(layout: Layout, tasks: int, task_bytes: int = 0, advice: str = "") -> None:
    """Refuse work that cannot run. ``advice`` replaces the usual remedy."""
    memory = layout.capacity.memory
    if memory and task_bytes > memory:
        remedy = advice or (
            'Set mgsolve.tile-size lower, or to "auto"'
            if layout.forced
            else "Rechunk the input into smaller chunks, splitting its matrix axes if need be"
        )
        raise ValueError(
            f"One task would need {format_bytes(task_bytes)}, but a worker has only "
            f"{format_bytes(memory)} of memory. {remedy}. {_IF_LARGER}"
        )
    remedy = advice or (
        'Set mgsolve.tile-size higher, or to "auto"'
        if layout.forced
        else f"{LARGER_CHUNKS}, or use workers with more memory"
    )
    admit_tasks(tasks, remedy)


def no_variant(oversized: Layout | None, divisible: bool) -> ValueError:
    """The refusal where no variant fits. One of them may have been ``oversized`` for a worker."""
    if oversized is None:
        return ValueError(
            "This method cannot work on these chunks; rechunk the input so that each matrix is "
            'whole, and set mgsolve.tile-size to "auto".'
        )
    workers = oversized.capacity
    if oversized.past_largest_order:
        cause = f"one call of the workers' cuSOLVER, which stops at n = {workers.largest_order:,}"
    else:
        need, have = map(format_bytes, (oversized.workspace_bytes, workers.memory or 0))
        cause = f"one worker, which would need {need} and has {have}"
    remedy = (
        "It can be divided only if the batch has known chunk sizes; call .compute_chunk_sizes() "
        "first."
        if divisible
        else "This method cannot divide it; use workers with more memory."
    )
    return ValueError(
        f"A {oversized.m:,} × {oversized.n:,} matrix is too large for {cause}. {remedy}"
        + f" {_IF_LARGER}" * (not oversized.past_largest_order)
    )


def admit_factor(layout: Layout) -> None:
    """Refuse a factorization whose tasks are too large or too many."""
    admit(layout, layout.factor_tasks, layout.task_bytes)
    if layout.blocked and not (layout.capacity.resident or current_client()):
        _admit_without_spilling(replace(layout, batch=()))


def _admit_without_spilling(one: Layout) -> None:
    """A graph that cannot run here may be meant for a cluster, and is built if that is quick."""
    memory = one.capacity.memory
    if memory and one.peak_bytes > memory and 10 * one.factor_tasks > settings.max_tasks():
        raise ValueError(
            f"This would hold {format_bytes(one.peak_bytes)} at once, but there is no cluster to "
            f"spill it, and this machine has only {format_bytes(memory)} of memory. Start a "
            "cluster first, or set mgsolve.worker-memory to plan for one."
        )


def warn_of_slow_links(layout: Layout) -> None:
    """Warn, once, where a large matrix would go between GPUs over TCP."""
    large = layout.m * layout.n * layout.dtype.itemsize >= _SLOW_BYTES
    if layout.capacity.slow_links and layout.blocked and large:
        _warn_of_tcp()


@functools.cache
def _warn_of_tcp() -> None:
    warnings.warn(
        "This cluster's GPUs exchange tiles over TCP, at about 1 GB/s, which will take far longer "
        "than the arithmetic. Install mgsolve with its ucx12 or ucx13 extra, and start the cluster "
        'with mg.cluster() or with protocol="ucx".',
        stacklevel=2,
    )
