"""One large factorization through Dask, beside one direct cuSOLVER call on the same matrix.

python -m benchmarks.blocked
"""

import argparse
import statistics
import time

import dask
import dask.array as da
import numpy as np

import mgsolve as mg
from benchmarks.common import PeakMemory, one_worker, resident, settle, timed

CHUNK = 8192
CASES = {"cholesky": (mg.Cholesky, 65536, [8192], 1 / 3), "lu": (mg.LU, 49152, [6144, 3072], 2 / 3)}


def block(name, n, i, j, side=CHUNK):
    """A chunk of an exponential kernel matrix for Cholesky, or of a Gaussian one for LU."""
    import cupy

    rows, columns = (cupy.arange(k * side, min((k + 1) * side, n), dtype=float) for k in (i, j))
    if name == "lu":
        return cupy.random.default_rng(1000 * i + j).standard_normal((rows.size, columns.size))
    x, y = rows * 0.6180339887498949 % 1, columns * 0.6180339887498949 % 1
    return cupy.exp(-10 * abs(x[:, None] - y)) + (rows[:, None] == columns)


def matrix(name, n, side=CHUNK):
    import cupy

    def fill(_, block_id=None):
        return block(name, n, *block_id, side)

    return da.empty((n, n), chunks=side, dtype=bool).map_blocks(fill, meta=cupy.empty((0, 0)))


def direct(name, n, repeats):
    """Seconds of Xpotrf or Xgetrf alone, in place, with its workspace ready. Runs on the worker."""
    import cupy
    from nvmath.bindings import cusolverDn as solver

    context, double, lower = mg.Context.current(), 1, 0
    a, pivots = cupy.empty((n, n), order="F"), cupy.empty(n, np.int64)
    info = cupy.zeros(1, np.int32)
    shape = (lower, n) if name == "cholesky" else (n, n)
    head = context.cusolver, context.cusolver_params, *shape, double, a.data.ptr, n
    query = solver.xpotrf_buffer_size if name == "cholesky" else solver.xgetrf_buffer_size
    sizes = query(*head, double)
    device, host = cupy.empty(sizes[0], np.uint8), np.empty(sizes[1], np.uint8)
    tail = double, device.data.ptr, sizes[0], host.ctypes.data, sizes[1], info.data.ptr
    seconds = []
    for _ in range(repeats + 1):
        for i, j in np.ndindex(-(-n // CHUNK), -(-n // CHUNK)):
            a[i * CHUNK : (i + 1) * CHUNK, j * CHUNK : (j + 1) * CHUNK] = block(name, n, i, j)
        cupy.cuda.Device().synchronize()
        start = time.perf_counter()
        if name == "cholesky":
            solver.xpotrf(*head, *tail)
        else:
            solver.xgetrf(*head, pivots.data.ptr, *tail)
        context.synchronize()
        seconds.append(time.perf_counter() - start)
        assert info[0] == 0
    return statistics.median(seconds[1:])


def backward_error(a, x, b):
    product = a @ da.from_array(x, a.chunks[1:], name=False)
    product, norm = dask.compute(product, abs(a).sum(0).max())
    return abs(b - product.get()).sum() / float(norm * abs(x).sum())


def through_dask(client, factor, a, repeats):
    """Seconds for each factorization and each solve, the peak bytes, and the backward error."""
    n, uuid = a.shape[0], mg.devices(client)[0].gpu.uuid
    sides = [np.random.default_rng(seed).standard_normal(n) for seed in range(repeats + 1)]
    settle(client, a, empty_pool=True)
    factoring = []
    with PeakMemory(uuid, interval=0.5) as peak:  # The pool only grows here.
        for _ in range(repeats + 1):
            f = None
            settle(client, a)
            seconds, f = timed(lambda: resident(factor(a)))
            factoring.append(seconds)
    f.check()
    solving = [timed(lambda b=b: f.solve(b).compute()) for b in sides]
    f = None
    settle(client, a, empty_pool=True)
    error = backward_error(a, solving[-1][1], sides[-1])
    return factoring, [seconds for seconds, _ in solving], peak.bytes, error


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=CASES)
    parser.add_argument("--n", type=int, help="the order of the matrix")
    parser.add_argument("--tiles", type=int, nargs="+", help="the tile sizes to force")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with one_worker() as client:
        for name in [options.only] if options.only else CASES:
            factor, n, tiles, flops = CASES[name]
            n = options.n or n
            settle(client, [], empty_pool=True)
            peer = client.submit(direct, name, n, options.repeats).result()
            tera = flops * n**3 / 1e12
            print(f"\n{name}, n = {n:,}: cuSOLVER {peer:.3f} s, {tera / peer:.1f} TFLOP/s")
            settle(client, [], empty_pool=True)
            a = resident(matrix(name, n))
            for size in options.tiles or tiles:
                with dask.config.set({"mgsolve.tile-size": size}):
                    factoring, solving, peak, error = through_dask(
                        client, factor, a, options.repeats
                    )
                ours, solve = statistics.median(factoring[1:]), statistics.median(solving[1:])
                print(
                    f"  tiles of {size:,}: {ours:.3f} s, {tera / ours:.1f} TFLOP/s, "
                    f"{peer / ours:.2f} of cuSOLVER's rate (first call {factoring[0]:.2f} s)\n"
                    f"    peak memory beyond the input {peak / a.nbytes:.2f} of the matrix\n"
                    f"    one solve {solve:.3f} s, {solve / ours:.2f} of the factorization\n"
                    f"    backward error {error:.1e}",
                    flush=True,
                )
            del a


if __name__ == "__main__":
    main()
