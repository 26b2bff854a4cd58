"""Cholesky and LU with room for a third of the factor, beside the same with room for all of it.

python -m benchmarks.beyond_memory
"""

import argparse
import statistics

import numpy as np

import mgsolve as mg
from benchmarks.blocked import CASES, backward_error, matrix
from benchmarks.common import PeakMemory, one_worker, resident, settle, timed

CHUNK = 4096


def factorizations(client, name, n, repeats):
    """The input is made as it is needed. Return the last factor, and the seconds of each run."""
    factor, times = CASES[name][0], []
    for _ in range(repeats + 1):
        f = None
        settle(client, [])
        seconds, f = timed(lambda: resident(factor(matrix(name, n, CHUNK))))
        times.append(seconds)
    return f, times


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    roomy = {}
    with one_worker() as client:
        for name in options.only:
            _, times = factorizations(client, name, CASES[name][1], options.repeats)
            roomy[name], _ = statistics.median(times[1:]), None
    for name in options.only:
        factor, n, _, _ = CASES[name]
        limit = 8 * n * n // (6 if name == "cholesky" else 3)
        with one_worker(device_memory_limit=limit) as client:
            a, b = matrix(name, n, CHUNK), np.random.default_rng(0).standard_normal(n)
            with PeakMemory(mg.devices(client)[0].gpu.uuid) as peak:
                f, times = factorizations(client, name, n, options.repeats)
            seconds, tile = statistics.median(times[1:]), mg.explain(factor, a).tile_size
            print(
                f"{name}, n = {n:,}: {roomy[name]:.2f} s in memory, and {seconds:.2f} s within "
                f"{limit / 1e9:.2f} GB, which is {roomy[name] / seconds:.2f} of the rate\n"
                f"  tiles of {tile:,}; first call {times[0]:.1f} s; the card's use rose by "
                f"{peak.bytes / 1e9:.2f} GB at most",
                flush=True,
            )
            seconds, x = timed(lambda f=f, b=b: f.solve(b).compute())
            print(f"  one solve {seconds:.2f} s, backward error {backward_error(a, x, b):.1e}")


if __name__ == "__main__":
    main()
