"""Real clusters of worker processes."""

import asyncio

import dask
import dask.array as da
import numpy as np
import psutil
import pytest
import threadpoolctl
from distributed import Client, LocalCluster, get_task_stream, wait
from numpy.testing import assert_allclose

import mgsolve as mg
from tests.clusters import quick_start
from tests.matrices import assert_eigh, assert_qr, assert_svd, gaussian, positive, tiles
from tests.processes import background

A, B = positive((24, 24)), gaussian((24, 3))
X = np.linalg.solve(A, B)
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
factors = pytest.mark.parametrize("factor", [mg.LU, mg.Cholesky])


@factors
@pytest.mark.parametrize("tile", ["auto", 5])
def test_every_method_on_a_cluster(client, factor, tile):
    with tiles(tile):
        f = factor(da.from_array(A, 7)).persist()
    x, inverse, rcond, info = dask.compute(f.solve(B), f.inv(), f.rcond(), f.info)
    assert_allclose(x, X)
    assert_allclose(inverse, np.linalg.inv(A))
    assert 1 <= rcond * np.linalg.cond(A, 1) + 1e-12 < 3
    assert info == 0
    assert_allclose(client.compute(f).result().solve(B), X)


@pytest.mark.parametrize(("tile", "n"), [("auto", 3), (2, 7), (3, 3)])
def test_orthogonal_factorizations_on_a_cluster(client, tile, n):
    a, square = A[:, :n], da.from_array(A, 7)
    with tiles(tile):
        qr = mg.QR(a).persist()
    with tiles(tile if tile == "auto" else n):
        svd = mg.SVD(a.T).persist()
        fit = mg.lstsq(a, np.where(B > 1, np.nan, a @ np.ones((n, 3))), nan_policy="omit")
    eigh = mg.Eigh(square).persist()
    assert_qr(a, *dask.compute(qr.Q(), qr.R))
    assert_svd(a.T, *dask.compute(svd.U, svd.S, svd.Vh))
    assert_eigh(A, *dask.compute(eigh.eigenvalues, eigh.eigenvectors))
    assert_allclose(fit.x, np.ones((n, 3)))


@pytest.mark.parametrize("chunks", [(7, 3, 3), (7, 2, 2)])
def test_failures_come_back_from_the_workers(client, chunks):
    a = positive((30, 3, 3))
    a[17, 2, 2] = -1
    f = mg.Cholesky(da.from_array(a, chunks)).persist()
    with pytest.raises(mg.LinAlgError) as caught:
        f.L.compute()
    assert (caught.value.indices, caught.value.info.tolist()) == ([(17,)], [3])
    assert f.report().counts == {0: 29, 3: 1}


@factors
@pytest.mark.parametrize("tile", ["auto", 6])
def test_a_persisted_factor_is_not_factored_again(client, factor, tile):
    with tiles(tile):
        f = factor(3 * A).persist()
    wait(f)
    with get_task_stream(client) as stream:
        assert_allclose(3 * f.solve(B), X)
        f.check()
    ran = {task["key"] for task in stream.data}
    assert ran
    assert not ran & set(f.__dask_keys__())
    assert not any("potrf" in str(key) or "getrf" in str(key) for key in ran)


def test_the_planner_sees_the_workers(client):
    assert mg.explain(mg.LU, A).workers == 4
    with pytest.raises(ValueError, match=r"a worker has only 0\.93 GiB"):
        mg.LU(da.ones((10_000, 10_000), chunks=-1))


def test_blas_has_one_thread_a_worker():
    spawned = {"distributed.worker.multiprocessing-method": "spawn"}
    with dask.config.set(spawned), mg.cluster(n_workers=1) as client:
        mg.inv(A).compute(scheduler=client)
        (pools,) = client.run(threadpoolctl.threadpool_info).values()
    assert {pool["num_threads"] for pool in pools} == {1}


def test_everything_listens_on_loopback(client):
    processes = psutil.Process(), *psutil.Process().children(recursive=True)
    sockets = [x for process in processes for x in process.net_connections()]
    assert {x.laddr.ip for x in sockets if x.status == psutil.CONN_LISTEN} == {"127.0.0.1"}


def test_devices_lists_each_worker(client):
    found = mg.devices(client)
    assert [entry.worker for entry in found] == sorted(client.nthreads())
    assert all(entry.gpu or entry.problem for entry in found)
    assert mg.devices() == found


def test_the_client_owns_its_cluster():
    with mg.cluster(n_workers=1) as client:
        (pid,) = client.run(lambda: psutil.Process().pid).values()
        cluster = client.cluster
    assert cluster.status.name == "closed"
    assert not psutil.pid_exists(pid)


@factors
@quick_start()
def test_somebody_elses_cluster_with_and_without_setup(factor):
    with LocalCluster(n_workers=2, **LOOPBACK) as cluster, Client(cluster) as client, tiles(5):
        assert_allclose(factor(A).solve(B).compute(scheduler=client), X)
        mg.setup(client)
        mg.setup(client)
        cluster.scale(3)
        client.wait_for_workers(3)
        ready = client.run(lambda dask_worker: "mgsolve-serializer" in dask_worker.plugins)
        assert list(ready.values()) == [True] * 3
        f = client.persist(factor(2 * A))
        wait(f)
        # Its tasks are now restricted to a worker that is gone, which must not hold them up.
        client.restart_workers([min(client.nthreads())])
        assert_allclose(2 * f.solve(B).compute(scheduler=client), X)


def test_an_asynchronous_client():
    async def solve():
        options = {"asynchronous": True, "processes": False, "protocol": "tcp", **LOOPBACK}
        async with LocalCluster(**options) as cluster, Client(cluster, asynchronous=True) as client:
            await mg.setup(client)
            assert len(await mg.devices(client)) == len(cluster.workers)
            return await client.compute(mg.solve(da.from_array(A, 5), B))

    assert_allclose(asyncio.run(solve()), X)


def test_the_plugin_loads_as_a_preload(tmp_path):
    file = tmp_path / "scheduler.json"
    command = "-m", "dask", "scheduler", "--preload", "scheduler_plugins", "--scheduler-file", file
    where = "--host", "127.0.0.1", "--port", 0, "--dashboard-address", "127.0.0.1:0"
    with background(*command, *where), Client(scheduler_file=file) as client:
        plugins = client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.plugins))
    assert "mgsolve-placement" in plugins


def test_workers_within_the_clients_process():
    with mg.cluster(processes=False, n_workers=1) as client:
        assert mg.det([[2, 0], [0, 3]]).compute(scheduler=client) == 6
