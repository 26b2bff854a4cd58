"""eigh and the SVD of large stacks through Dask, beside the best that map_blocks over CuPy does.

python -m benchmarks.spectral_stacks
"""

import argparse
import functools
import operator
import statistics
import time

import dask
import dask.array as da

import mgsolve as mg
from benchmarks.common import one_worker, resident, settle, timed
from benchmarks.stack_cases import check, operands

_SLICES = 2**12, 2**14, 2**16, 2**18, 2**20


def with_cupy(a, routine, length):
    """CuPy's results for a chunk, ``length`` matrices at a time, complete when it returns."""
    import cupy

    call = cupy.linalg.eigh if routine == "eigh" else cupy.linalg.svd
    parts = [tuple(call(a[i : i + length])) for i in range(0, len(a), length)]
    results = (
        parts[0] if len(parts) == 1 else tuple(map(cupy.concatenate, zip(*parts, strict=True)))
    )
    cupy.cuda.get_current_stream().synchronize()
    return results


def best_slice(routine, n):
    """The length at which CuPy is fastest. On a whole chunk it fails, or runs out of memory."""
    import cupy

    rates = {}
    for length in _SLICES:
        (a,) = operands(routine, length, n, "float64")
        try:
            with_cupy(a, routine, length)
        except (MemoryError, RuntimeError):
            break
        start = time.perf_counter()
        with_cupy(a, routine, length)
        rates[length] = length / (time.perf_counter() - start)
    cupy.get_default_memory_pool().free_all_blocks()
    return max(rates, key=rates.get)


def peer(a, routine, length):
    both = da.map_blocks(with_cupy, a, routine, length, meta=a._meta)
    return [
        both.map_blocks(operator.getitem, i, meta=a._meta) for i in range(2 + (routine == "svd"))
    ]


def worst(routine, a, *results):
    return check(routine, [a], results)


def compare(client, routine, n, gigabytes, chunks):
    each = int(gigabytes * 1e9 / chunks / 8 / n**2)
    length = client.submit(best_slice, routine, n).result()
    with dask.config.set({"array.backend": "cupy"}):
        a = da.random.default_rng(0).standard_normal((each * chunks, n, n), chunks=(each, n, n))
    a = resident(a + a.swapaxes(1, 2) if routine == "eigh" else a)
    calls = {
        "mgsolve": (functools.partial(getattr(mg, routine), a), 6),
        "CuPy": (functools.partial(peer, a, routine, length), 2 if routine == "eigh" else 1),
    }
    print(f"\n{routine} of {len(a):,} matrices of {n} × {n}, in {chunks} chunks")
    medians = {}
    for name, (call, runs) in calls.items():
        times = []
        for _ in range(runs):
            results = None
            settle(client, a)
            took, results = timed(lambda call=call: resident(tuple(call())))
            times.append(took)
        last = [client.futures_of(x.blocks[-1].persist())[0] for x in (a, *results)]
        error = client.submit(worst, routine, *last).result()
        medians[name], last = statistics.median(times[1:] or times), None
        print(f"  {name:<8} {medians[name]:.3f} s; worst ratio {error:.2f} of LAPACK's limit")
    ratio = medians["CuPy"] / medians["mgsolve"]
    print(f"  {ratio:.1f} times as fast as CuPy in its best slices, of {length:,}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=16)
    parser.add_argument("--chunks", type=int, default=8)
    options = parser.parse_args()
    with one_worker(device_memory_limit=0) as client:
        for routine, n in ("eigh", 3), ("svd", 8):
            compare(client, routine, n, options.gigabytes, options.chunks)
            settle(client, [], empty_pool=True)


if __name__ == "__main__":
    main()
