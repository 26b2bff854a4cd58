"""The public functions on one resident chunk of matrices, beside PyTorch on the same card.

python -m benchmarks.everyday_stacks
"""

import argparse
import itertools
import statistics
import time

import cupy
import dask
import dask.array as da
import numpy as np
import torch

import mgsolve as mg
from benchmarks.stack_cases import adjoint, check, operands

SIZES = 4, 16, 20, 64, 96, 256, 384, 512, 1024
_LINALG = torch.linalg

# The kind of matrix, mgsolve's call and PyTorch's.
JOBS = {
    "inv": ("solve", lambda a, _: mg.inv(a), lambda a, _: _LINALG.inv_ex(a)),
    "slogdet": ("solve", lambda a, _: mg.slogdet(a), lambda a, _: _LINALG.slogdet(a)),
    "definite": (
        "substitute",
        lambda a, b: mg.solve(a, b, assume_a="pos"),
        lambda a, b: torch.cholesky_solve(b, _LINALG.cholesky_ex(a)[0]),
    ),
    "cholesky": ("substitute", lambda a, _: mg.cholesky(a), lambda a, _: _LINALG.cholesky_ex(a)),
    "solve": ("solve", mg.solve, _LINALG.solve_ex),
}


def resident(x):
    return da.from_array(x, -1, name=False).persist()


def seconds(call, repeats=3):
    """The median time after a run to warm up, or just one time if it is long."""
    times = []
    while len(times) <= repeats and sum(times[1:]) < 0.3:
        cupy.cuda.Device().synchronize()
        start = time.perf_counter()
        call()
        cupy.cuda.Device().synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def free_memory():
    cupy.get_default_memory_pool().free_all_blocks()
    torch.cuda.empty_cache()


def is_right(job, a, b, found):
    """Check a sample from all along the batch."""
    sample = cupy.linspace(0, len(a) - 1, 4).astype(int)
    a, b, n = a[sample], b[sample], a.shape[-1]
    found = [x[sample] for x in (found if job == "slogdet" else [found])]
    if job in ("slogdet", "cholesky"):
        return check("det" if job == "slogdet" else job, [a], found) < 1
    if job == "inv":  # LAPACK's ratio has a further n in its divisor.
        eye = cupy.broadcast_to(cupy.eye(n), a.shape)
        return check("solve", (adjoint(a), eye), [adjoint(found[0])]) < n
    # LAPACK's own solves exceed its limit from about n = 1,000 on.
    return check("solve", (a, b), found) < max(1, n / 256)


def measure(job, n, dtype, gigabytes):
    """mgsolve's seconds and PyTorch's."""
    kind, ours, theirs = JOBS[job]
    a, b = operands(kind, int(gigabytes * 2**30) // (n * n * np.dtype(dtype).itemsize), n, dtype)
    lazy = resident(a), resident(b)
    if not is_right(job, a, b, *dask.compute(ours(*lazy))):
        raise SystemExit(f"{job} is wrong for {a.shape} {a.dtype}")
    own = seconds(lambda: dask.persist(ours(*lazy)))
    tensors = torch.from_dlpack(a), torch.from_dlpack(b)
    return own, seconds(lambda: theirs(*tensors))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", default=list(JOBS), choices=JOBS)
    parser.add_argument("--dtypes", nargs="+", default=["float64", "float32", "complex128"])
    parser.add_argument("--sizes", type=int, nargs="+", default=SIZES)
    parser.add_argument("--gigabytes", type=float, default=4)
    options = parser.parse_args()
    dask.config.set(scheduler="synchronous")
    print(f"{mg.Context.current().device.name}: mgsolve's ms, PyTorch's ms, and their ratio")
    for dtype in options.dtypes:
        ratios = []
        for job, n in itertools.product(options.jobs, options.sizes):
            ours, theirs = measure(job, n, dtype, options.gigabytes)
            ratios.append(theirs / ours)
            print(
                f"{dtype} {job} {n}: {1e3 * ours:.1f} {1e3 * theirs:.1f} {ratios[-1]:.2f}",
                flush=True,
            )
        mean = statistics.geometric_mean(ratios)
        print(f"{dtype}: geometric mean {mean:.2f}, least {min(ratios):.2f}")
        free_memory()


if __name__ == "__main__":
    main()
