"""How much of a worker's work may go into one task."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from mgsolve.capacity import Capacity
from mgsolve.flow.order import LOOK_AHEAD
from mgsolve.flow.schedule import Grouping, Schedule
from mgsolve.plan.grids import most

if TYPE_CHECKING:
    from mgsolve.plan.layout import Layout

# Between tasks the progress bar moves, a job can be cancelled, and a failure loses no more.
_TASK_SECONDS = 1.5
# On several workers a task keeps a panel waiting, and holds both its old and its new tiles.
_SHARED_TASK_SECONDS = 0.25
_LONG_STEP_SECONDS = 0.03  # beside which the further tasks of look-ahead cost little
_CALL_SECONDS = 1e-4  # what Python takes for a call, whatever its size
_LONG_HOST_CALL = 10**8  # multiplications, which take a core about 10 ms
_LINK_RATE = 30e9  # bytes a second, as UCX moves them
_GPU_THREADS = 2  # One factors the next panel while the other updates the rest.

# Rough rates of products in flop/s, which only size the tiles and the tasks. The GPUs that have
# no entry, by their compute capability, have little hardware for double precision.
_GPU_RATES = {(7, 0): 7e12, (8, 0): 18e12, (9, 0): 50e12, (10, 0): 35e12}
_OTHER_GPU_RATES = {4: 15e12, 8: 0.7e12}  # by the bytes of a real number
_HOST_THREAD_RATE = 20e9


def flop_rate(workers: Capacity, dtype: np.dtype) -> float:
    """Estimate the rate of one GPU or one host thread, in the flops of a real matrix a second."""
    other = _OTHER_GPU_RATES[np.finfo(dtype).dtype.itemsize]
    rate = _GPU_RATES.get(workers.compute_capability, other) if workers.gpu else _HOST_THREAD_RATE
    return rate / (4 if dtype.kind == "c" else 1)


def of_factor(layout: Layout) -> Grouping | None:
    """Give the limits for the tasks of a factorization, or None if each call is to be a task."""
    if layout.on_several_workers:
        return of_steps(layout)
    if not layout.on_lone_worker:
        return None
    workers, m, n = layout.capacity, layout.m, layout.n
    threads = max(workers.threads // layout.blocks, 1) if layout.tile_count > 1 else 1
    reserved = max(layout.workspace_bytes, layout.steered_bytes)
    limits = _alone(workers, layout.dtype, most(layout.batch), threads, reserved)
    if layout.wholly_steered:
        # The program is one call that needs all tiles at once, and is known to fit.
        return replace(limits, entries=math.inf, threads=1)
    # Dask costs little beside the host's calls on large tiles. If they made several groups, the
    # threads would stand idle at the end of each.
    several = m * n * min(m, n) > limits.flops
    large = layout.height * layout.columns[1] ** 2 >= _LONG_HOST_CALL
    return None if several and large and not workers.gpu else limits


def of_steps(layout: Layout) -> Grouping:
    """Give the limits for a factorization on several workers, with look-ahead for long steps.

    A step lasts as long as each worker's share of it, or as sending a tile to them all.
    """
    workers, count = layout.capacity.workers, most(layout.batch)
    computing = count * layout.seconds / (layout.across * workers)
    sending = layout.tile_bytes * (workers - 1) / _LINK_RATE
    long = max(computing, sending) > _LONG_STEP_SECONDS
    return replace(_among_several(layout, layout.dtype, count), look_ahead=LOOK_AHEAD * long)


def of_solves(layout: Layout, dtype: np.dtype, count: int) -> Schedule:
    """Schedule the tasks that only use a factor, with ``count`` matrices to a tile."""
    workers = layout.capacity
    if layout.on_several_workers:
        limits = _among_several(layout, dtype, count)
        return Schedule(layout.device, workers.workers, grouping=limits)
    alone = _alone(workers, dtype, count) if layout.on_lone_worker else None
    return Schedule(layout.device, grouping=alone)


def _alone(
    workers: Capacity, dtype: np.dtype, count: int, threads: int = 1, reserved: float = 0
) -> Grouping:
    """Give the limits for tiles that each hold ``count`` matrices, worked on by ``threads``.

    The ``reserved`` bytes are those that a call needs besides its tiles.
    """
    threads = min(threads, _GPU_THREADS) if workers.gpu else threads
    rate = flop_rate(workers, dtype) * (1 if workers.gpu else threads) / count
    # What a running task holds cannot be spilled, so every thread must have room for one.
    tasks = max(workers.threads if workers.resident else 0, 2)
    room = min((workers.memory or math.inf) / tasks, workers.resident or math.inf)
    entries = (room - reserved) / (count * dtype.itemsize)
    return Grouping(rate * _TASK_SECONDS, rate * _CALL_SECONDS, entries, threads)


def _among_several(layout: Layout, dtype: np.dtype, count: int) -> Grouping:
    """A task takes only one of a GPU worker's threads, which leaves one for the next panel."""
    workers = layout.capacity
    limits = _alone(workers, dtype, count, 1 if workers.gpu else workers.threads)
    flops = limits.flops * _SHARED_TASK_SECONDS / _TASK_SECONDS
    entries = layout.spare_bytes / (workers.threads * count * dtype.itemsize)
    return replace(limits, flops=flops, entries=entries)
