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


def block(name, n, i, j, side=CHUNK, dtype=float):
    """A chunk of an exponential kernel matrix for Cholesky, or else of a Gaussian one."""
    import cupy

    rows, columns = (cupy.arange(k * side, min((k + 1) * side, n), dtype=float) for k in (i, j))
    if name != "cholesky":
        real = cupy.random.default_rng(1000 * i + j).standard_normal((rows.size, columns.size))
    else:
        x, y = rows * 0.6180339887498949 % 1, columns * 0.6180339887498949 % 1
        real = cupy.exp(-10 * abs(x[:, None] - y)) + (rows[:, None] == columns)
    if np.dtype(dtype).kind == "c":  # These phases keep a Hermitian matrix's eigenvalues.
        real = real * cupy.exp(1j * rows)[:, None] * cupy.exp(-1j * columns)
    return real.astype(dtype, copy=False)


def matrix(name, n, side=CHUNK, dtype=float):
    import cupy

    def fill(_, block_id=None):
        return block(name, n, *block_id, side, dtype)

    meta = cupy.empty((0, 0), dtype)
    return da.empty((n, n), chunks=side, dtype=bool).map_blocks(fill, meta=meta)


def _library_call(name, a):
    """Xpotrf, Xgetrf or Xgeqrf on ``a``, with its workspace ready, or else cuBLAS's a a."""
    import cupy
    from nvmath.bindings import cusolverDn as solver

    if name == "matmul":
        out = cupy.empty(a.shape, a.dtype)
        return lambda: cupy.matmul(a.T, a.T, out=out)
    context, kind, n = mg.Context.current(), "fd__FD".index(a.dtype.char), len(a)
    vector, info = cupy.empty(n, np.complex128), cupy.zeros(1, np.int32)
    routine = {"cholesky": "xpotrf", "lu": "xgetrf", "qr": "xgeqrf"}[name]
    shape = (0, n) if name == "cholesky" else (n, n)  # 0 is the lower triangle.
    head = context.cusolver, context.cusolver_params, *shape, kind, a.data.ptr, n
    head += (kind, vector.data.ptr) if name == "qr" else ()
    sizes = getattr(solver, f"{routine}_buffer_size")(*head, kind)
    device, host = cupy.empty(sizes[0], np.uint8), np.empty(sizes[1], np.uint8)

    def call():
        pivots = (vector.data.ptr,) if name == "lu" else ()
        room = device.data.ptr, sizes[0], host.ctypes.data, sizes[1]
        getattr(solver, routine)(*head, *pivots, kind, *room, info.data.ptr)
        context.synchronize()
        assert info[0] == 0

    return call


def direct(name, n, repeats, dtype=float):
    """Seconds of the library's one call alone, in place. It runs on the worker."""
    import cupy

    a, seconds = cupy.empty((n, n), dtype, order="F"), []
    call = _library_call(name, a)
    for _ in range(repeats + 1):
        for i, j in np.ndindex(-(-n // CHUNK), -(-n // CHUNK)):
            own = a[i * CHUNK : (i + 1) * CHUNK, j * CHUNK : (j + 1) * CHUNK]
            own[...] = block(name, n, i, j, dtype=dtype)
        cupy.cuda.Device().synchronize()
        start = time.perf_counter()
        call()
        cupy.cuda.Device().synchronize()
        seconds.append(time.perf_counter() - start)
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
