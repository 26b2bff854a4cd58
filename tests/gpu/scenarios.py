"""The client programs of ``test_cluster``."""

import ctypes
import faulthandler
import os
import sys

import dask
import dask.array as da
import numpy as np
import pytest
from dask.core import flatten
from distributed import Client, wait
from numpy.testing import assert_allclose, assert_array_equal

import mgsolve as mg
from mgsolve.backends.cuda.runtime.driver import initialized
from mgsolve.capacity import capacity
from tests.clusters import doom, lazy_matrix, until
from tests.matrices import THRESHOLD, gaussian, host, positive, solve_ratio, tiles, ungrouped
from tests.processes import background
from tests.test_known_cases import LAYOUTS

A, B = positive((600, 600)), gaussian((600, 2))


def solve_both_ways(a):
    with tiles(100):
        kept = dask.persist(mg.LU(a), mg.Cholesky(a))
    wait(kept)
    for f in kept:
        assert solve_ratio(A, host(f.solve(B)), B) < THRESHOLD
    with tiles(100):
        fits = mg.lstsq(a[:, :20], B).x, mg.SVD(a[:, :20]).solve(B), mg.QR(a[:, :250]).solve(B)
    for x in map(host, fits):
        np.testing.assert_allclose(x, np.linalg.lstsq(A[:, : len(x)], B)[0], atol=1e-14)
    return kept


def on_gpu(a):
    return da.from_array(a, 150).to_backend("cupy")


def no_context_in_the_client():
    with mg.cluster(n_workers=1) as client:
        assert type(client.cluster).__name__ == "LocalCUDACluster"
        assert set(client.nthreads().values()) == {2}
        (entry,) = mg.devices()
        assert (entry.problem, entry.gpu.uuid[:4]) == (None, "GPU-")
        assert mg.explain(mg.LU, A).device == "gpu"
        lu, _ = solve_both_ways(A)
        on_device = client.run(lambda dask_worker: set(dask_worker.data.device))[entry.worker]
        assert set(lu.__dask_keys__()) <= on_device
        fetched = dask.compute(lu)[0].__dask_graph__()[lu.__dask_keys__()[0]]
        assert isinstance(next(flatten(fetched, tuple)), np.ndarray)
        with pytest.raises(mg.LinAlgError):
            mg.cholesky(-A).compute()
        too_large = da.broadcast_to(np.eye(4), (1 << 36, 4, 4), chunks=-1)
        with dask.config.set({"mgsolve.worker-memory": "1PB"}), pytest.raises(mg.DeviceError):
            mg.det(too_large).sum().compute()
    flags, active = ctypes.c_uint(), ctypes.c_int()
    driver = ctypes.CDLL("libcuda.so.1")
    assert driver.cuInit(0) == 0
    assert driver.cuDevicePrimaryCtxGetState(0, ctypes.byref(flags), ctypes.byref(active)) == 0
    assert not active.value


def two_workers():
    import cupy

    with mg.cluster(n_workers=1) as client:
        address = client.scheduler.address
        where = "--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"
        with background("-m", "dask", "cuda", "worker", address, *where):
            client.wait_for_workers(2, timeout=120)
            first, second = sorted(client.nthreads())
            kept = solve_both_ways(on_gpu(A))
            assert set().union(*client.who_has(client.futures_of(kept)).values()) == {first, second}
            received = client.run(
                lambda dask_worker: dask_worker.state.transfer_incoming_count_total
            )
            assert min(received.values()) > 0
            stack = np.stack([positive((5, 5))] * 3)
            for make in LAYOUTS.values():
                a = client.submit(lambda make: make(cupy, cupy.asarray(stack)), make, workers=first)
                lower, _ = client.submit(mg.local.cholesky, a, workers=second).result()
                np.testing.assert_allclose(lower.get(), np.linalg.cholesky(stack))
    assert "numba" not in sys.modules


def spill():
    with mg.cluster(n_workers=1, device_memory_limit="1MB") as client:
        kept = solve_both_ways(on_gpu(A))
        spilled = client.run(lambda dask_worker: set(dask_worker.data.device_buffer.slow))
        assert all(set(f.__dask_keys__()) & set().union(*spilled.values()) for f in kept)


def spill_of_groups():
    """Each factor is the result of one task, and goes to the host and back as a whole."""
    with mg.cluster(n_workers=1, device_memory_limit="1GB") as client, tiles(100):
        kept = [factor(on_gpu(A)).persist() for factor in (mg.LU, mg.Cholesky, mg.QR)]
        wait(kept)
        assert [len(f.__dask_keys__()) for f in kept] == [1, 1, 1]
        wanted = [host(f.solve(B)) for f in kept]
        client.run(lambda dask_worker: dask_worker.data.device_buffer.make_room(1 << 40))
        assert not any(client.run(lambda dask_worker: len(dask_worker.data.device)).values())
        for f, x in zip(kept, wanted, strict=True):
            assert_array_equal(host(f.solve(B)), x)
            assert solve_ratio(A, x, B) < THRESHOLD


def no_setup():
    from dask_cuda import LocalCUDACluster

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "n_workers": 1}
    with LocalCUDACluster(device_memory_limit="1MB", **options) as cluster, Client(cluster):
        solve_both_ways(A)


def used_bytes():
    import cupy

    return cupy.get_default_memory_pool().used_bytes()


def pool_bytes():
    import cupy

    return cupy.get_default_memory_pool().total_bytes()


def within_the_limit():
    import cupy

    limit, b = 1536 << 20, gaussian(20_480)
    with mg.cluster(n_workers=1, device_memory_limit=limit) as client:
        a = lazy_matrix(20_480, 2048, xp=cupy)
        assert mg.explain(mg.LU, a).peak_bytes > limit
        for factor in mg.LU, mg.Cholesky, mg.QR:
            f, peak = factor(a).persist(), 0
            while not all(x.done() for x in client.futures_of(f)):
                peak = max(peak, *client.run(used_bytes).values())
            assert peak <= 1.125 * limit, (factor, peak)
            assert_allclose(host(a @ f.solve(b)), b, atol=1e-10)
        assert min(client.run(lambda: mg.runtime.pinned.POOL.cached_bytes).values()) > 0


def memory_comes_back():
    import cupy

    with mg.cluster(n_workers=1) as client, tiles(1024):
        a, sizes = lazy_matrix(2048, 1024, xp=cupy), []
        for i in range(200):
            (mg.LU, mg.Cholesky)[i % 2](a).check()
            if i % 50 == 49:
                until(lambda: not any(client.has_what().values()))
                sizes += client.run(used_bytes).values()
        assert sizes[-1] <= sizes[0] + (1 << 20), sizes
        large = lazy_matrix(16_384, 4096, xp=cupy)
        for finish in wait, lambda f: until(lambda: max(client.run(used_bytes).values()) > 1 << 30):
            f = mg.LU(large).persist()
            finish(f)
            del f
            until(lambda: max(client.run(pool_bytes).values()) < 1 << 30)


def trap():
    import cupy

    cupy.RawKernel('extern "C" __global__ void stop() { __trap(); }', "stop")((1,), (1,), ())
    cupy.cuda.Device().synchronize()


def kill_and_fault():
    a = gaussian((600, 600))
    with mg.cluster(n_workers=1) as client, tiles(100), ungrouped():
        wanted = mg.solve(a, B).compute()
        until(lambda: not any(client.has_what().values()))
        (first,) = client.nthreads()
        doom(client, first, 25)
        f = mg.LU(a).persist()
        assert_array_equal(f.solve(B).compute(), wanted)
        (second,) = client.nthreads()
        assert second != first
        assert mg.ledger()[-1].failures[0].worker == first
        with pytest.raises(RuntimeError, match=r"LaunchFailure|IllegalInstruction"):
            client.submit(trap).result()
        assert_array_equal(f.solve(B).compute(), wanted)
        assert second not in client.nthreads()
        assert "GPU-" in mg.ledger()[-1].failures[-1].gpu


def out_of_memory():
    """The pool is capped, and is full of results that the worker is allowed to keep."""
    import cupy

    with mg.cluster(n_workers=1) as client:
        client.run(lambda: cupy.get_default_memory_pool().set_limit(1 << 30))
        ballast = client.submit(cupy.ones, 100 << 20)
        wait(ballast)
        stack = da.broadcast_to(cupy.eye(4), (1 << 22, 4, 4), chunks=-1)
        assert float(mg.cholesky(stack).sum().compute()) == 4 << 22
        assert float(client.submit(cupy.sum, ballast).result()) == 100 << 20
        with pytest.raises(mg.DeviceError, match=r"allocating.*GiB were free.*smaller chunks"):
            mg.cholesky(da.broadcast_to(cupy.eye(4), (1 << 24, 4, 4), chunks=-1)).sum().compute()


def spill_limit(dask_worker):
    return dask_worker.data.device_buffer.n


def own_limit():
    """dask-cuda's figure includes what the driver reserves. One that is too large is mended too."""
    for given, share in ("default", 0.8), (0.5, 0.5), ("10TB", 0.8):
        with mg.cluster(n_workers=1, device_memory_limit=given) as client:
            (entry,), (limit,) = mg.devices(), client.run(spill_limit).values()
            assert limit == capacity("auto").resident == int(share * entry.gpu.total_memory)
            assert not initialized()


def rmm_pool():
    def allocator():
        import cupy

        return cupy.cuda.get_allocator().__name__

    with mg.cluster(n_workers=1, rmm_pool_size="1GiB", rmm_maximum_pool_size="4GiB") as client:
        solve_both_ways(A)
        assert set(client.run(allocator).values()) == {"rmm_cupy_allocator"}
        assert set(client.run(pool_bytes).values()) == {0}
        assert set(client.run(spill_limit).values()) == {int(0.8 * (4 << 30))}


def over_ucx():
    with mg.cluster(n_workers=1, protocol="ucx") as client:
        solve_both_ways(A)
        (bound,) = client.run(os.getenv, "UCX_CUDA_IPC_CACHE_MAX_SIZE").values()
        assert int(bound.removesuffix("M")) << 20 == pytest.approx(
            capacity("auto").memory / 16, 0.02
        )


if __name__ == "__main__":
    faulthandler.dump_traceback_later(240, exit=True)
    globals()[sys.argv[1]]()
    print(sys.argv[1], "passed")
