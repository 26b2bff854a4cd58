"""A program written for dask.array alone, timed without and with `mgsolve.accelerate()`.

python -m benchmarks.dask_only
"""

import argparse

import dask
import dask.array as da
import numpy as np

import mgsolve
from benchmarks.common import REPEATS, median_time, resident, settle

CHUNKS_PER_SIDE = 6


def normal(shape, chunks, seed=0):
    return da.random.default_rng(seed).standard_normal(shape, chunks=chunks)


def square(n):
    return (normal((n, n), n // CHUNKS_PER_SIDE),)


def _add_identity(block, block_id):
    return block + np.diag(np.ones_like(block[0])) if block_id[0] == block_id[1] else block


def definite(n):
    side = n // CHUNKS_PER_SIDE
    x = normal((n, 64), (side, 64))
    return (x @ x.T / 64).map_blocks(_add_identity, meta=x._meta), normal((n, 1), (side, 1), 1)


def tall(n):
    return normal((200 * n, 100), (20 * n, 100)), normal((200 * n, 1), (20 * n, 1), 1)


# What each job is given, and what it does with it. The first result is the one compared.
JOBS = {
    "matmul": (square, lambda a: [a @ a]),
    "cholesky": (definite, lambda a, b: [da.linalg.cholesky(a, lower=True)]),
    "solve": (definite, lambda a, b: [da.linalg.solve(a, b, assume_a="pos")]),
    "lstsq": (tall, lambda a, b: da.linalg.lstsq(a, b)),
    "svd": (tall, lambda a, b: _values_first(*da.linalg.svd(a))),
}


def _values_first(u, s, vh):
    return s[:, None], u, vh


def compare(client, name, n, repeats):
    make, job = JOBS[name]
    given = resident(make(n))

    def run():
        seconds, results = median_time(
            client, given, lambda: job(*given), repeats, synchronize=True
        )
        return seconds, results[0].sum(axis=1).compute()

    plain, expected = run()
    with mgsolve.accelerate():
        accelerated, found = run()
    difference = float(abs(found - expected).max() / abs(expected).max())
    assert difference < 1e-9, f"The row sums of {name} differ by {difference:.1e}."
    print(
        f"{name} {given[0].shape}: {plain:.3f} s, accelerated {accelerated:.3f} s, "
        f"{plain / accelerated:.1f} times as fast; row sums differ by {difference:.0e}",
        flush=True,
    )


def main():
    from dask_cuda import LocalCUDACluster
    from distributed import Client

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--n", type=int, default=24576, help="a multiple of 6")
    parser.add_argument("--repeats", type=int, default=REPEATS)
    options = parser.parse_args()
    with (
        dask.config.set({"array.backend": "cupy"}),
        LocalCUDACluster(n_workers=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster,
        Client(cluster) as client,
    ):
        for name in options.jobs:
            compare(client, name, options.n, options.repeats)
            settle(client, [], empty_pool=True)


if __name__ == "__main__":
    main()
