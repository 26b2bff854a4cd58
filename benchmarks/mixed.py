"""One large solve in mixed precision through Dask, beside cuSOLVER's in double precision.

python -m benchmarks.mixed
"""

import argparse
import itertools
import statistics
import time

import dask
import dask.array as da
import numpy as np

import mgsolve as mg
from benchmarks.blocked import CHUNK, matrix
from benchmarks.common import one_worker, resident, settle, timed

WIDTH = 4096


def shuffled(x, seeds, undo=False):
    """A dense random orthogonal matrix, of signs, permutations and Hartley transforms, on rows."""
    import cupy

    def hartley(x):
        spectrum = cupy.fft.fft(x, norm="ortho")
        return spectrum.real - spectrum.imag

    for seed in seeds[:: -1 if undo else 1]:
        rng, n = np.random.default_rng(seed), x.shape[1]
        signs, order = cupy.asarray(rng.choice([-1.0, 1.0], n)), cupy.asarray(rng.permutation(n))
        x = (hartley(x) * signs)[:, order.argsort()] if undo else hartley(x[:, order] * signs)
    return x


def with_spectrum(values, symmetric):
    """U diag(values) Vᵀ, in block columns."""
    import cupy

    n = len(values)

    def fill(_, block_info=None):
        left, right = block_info[None]["array-location"][1]
        out = cupy.empty((right - left, n))
        for first in range(left, right, 512):
            rows = cupy.eye(min(512, right - first), n, first)
            rows = shuffled(rows, (1, 2) if symmetric else (3, 4), undo=True) * cupy.asarray(values)
            out[first - left : first - left + 512] = shuffled(rows, (1, 2))
        return out.T

    shape = da.empty((n, n), chunks=(n, WIDTH), dtype=bool)
    return shape.map_blocks(fill, meta=cupy.empty((0, 0)))


def banded(n):
    """exp(−|i − j| / 50) + I, whose entries fall to zero away from the diagonal."""
    import cupy

    def fill(_, block_info=None):
        i, j = (cupy.arange(*span, dtype=float) for span in block_info[None]["array-location"])
        return cupy.exp(-abs(i[:, None] - j) / 50) + (i[:, None] == j)

    return da.empty((n, n), chunks=CHUNK, dtype=bool).map_blocks(fill, meta=cupy.empty((0, 0)))


def assemble(chunks, kind, out):
    """The matrix that a solve reads, which for "pos" is its upper triangle."""
    top = 0
    for row in chunks:
        left = 0
        for chunk in row:
            out[top : top + chunk.shape[0], left : left + chunk.shape[1]] = chunk
            left += chunk.shape[1]
        top += chunk.shape[0]
    for first in range(0, len(out) if kind == "pos" else 0, WIDTH):
        own, rest = slice(first, first + WIDTH), slice(first + WIDTH, None)
        out[rest, own] = out[own, rest].T
        out[own, own] = np.triu(out[own, own]) + np.triu(out[own, own], 1).T


def direct(chunks, kind, b, ours, repeats):
    """On the worker: the seconds of cuSOLVER's factor and solve, its backward error, and ours."""
    import cupy
    from nvmath.bindings import cusolverDn as solver

    context, double, lower, n = mg.Context.current(), 1, 0, len(b)
    a, pivots = cupy.empty((n, n), order="F"), cupy.empty(n, np.int64)
    info, handles = cupy.zeros(2, np.int32), (context.cusolver, context.cusolver_params)
    given = double, a.data.ptr, n
    head = *handles, *((lower, n) if kind == "pos" else (n, n)), *given
    query = solver.xpotrf_buffer_size if kind == "pos" else solver.xgetrf_buffer_size
    sizes, seconds = query(*head, double), []
    device, host = cupy.empty(sizes[0], np.uint8), np.empty(sizes[1], np.uint8)
    tail = double, device.data.ptr, sizes[0], host.ctypes.data, sizes[1], info.data.ptr
    for _ in range(repeats):
        assemble(chunks, kind, a)
        x = cupy.array(b)
        sides = double, x.data.ptr, n, info[1:].data.ptr
        cupy.cuda.Device().synchronize()
        start = time.perf_counter()
        if kind == "pos":
            solver.xpotrf(*head, *tail)
            solver.xpotrs(*handles, lower, n, 1, *given, *sides)
        else:
            solver.xgetrf(*head, pivots.data.ptr, *tail)
            solver.xgetrs(*handles, 0, n, 1, *given, pivots.data.ptr, *sides)
        context.synchronize()
        seconds.append(time.perf_counter() - start)
    assemble(chunks, kind, a)
    strips = [slice(first, first + 256) for first in range(0, n, 256)]
    norm = cupy.stack([abs(a[:, own].T).sum(1).max() for own in strips]).max()

    def error(x):
        r = cupy.asarray(b) - cupy.stack([a[:, own] @ x[own] for own in strips], 1).sum(1)
        return float(abs(r).sum() / norm / abs(x).sum())

    return min(seconds), np.nan if info[0] else error(x), error(cupy.asarray(ours))


def compare(client, label, a, kind, repeats, thorough):
    a, b, times = resident(a), np.random.default_rng(0).standard_normal(a.shape[0]), []

    def solve(precision):
        settle(client, a)
        options = {"assume_a": kind, "precision": precision, "errors": "nan"}
        return timed(lambda: mg.solve(a, b, **options).compute())

    warm_ups = 2 * thorough  # one for each of the worker's threads
    for _ in range(warm_ups + repeats):
        seconds, x = solve("mixed")
        times.append(seconds)
    ours = statistics.median(times[warm_ups:])
    settle(client, a)
    chunks = a.to_delayed(optimize_graph=False).tolist()
    peer, theirs, error = dask.delayed(direct)(chunks, kind, b, x, 1 + thorough).compute()
    print(
        f"{label}: {ours:.3f} s, cuSOLVER {peer:.3f} s, {peer / ours:.2f} times as fast; "
        f"backward error {error:.1e}, cuSOLVER's {theirs:.1e}",
        flush=True,
    )
    if thorough:
        full = min(solve("full")[0] for _ in range(2))
        f = resident((mg.Cholesky if kind == "pos" else mg.LU)(a, precision="mixed"))
        seconds, (_, steps, _, fell_back) = timed(lambda: dask.compute(*f.refine(b)))
        print(
            f"  in full precision {full:.3f} s; with a kept mixed factor {seconds:.3f} s, "
            f"{steps} steps, fell back: {fell_back}",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--n", type=int, default=49152)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--powers", type=int, nargs="*", default=[1, 4, 5, 6, 9, 15])
    options = parser.parse_args()
    n = options.n

    def conditioned(kind, power, scale=1):
        return with_spectrum(scale * np.geomspace(1, 10.0**-power, n), kind == "pos")

    with one_worker() as client:
        compare(client, "kernel matrix", matrix("cholesky", n), "pos", options.repeats, True)
        compare(client, "exp(−|i − j| / 50) + I", banded(n), "pos", options.repeats, True)
        compare(client, "general, 1e3", conditioned("gen", 3), "gen", options.repeats, True)
        even = with_spectrum(np.linspace(1, 1e-3, n), symmetric=False)
        compare(client, "the same, evenly spaced", even, "gen", options.repeats, False)
        for kind, power in itertools.product(("pos", "gen"), options.powers):
            compare(
                client, f"{kind}, condition 1e{power}", conditioned(kind, power), kind, 1, False
            )
        for kind in ("pos", "gen") if options.powers else ():
            compare(
                client, f"{kind}, 1e1, times 1e200", conditioned(kind, 1, 1e200), kind, 1, False
            )


if __name__ == "__main__":
    main()
