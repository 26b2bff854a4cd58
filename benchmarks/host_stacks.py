"""The public functions on stacks with no GPU, beside numpy.linalg, on one core.

OMP_NUM_THREADS=1 python -m benchmarks.host_stacks
"""

import argparse

import dask
import dask.array as da
import numpy as np

import mgsolve as mg
from benchmarks.common import timed

PLAIN = "cholesky", "inv", "det", "slogdet", "qr", "eigh", "eigvalsh", "svd", "svdvals", "pinv"
JOBS = {name: (getattr(mg, name), getattr(np.linalg, name)) for name in (*PLAIN, "matrix_rank")}
JOBS |= {
    "solve": tuple(lambda a, x=x: x.solve(a, np.ones(a.shape[-1])) for x in (mg, np.linalg)),
    "solve, pos": (
        lambda a: mg.solve(a, np.ones(a.shape[-1]), assume_a="pos"),
        lambda a: np.linalg.solve(a, np.ones(a.shape[-1])),
    ),
    "qr, R alone": tuple(lambda a, x=x: x.qr(a, "r") for x in (mg, np.linalg)),
    "svd, tall": tuple(lambda a, x=x: x.svd(a[..., 1:]) for x in (mg, np.linalg)),
}


def fastest(*calls):
    """The least time of each, from five turns."""
    return np.min([[timed(call)[0] for call in calls] for _ in range(5)], 0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[3, 8, 20, 64, 256])
    parser.add_argument("--dtype", default="float64")
    parser.add_argument("--seconds", type=float, default=0.2, help="that NumPy should take")
    parser.add_argument("--jobs", nargs="+", default=list(JOBS), choices=JOBS)
    options = parser.parse_args()
    dask.config.set({"scheduler": "synchronous", "mgsolve.device": "cpu"})
    print("mgsolve's time over NumPy's, from a Dask array of one chunk to the computed result")
    print(f"{'n':>14}", *(f"{n:>6}" for n in options.sizes))
    for name in options.jobs:
        (ours, theirs), ratios = JOBS[name], []
        for n in options.sizes:
            g = np.random.default_rng(n).standard_normal((max(2**14 // n**2, 4), n, n))
            a = (g @ g.mT / n + np.eye(n) / 4).astype(options.dtype)
            copies = round(options.seconds / fastest(lambda a=a, f=theirs: f(a))[0])
            a = np.tile(a, (max(copies, 1), 1, 1))
            lazy = da.from_array(a, -1, name=False)
            times = fastest(lambda x=lazy, f=ours: dask.compute(f(x)), lambda a=a, f=theirs: f(a))
            ratios.append(times[0] / times[1])
        print(f"{name:>14}", *(f"{x:6.2f}" for x in ratios), flush=True)


if __name__ == "__main__":
    main()
