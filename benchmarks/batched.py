"""A stack of small systems through Dask, beside map_blocks(cupy.linalg.solve) on the same chunks.

python -m benchmarks.batched
"""

import argparse
import statistics

import dask
import dask.array as da

import mgsolve as mg
from benchmarks.common import one_worker, resident, settle, timed


def cupy_solve(a, b):
    """A task of mgsolve's ends when its GPU work does, so the peer's must too."""
    import cupy

    x = cupy.linalg.solve(a, b)
    cupy.cuda.get_current_stream().synchronize()
    return x


def backward_error(a, x, b):
    return (abs(b - a @ x).sum((1, 2)) / abs(a).sum(1).max(1) / abs(x).sum((1, 2)))[:, None, None]


def compare(client, count, n, chunks, repeats):
    with dask.config.set({"array.backend": "cupy"}):
        rng, chunk = da.random.default_rng(0), (-(-count // chunks), -1, -1)
        a, b = (resident(rng.standard_normal((count, n, k), chunks=chunk)) for k in (n, 1))
    calls = {
        "mgsolve": lambda: mg.solve(a, b),
        "CuPy": lambda: da.map_blocks(cupy_solve, a, b, chunks=b.chunks, meta=b._meta),
    }
    seconds = {name: [] for name in calls}
    for _ in range(repeats + 1):
        for name, call in calls.items():
            settle(client, [a, b])
            seconds[name].append(timed(lambda call=call: resident(call()))[0])
    print(f"\n{count:,} systems of {n} × {n} in {chunks} chunks")
    for name, call in calls.items():
        error = da.map_blocks(
            backward_error, a, call(), b, chunks=(b.chunks[0], 1, 1), meta=b._meta
        )
        low, middle, high = (1e3 * x for x in statistics.quantiles(seconds[name][1:]))
        print(
            f"  {name:<8} {middle:.1f} ms (quartiles {low:.1f} and {high:.1f}), "
            f"worst backward error {float(error.max().compute()):.1e}",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1_000_000)
    parser.add_argument("--n", type=int, default=16)
    parser.add_argument("--chunks", type=int, nargs="+", default=[1, 4, 16])
    parser.add_argument("--repeats", type=int, default=15)
    options = parser.parse_args()
    with one_worker() as client:
        for chunks in options.chunks:
            compare(client, options.count, options.n, chunks, options.repeats)


if __name__ == "__main__":
    main()
