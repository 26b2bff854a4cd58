"""Everyday jobs on one matrix, through Dask at default settings, beside PyTorch on the same card.

python -m benchmarks.everyday

The jobs that start from NumPy arrays are in ``from_host.py``, and run after those here.
"""

import argparse
import statistics
from typing import NamedTuple

import dask.array as da
import numpy as np

import mgsolve as mg
from benchmarks import from_host
from benchmarks.blocked import block
from benchmarks.common import REPEATS, median_time, one_worker, resident, settle, timed

CHUNK = 4096
_SOLVES = 2048, 4096, 8192, 12000, 16384, 20000, 24576, 28000, 32768


class Job(NamedTuple):
    kind: str
    call: object
    """mgsolve's, on the matrix, a vector and a kept Cholesky factor."""
    sizes: tuple[int, ...] = (16384,)
    dtype: str = "float64"


JOBS = {
    "solve": Job("lu", lambda a, b, _: mg.solve(a, b), _SOLVES),
    "definite": Job("cholesky", lambda a, b, _: mg.solve(a, b, assume_a="pos"), _SOLVES),
    "kept-one-side": Job("cholesky", lambda a, b, f: f.solve(b)),
    "kept-n-sides": Job("cholesky", lambda a, b, f: f.solve(a)),
    "kept-inv": Job("cholesky", lambda a, b, f: f.inv()),
    "kept-rcond": Job("cholesky", lambda a, b, f: f.rcond()),
    "inv": Job("lu", lambda a, b, _: mg.inv(a)),
    "qr": Job("lu", lambda a, b, _: mg.qr(a)),
    "Cholesky-single": Job("cholesky", lambda a, b, _: mg.Cholesky(a), (49152,), "float32"),
    "Cholesky-complex": Job("cholesky", lambda a, b, _: mg.Cholesky(a), (32768,), "complex128"),
    "QR": Job("lu", lambda a, b, _: mg.QR(a), (32768,)),
    "svd": Job("lu", lambda a, b, _: mg.svd(a), (8192,)),
    "svdvals": Job("lu", lambda a, b, _: mg.svdvals(a), (8192,)),
    "svd-low-rank": Job("low rank", lambda a, b, _: mg.svd(a), (8192,)),
}


def chunk(job, n, i, j):
    """A chunk of the job's matrix. One of low rank is the product of n/16 Gaussian columns."""
    import cupy

    kind, _, _, dtype = JOBS[job]
    if kind != "low rank":
        return block(kind, n, i, j, CHUNK).astype(dtype)
    left, right = (
        cupy.random.default_rng(2 * k + side).standard_normal((min(CHUNK, n - k * CHUNK), n // 16))
        for side, k in enumerate((i, j))
    )
    return left @ right.T


def with_torch(job, n, repeats):
    """PyTorch's seconds, and the row sums of its first result. This runs on the worker."""
    import cupy
    import torch
    from torch import cholesky_solve, linalg

    count = range(-(-n // CHUNK))
    rows = [cupy.hstack([chunk(job, n, i, j) for j in count]) for i in count]
    a = torch.from_dlpack(cupy.vstack(rows))
    del rows
    cupy.get_default_memory_pool().free_all_blocks()
    b = torch.ones((n, 1), dtype=a.dtype, device=a.device)
    L = linalg.cholesky(a) if job.startswith("kept") else None
    call = {
        "solve": lambda: linalg.solve(a, b),
        "definite": lambda: cholesky_solve(b, linalg.cholesky(a)),
        "kept-one-side": lambda: cholesky_solve(b, L),
        "kept-n-sides": lambda: cholesky_solve(a, L),
        "kept-inv": lambda: torch.cholesky_inverse(L),
        "kept-rcond": lambda: torch.hstack([cholesky_solve(b, L) for _ in range(9)]),
        "inv": lambda: linalg.inv(a),
        "qr": lambda: linalg.qr(a)[0],
        "Cholesky-single": lambda: linalg.cholesky(a),
        "Cholesky-complex": lambda: linalg.cholesky(a),
        "QR": lambda: torch.geqrf(a)[0],
    }.get(job, lambda: linalg.eigh(a)[1])  # An SVD cannot cost less than this.

    def finished():
        result = call()
        torch.cuda.synchronize()
        return result

    sums = finished().sum(1).cpu().numpy()
    return statistics.median(timed(finished)[0] for _ in range(repeats)), sums


def _empty_torch():
    import torch

    torch.cuda.empty_cache()


def error(job, a, result, wanted):
    """How far the result is from PyTorch's, or else from what it must satisfy. rcond gives NaN."""
    if job == "svdvals":
        return abs(float((result**2).sum().compute() / (a**2).sum().compute()) - 1)
    if job.startswith("svd"):
        found, wanted = result.U @ (result.S * result.Vh.sum(1)), a.sum(1).compute().get()
    elif job == "QR":
        found, wanted = result.solve(a.sum(1)), 1
    else:
        x = result.L if job.startswith("Cholesky") else result[0] if job == "qr" else result
        found = x.sum(1) if x.ndim == 2 else x
    return abs(found.compute().get() - wanted).max() / np.max(abs(wanted)) if found.ndim else np.nan


def compare(client, job, n, repeats):
    """Print one row."""
    import cupy

    peer, wanted = client.submit(with_torch, job, n, repeats).result()
    client.run(_empty_torch)
    grid, meta = da.empty((n, n), chunks=CHUNK, dtype=bool), cupy.empty((0, 0), JOBS[job].dtype)
    a = resident(grid.map_blocks(lambda _, block_id: chunk(job, n, *block_id), meta=meta))
    b = resident(da.ones(n, chunks=CHUNK).map_blocks(cupy.asarray, meta=cupy.empty(0)))
    given = [a, b, resident(mg.Cholesky(a)) if job.startswith("kept") else None]
    # Each of the worker's two threads has to warm up.
    ours, result = median_time(client, given, lambda: JOBS[job].call(*given), repeats, warm_ups=2)
    difference = error(job, a, result, wanted)
    print(f"{job:<16} {n:>7,} {1e3 * ours:>8.1f} {1e3 * peer:>8.1f} {difference:>8.0e}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=[*JOBS, "host"], default=[*JOBS, "host"])
    parser.add_argument("--sizes", type=int, nargs="+", help="by default, those of the manual")
    parser.add_argument("--repeats", type=int, default=REPEATS)
    options = parser.parse_args()
    with one_worker() as client:
        print(f"{'times in ms':<16} {'n':>7} {'mgsolve':>8} {'PyTorch':>8} {'error':>8}")
        for job in filter(JOBS.get, options.jobs):
            for n in options.sizes or JOBS[job].sizes:
                compare(client, job, n, options.repeats)
                settle(client, [], empty_pool=True)
        if "host" in options.jobs:
            from_host.one_matrix(options.repeats, "one matrix, cluster")
    if "host" in options.jobs:
        from_host.without_cluster(options.repeats)


if __name__ == "__main__":
    main()
