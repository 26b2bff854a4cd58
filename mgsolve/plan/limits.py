"""Refuse a plan that cannot run, and warn of one that will crawl."""

import functools
import warnings

from dask.utils import format_bytes

from mgsolve import settings
from mgsolve.plan.layout import Layout

_SLOW_BYTES = 1 << 30  # From this size on, TCP takes longer than the arithmetic.
_IF_LARGER = "If the workers are larger than that, set mgsolve.worker-memory."


def admit(layout: Layout, tasks: int, task_bytes: int = 0, advice: str = "") -> None:
    """Refuse work that cannot run. ``advice`` replaces the usual remedy."""
    limit, memory = settings.max_tasks(), layout.capacity.memory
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
    if tasks > limit:
        remedy = advice or (
            'Set mgsolve.tile-size higher, or to "auto"'
            if layout.forced
            else "Rechunk the input into larger chunks, or use workers with more memory"
        )
        raise ValueError(
            f"This would take about {tasks:,} tasks, past the limit of {limit:,}. {remedy}, or "
            "raise mgsolve.max-tasks."
        )


def admit_factor(layout: Layout) -> None:
    if not layout.core_fits:
        raise ValueError(
            f"A {layout.n:,} × {layout.n:,} eigenvalue or singular value problem is too large for "
            "one worker, and can be spread over several only if the batch has known chunk "
            f"sizes; call .compute_chunk_sizes() first. {_IF_LARGER}"
        )
    admit(layout, layout.factor_tasks, layout.task_bytes)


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
