"""QR, SVD and least squares through Dask, each beside its peer. The SVD's peer is PyTorch.

python -m benchmarks.orthogonal
"""

import argparse
import statistics

import dask
import dask.array as da
import numpy as np

import mgsolve as mg
from benchmarks.common import REPEATS, median_time, one_worker, resident, settle, timed


def gaussian(shape, chunks, seed=0):
    with dask.config.set({"array.backend": "cupy"}):
        return resident(da.random.default_rng(seed).standard_normal(shape, chunks=chunks))


def xgeqrf(n):
    """Seconds of the routine alone, in place, with its workspace ready. Runs on the worker."""
    import cupy
    from nvmath.bindings import cusolverDn as solver

    context, double, seconds = mg.Context.current(), 1, []
    a, tau, info = cupy.empty((n, n)), cupy.empty(n), cupy.zeros(1, np.int32)
    head = context.cusolver, context.cusolver_params, n, n, double, a.data.ptr, n
    head += double, tau.data.ptr, double
    sizes = solver.xgeqrf_buffer_size(*head)
    device, host = cupy.empty(sizes[0], np.uint8), np.empty(sizes[1], np.uint8)

    def factor():
        solver.xgeqrf(*head, device.data.ptr, sizes[0], host.ctypes.data, sizes[1], info.data.ptr)
        context.synchronize()

    for seed in range(REPEATS + 1):
        cupy.random.default_rng(seed).standard_normal(out=a, size=a.shape)
        cupy.cuda.Device().synchronize()
        seconds.append(timed(factor)[0])
    return statistics.median(seconds[1:])


def qr(client, options):
    n = 32768
    peer, tera = client.submit(xgeqrf, n).result(), 4 / 3 * n**3 / 1e12
    print(f"\nQR, n = {n:,}: Xgeqrf {peer:.3f} s, {tera / peer:.1f} TFLOP/s")
    settle(client, [], empty_pool=True)
    a, x = gaussian((n, n), 8192), gaussian(n, 8192, 1)
    for tile in options.tiles:
        with dask.config.set({"mgsolve.tile-size": tile}):
            ours, f = median_time(client, [a, x], lambda: mg.QR(a))
        product = a @ x
        error = float((abs(f.apply_q(f.R @ x) - product).max() / abs(product).max()).compute())
        del f
        print(
            f"  tiles of {tile}: {ours:.3f} s, {tera / ours:.1f} TFLOP/s, "
            f"{peer / ours:.2f} of its rate; Q R x is off by {error:.1e}"
        )


def torch_svd(a):
    import torch

    matrix = torch.from_dlpack(a)

    def factor():
        torch.linalg.svd(matrix)
        torch.cuda.synchronize()

    return statistics.median([timed(factor)[0] for _ in range(REPEATS + 1)][1:])


def svd(client, _):
    a = gaussian((4096, 4096), -1)
    ours, (u, s, vh) = median_time(client, a, lambda: mg.svd(a))
    error = float((abs((u * s) @ vh - a).max() / s[0]).compute())
    peer = client.submit(torch_svd, *client.futures_of(a)).result()
    print(f"\nSVD, n = 4,096: torch.linalg.svd {peer:.3f} s")
    print(f"  mgsolve {ours:.3f} s, {peer / ours:.2f} times as fast; U S Vh is off by {error:.1e}")


def lstsq(client, _):
    for rows in 1_000_000, 160_000:
        a, b = gaussian((10**7, 100), (rows, -1)), gaussian(10**7, rows, 1)
        ours, fit = median_time(client, [a, b], lambda a=a, b=b: mg.lstsq(a, b))
        x, fit = fit[0].compute(), None
        peer, fit = median_time(client, [a, b], lambda a=a, b=b: da.linalg.lstsq(a, b))
        difference, fit = float(abs(x - fit[0].compute()).max() / abs(x).max()), None
        print(f"\nlstsq, 10⁷ × 100 in chunks of {rows:,} rows: dask.array {peer:.3f} s")
        print(
            f"  mgsolve {ours:.3f} s, {peer / ours:.2f} times as fast; x is off by {difference:.1e}"
        )


def main():
    cases = {case.__name__: case for case in (qr, svd, lstsq)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=cases, nargs="+", default=list(cases))
    parser.add_argument("--tiles", type=int, nargs="+", default=["auto"], help="for QR")
    options = parser.parse_args()
    with one_worker() as client:
        for name in options.only:
            settle(client, [], empty_pool=True)
            cases[name](client, options)


if __name__ == "__main__":
    main()
