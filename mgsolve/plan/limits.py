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


def admit_factor(layout: Layout) -> None:
    if not layout.core_fits and 0 not in layout.shape:
        order = layout.capacity.largest_order
        cause, remedy = (
            (f"one call of the workers' cuSOLVER, which stops at n = {order:,}", "")
            if layout.past_largest_order
            else ("one worker", f" {_IF_LARGER}")
        )
        raise ValueError(
            f"A {layout.n:,} × {layout.n:,} eigenvalue or singular value problem is too large for "
            f"{cause}, and can be divided only if the batch has known chunk sizes; call "
            f".compute_chunk_sizes() first.{remedy}"
        )
    admit(layout, layout.factor_tasks, layout.task_bytes)
    if layout.strategy == "blocked" and not (layout.capacity.resident or current_client()):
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
    large = layout.m * layout.n * layout.dtype.itemsize >= _SLOW_BYTES
    if layout.capacity.slow_links and layout.strategy == "blocked" and large:
        _warn_of_tcp()


@functools.cache
def _warn_of_tcp() -> None:
    warnings.warn(
        "This cluster's GPUs exchange tiles over TCP, at about 1 GB/s, which will take far longer "
        "than the arithmetic. Install mgsolve with its ucx12 or ucx13 extra, and start the cluster "
        'with mg.cluster() or with protocol="ucx".',
        stacklevel=2,
    )
