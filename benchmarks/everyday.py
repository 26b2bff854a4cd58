"""Everyday jobs on one matrix, through Dask at default settings, beside PyTorch on the same card.

python -m benchmarks.everyday
"""

import argparse
import statistics

import dask.array as da
import numpy as np

import mgsolve as mg
from benchmarks.blocked import block, matrix
from benchmarks.common import REPEATS, median_time, one_worker, resident, settle, timed

CHUNK = 4096
SOLVE_SIZES = 2048, 4096, 8192, 12000, 16384, 24576, 32768
OTHER_SIZES = (16384,)

# Each job has its kind of matrix and mgsolve's call, on the matrix, a vector and a kept factor.
JOBS = {
    "solve": ("lu", lambda a, b, _: mg.solve(a, b)),
    "solve, definite": ("cholesky", lambda a, b, _: mg.solve(a, b, assume_a="pos")),
    "kept, one side": ("cholesky", lambda a, b, f: f.solve(b)),
    "kept, n sides": ("cholesky", lambda a, b, f: f.solve(a)),
    "kept, inv": ("cholesky", lambda a, b, f: f.inv()),
    "kept, rcond": ("cholesky", lambda a, b, f: f.rcond()),
    "inv": ("lu", lambda a, b, _: mg.inv(a)),
    "qr": ("lu", lambda a, b, _: mg.qr(a)),
}


def with_torch(job, n, repeats):
    """PyTorch's seconds, and the row sums of its first result. This runs on the worker."""
    import cupy
    import torch
    from torch import cholesky_solve, linalg

    count = range(-(-n // CHUNK))
    rows = [cupy.hstack([block(JOBS[job][0], n, i, j, CHUNK) for j in count]) for i in count]
    a = torch.from_dlpack(cupy.vstack(rows))
    del rows
    b = torch.ones((n, 1), dtype=a.dtype, device=a.device)
    L = linalg.cholesky(a) if job.startswith("kept") else None
    call = {
        "solve": lambda: linalg.solve(a, b),
        "solve, definite": lambda: cholesky_solve(b, linalg.cholesky(a)),
        "kept, one side": lambda: cholesky_solve(b, L),
        "kept, n sides": lambda: cholesky_solve(a, L),
        "kept, inv": lambda: torch.cholesky_inverse(L),
        "kept, rcond": lambda: torch.hstack([cholesky_solve(b, L) for _ in range(9)]),
        "inv": lambda: linalg.inv(a),
        "qr": lambda: linalg.qr(a)[0],
    }[job]

    def finished():
        result = call()
        torch.cuda.synchronize()
        return result

    sums = finished().sum(1).cpu().numpy()
    return statistics.median(timed(finished)[0] for _ in range(repeats)), sums


def _empty_torch():
    import torch

    torch.cuda.empty_cache()


def compare(client, job, n, repeats):
    """Print one row. The two results are compared, except for rcond, which PyTorch lacks."""
    import cupy

    kind, call = JOBS[job]
    peer, wanted = client.submit(with_torch, job, n, repeats).result()
    client.run(_empty_torch)
    a = resident(matrix(kind, n, CHUNK))
    b = resident(da.ones(n, chunks=CHUNK).map_blocks(cupy.asarray, meta=cupy.empty(0)))
    given = [a, b, resident(mg.Cholesky(a)) if job.startswith("kept") else None]
    # Each of the worker's two threads has to warm up.
    ours, result = median_time(client, given, lambda: call(*given), repeats, warm_ups=2)
    x = result[0] if job == "qr" else result
    found = (x.sum(1) if x.ndim == 2 else x).compute().get()
    difference = np.abs(found - wanted).max() / np.abs(wanted).max() if x.ndim else np.nan
    print(
        f"{job:<16} {n:>7,} {1e3 * ours:>8.1f} {1e3 * peer:>8.1f} {difference:>11.0e}", flush=True
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--sizes", type=int, nargs="+", help="by default, those of the manual")
    parser.add_argument("--repeats", type=int, default=REPEATS)
    options = parser.parse_args()
    with one_worker() as client:
        print(f"{'times in ms':<16} {'n':>7} {'mgsolve':>8} {'PyTorch':>8} {'difference':>11}")
        for job in options.jobs:
            for n in options.sizes or (SOLVE_SIZES if job.startswith("solve") else OTHER_SIZES):
                compare(client, job, n, options.repeats)
                settle(client, [], empty_pool=True)


if __name__ == "__main__":
    main()
