"""``mgsolve demo``: one large system and one large stack, on a cluster of this machine."""

import math
import time
from typing import Any

import dask
import dask.array as da
import numpy as np
from distributed import wait

from mgsolve import settings
from mgsolve.backends.protocol import Array
from mgsolve.capacity import capacity
from mgsolve.explanation import explain
from mgsolve.factors.lu import LU
from mgsolve.runtime.clusters import cluster
from mgsolve.runtime.inventory import devices

_ORDER = 8  # of the stack's matrices


def run(size: int | None, batch: int | None) -> None:
    with cluster() as client:
        workers = capacity(settings.device())
        memory = workers.workers * (workers.memory or 0)
        if workers.gpu:
            for entry in devices(client):
                print(f"Device: {entry.gpu}, through cuSOLVER")
        else:
            print(f"Device: CPU, {workers.workers} worker processes, through LAPACK")
        # The matrix takes an eighth of the memory at most, and the stack a sixteenth.
        fits = max(math.isqrt(memory // 64) // 1024, 1) * 1024
        size = size or min(32768 if workers.gpu else 4096, fits)
        batch = batch or min(10_000_000 if workers.gpu else 200_000, memory // (128 * _ORDER**2))
        _one_system(size, workers.gpu)
        _one_stack(batch, workers.gpu, workers.workers * workers.threads)


def _one_system(n: int, gpu: bool) -> None:
    side = 4096 if gpu else 1024
    a, b = _resident(_random((n, n), (side, side), gpu, 1), _random((n, 1), (side, 1), gpu, 2))
    plan = explain(LU, a)
    print(f"\nOne {n:,} × {n:,} system in float64: {plan.strategy}, {plan.task_count:,} tasks")
    x, _, seconds = _factor_and_solve(a, b, "raise")
    print(f"  time            {seconds:.2f} s ({2 / 3 * n**3 / seconds / 1e9:,.0f} GFLOP/s)")
    print(f"  backward error  {float(_backward_error(a, x, b).compute()):.1e}")


def _one_stack(count: int, gpu: bool, threads: int) -> None:
    chunk = -(-count // (4 * threads))
    a = _random((count, _ORDER, _ORDER), (chunk, -1, -1), gpu, 3)
    b = _random((count, _ORDER, 1), (chunk, -1, -1), gpu, 4)
    a, b = _resident(a.map_blocks(_plant_failures, count, meta=a._meta), b)
    print(f"\nA stack of {count:,} systems of {_ORDER} × {_ORDER}, with three failures planted")
    x, lu, seconds = _factor_and_solve(a, b, "nan")
    worst = da.where(lu.info == 0, _backward_error(a, x, b), 0).max()
    print(f"  time            {seconds:.2f} s ({seconds / count * 1e9:,.0f} ns a system)")
    print(f"  backward error  {float(worst.compute()):.1e} at worst, among those solved")
    print("  " + repr(lu.report()).replace("\n", "\n  "))


def _factor_and_solve(a: da.Array, b: da.Array, errors: str) -> tuple[da.Array, LU, float]:
    """The second of two runs is timed. The first loads libraries and compiles kernels."""

    def attempt(a: da.Array) -> tuple[da.Array, LU, float]:
        start = time.perf_counter()
        lu = LU(a, errors=errors)
        x, lu = _resident(lu.solve(b), lu)
        return x, lu, time.perf_counter() - start

    attempt(a.map_blocks(_same, meta=a._meta))  # under other keys, so that nothing is reused
    return attempt(a)


def _same(chunk: Array) -> Array:
    return chunk


def _resident(*collections: Any) -> tuple[Any, ...]:
    persisted = dask.persist(*collections)
    wait(persisted)
    return persisted


def _random(shape: tuple[int, ...], chunks: tuple[int, ...], gpu: bool, seed: int) -> da.Array:
    with dask.config.set({"array.backend": "cupy" if gpu else "numpy"}):
        return da.random.default_rng(seed).standard_normal(shape, chunks=chunks)


def _plant_failures(chunk: Array, count: int, block_info: Any = None) -> Array:
    """A zero column in the first matrix, a NaN in the middle one, and all zeros in the last."""
    (start, stop), *_ = block_info[0]["array-location"]
    chunk = chunk.copy()
    for index, entries, value in (
        (0, np.s_[:, 4], 0),
        (count // 2, np.s_[1, 2], np.nan),
        (count - 1, np.s_[:, :], 0),
    ):
        if start <= index < stop:
            chunk[index - start][entries] = value
    return chunk


def _backward_error(a: da.Array, x: da.Array, b: da.Array) -> da.Array:
    """‖b − a x‖₁ / (‖a‖₁ ‖x‖₁) for each matrix."""
    residual = b[..., 0] - (a * x.swapaxes(-1, -2)).sum(-1)
    return abs(residual).sum(-1) / (abs(a).sum(-2).max(-1) * abs(x[..., 0]).sum(-1))
