"""How much of a worker's work may go into one task."""

import math
from dataclasses import replace

import numpy as np

from mgsolve.capacity import Capacity
from mgsolve.flow.order import LOOK_AHEAD
from mgsolve.flow.schedule import Grouping

# Between tasks the progress bar moves, a job can be cancelled, and a failure loses no more.
_TASK_SECONDS = 1.5
# On several workers a task keeps a panel waiting, and holds both its old and its new tiles.
_SHARED_TASK_SECONDS = 0.25
_LONG_STEP_SECONDS = 0.03  # beside which the further tasks of look-ahead cost little
_CALL_SECONDS = 1e-4  # what Python takes for a call, whatever its size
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


def grouping(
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


def among_several(
    workers: Capacity, dtype: np.dtype, count: int, spare: float, step_seconds: float = 0
) -> Grouping:
    """Give the limits on several workers, each of which has ``spare`` bytes for its tasks' results.

    A step of a factorization takes each of them about ``step_seconds``. A GPU worker's other thread
    is left free for the next panel.
    """
    limits = grouping(workers, dtype, count, 1 if workers.gpu else workers.threads)
    return replace(
        limits,
        flops=limits.flops * _SHARED_TASK_SECONDS / _TASK_SECONDS,
        entries=spare / (workers.threads * count * dtype.itemsize),
        look_ahead=LOOK_AHEAD if count * step_seconds > _LONG_STEP_SECONDS else 0,
    )
