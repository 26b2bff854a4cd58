"""eigh by divide and conquer beside one Xsyevd call, and svd_truncated beside svd_compressed.

python -m benchmarks.divided
"""

import argparse
import time

import dask
import dask.array as da
import numpy as np

import mgsolve as mg
from benchmarks.common import PeakMemory, one_worker, resident, settle, timed

CHUNK = 8192


def lazy(n, block):
    import cupy

    def fill(_, block_info=None):
        return block(*block_info[None]["array-location"])

    return da.empty((n, n), chunks=CHUNK, dtype=bool).map_blocks(fill, meta=cupy.empty((0, 0)))


def symmetric(rows, columns):
    """A chunk of a symmetric Gaussian matrix."""
    import cupy

    if rows < columns:
        return symmetric(columns, rows).T
    rng = cupy.random.default_rng(rows[0] + columns[0] // CHUNK)
    x = rng.standard_normal((rows[1] - rows[0], columns[1] - columns[0]))
    return (x + x.T) / 2**0.5 if rows == columns else x


def kernel(rows, columns):
    """A chunk of an exponential kernel matrix on points in the unit square."""
    import cupy

    steps = 0.7548776662466927, 0.5698402909980532
    x, y = (cupy.arange(*span, dtype=float) for span in (rows, columns))
    return cupy.exp(-5 * cupy.hypot(*((x * s % 1)[:, None] - y * s % 1 for s in steps)))


def xsyevd(n):
    """The seconds of the call alone, with its workspace ready. Runs on the worker."""
    import cupy
    from nvmath.bindings import cusolverDn as solver

    spans = [(start, min(start + CHUNK, n)) for start in range(0, n, CHUNK)]
    a = cupy.vstack([cupy.hstack([symmetric(i, j) for j in spans]) for i in spans])
    context, w, info = mg.Context.current(), cupy.empty(n), cupy.zeros(1, np.int32)
    head = context.cusolver, context.cusolver_params, 1, 0, n, 1, a.data.ptr, n, 1, w.data.ptr, 1
    sizes = solver.xsyevd_buffer_size(*head)
    device, host = cupy.empty(sizes[0], np.uint8), np.empty(sizes[1], np.uint8)
    cupy.cuda.Device().synchronize()
    start = time.perf_counter()
    solver.xsyevd(*head, device.data.ptr, sizes[0], host.ctypes.data, sizes[1], info.data.ptr)
    context.synchronize()
    assert info[0] == 0
    return time.perf_counter() - start


def report_accuracy(a, f):
    """In Frobenius's norm, which 16 random vectors estimate."""
    n, w, v = a.shape[0], f.eigenvalues, f.eigenvectors
    x = da.from_array(
        np.random.default_rng(0).standard_normal((n, 16)) / 4, (CHUNK, 16)
    ).to_backend("cupy")
    y = resident(v @ x)
    defects = a @ y - v @ (w[:, None] * x), v.T @ y - x, w
    residual, loss, size = (float(z) ** 0.5 for z in dask.compute(*((d**2).sum() for d in defects)))
    print(
        f"  ‖AV − VW‖ / ‖A‖ = {residual / size:.1e}, ‖VᵀV − I‖ / √n = {loss / n**0.5:.1e}",
        flush=True,
    )


def split_once(client, n=16384):
    with dask.config.set({"mgsolve.tile-size": 2560}):  # to load the libraries and kernels
        resident(mg.Eigh(lazy(4096, symmetric)))
    peer, a = client.submit(xsyevd, n).result(), resident(lazy(n, symmetric))
    with dask.config.set({"mgsolve.tile-size": n * 5 // 8}):
        seconds, f = timed(lambda: resident(mg.Eigh(a)))
    print(
        f"eigh, n = {n:,}: {seconds:.2f} s, Xsyevd {peer:.2f} s, {seconds / peer:.2f} times as long"
    )
    report_accuracy(a, f)


def too_large(client, n=49152):
    a = lazy(n, symmetric)
    with PeakMemory(mg.devices(client)[0].gpu.uuid) as peak:
        seconds, f = timed(lambda: resident(mg.Eigh(a)))
    print(f"eigh, n = {n:,}: {seconds:.0f} s; the card's use rose by {peak.bytes / 1e9:.0f} GB")
    report_accuracy(a, f)


def truncated(client, n=65536, k=50, tol=1e-8):
    a = resident(lazy(n, kernel))

    def attempt(label, call):
        for _ in range(2):
            result = None
            settle(client, a)
            seconds, result = timed(lambda: resident(tuple(call()[:3])))
        u, s, vh = result
        defects = a @ vh.T - u * s, a.T @ u - vh.T * s
        worst = max(
            map(float, dask.compute(*(((d**2).sum(0) ** 0.5).max() / s[0] for d in defects)))
        )
        print(f"{label}: {seconds:.2f} s, largest residual {worst:.1e}", flush=True)
        return worst

    attempt(f"svd_truncated, top {k} of {n:,}²", lambda: mg.svd_truncated(a, k, tol=tol))
    with dask.config.set({"array.backend": "cupy"}):
        for steps in 0, 6, 7, 8:
            options = (
                {"iterator": "QR", "n_power_iter": steps, "n_oversamples": k, "seed": 0}
                if steps
                else {}
            )
            if (
                attempt(
                    f"svd_compressed, {options}",
                    lambda o=options: da.linalg.svd_compressed(a, k, **o),
                )
                <= tol
            ):
                break


def main():
    jobs = {job.__name__: job for job in (split_once, truncated, too_large)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=jobs, default=list(jobs))
    options = parser.parse_args()
    with one_worker() as client:
        for name in options.only:
            settle(client, [], empty_pool=True)
            jobs[name](client)


if __name__ == "__main__":
    main()
