"""What ``mg.setup`` says when a private part of Dask, dask-cuda or UCXX is missing."""

import asyncio
import sys
from contextlib import contextmanager
from types import ModuleType, SimpleNamespace
from unittest import mock

import dask
import numpy as np
import pytest
import zict
from dask.task_spec import Task
from distributed import Client, LocalCluster, Scheduler, Worker, default_client, wait
from distributed.core import Status
from distributed.deploy import Cluster, SpecCluster
from distributed.scheduler import DEFAULT_EXTENSIONS
from numpy.testing import assert_allclose

import mgsolve as mg
from mgsolve.runtime import pinned, serializer
from mgsolve.runtime import worker as plugins
from mgsolve.runtime.hooks import worker as hooks
from mgsolve.runtime.tier import DeviceTier
from tests.clusters import until
from tests.matrices import positive, tiles

IN_PROCESS = {
    "processes": False,
    "protocol": "tcp",
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "threads_per_worker": 1,
}
LIMIT = 1 << 30

pytestmark = pytest.mark.filterwarnings("error:mgsolve relies on")


class DeviceHostFile(dict):
    """A stand-in for dask-cuda's store, with the same buffers."""

    __module__ = "dask_cuda.device_host_file"

    def __init__(self, limit):
        self.device_buffer = zict.Buffer({}, {}, limit) if limit else {}
        self.device = self.device_buffer.fast.d if limit else self.device_buffer


class RMMSetup:
    def __init__(self, initial=None, maximum=None):
        self.initial_pool_size, self.maximum_pool_size = initial, maximum


@pytest.fixture
def dask_cuda(monkeypatch):
    """Stand-ins for dask-cuda and CuPy, and a fresh import of the module that needs them."""
    package, cupy = ModuleType("dask_cuda"), mock.MagicMock()
    package.plugins = SimpleNamespace(RMMSetup=RMMSetup, enable_rmm_memory_for_library=mock.Mock())
    cupy.get_default_memory_pool().used_bytes.return_value = 0
    for name, module in [
        ("dask_cuda", package),
        ("dask_cuda.plugins", package.plugins),
        ("cupy", cupy),
        ("mgsolve.runtime.device_memory", None),
    ]:
        monkeypatch.setitem(sys.modules, name, module)
    del sys.modules["mgsolve.runtime.device_memory"]
    monkeypatch.setattr(serializer, "install", lambda: None)
    monkeypatch.setattr(pinned, "POOL", pinned.Pool())
    monkeypatch.setattr(plugins.Caretaker, "_tick", lambda self: None)
    from mgsolve.runtime import device_memory

    monkeypatch.setattr(device_memory, "CACHES", [])
    yield package
    del mg.runtime.device_memory
    sys.modules["mgsolve.runtime.device_memory"] = None


@contextmanager
def started(n_workers=1, **options):
    """Yield a client and its cluster, whose scheduler and workers are in this process."""
    with LocalCluster(n_workers=n_workers, **IN_PROCESS, **options) as c, Client(c) as client:
        yield client, c


def with_limit(limit=LIMIT):
    return started(data=(DeviceHostFile, {"limit": limit}))


def rename(owner, name):
    vars(owner)[f"new_{name}"] = vars(owner).pop(name)


def renamed():
    """Make a store whose buffer has another name."""
    rename(store := DeviceHostFile(LIMIT), "device_buffer")
    return store


def assert_solves(client):
    a = positive((12, 12))
    with tiles(4):
        wait(f := client.persist(mg.Cholesky(a)))
    assert_allclose(a @ f.solve(np.ones(12)).compute(scheduler=client), np.ones(12))


@pytest.mark.parametrize(
    ("config", "options"),
    [
        ({}, {}),
        ({}, {"memory_limit": None}),
        ({"worker.memory.target": False, "worker.memory.spill": False}, {}),
        ({"scheduler.work-stealing": False, "scheduler.active-memory-manager.start": False}, {}),
        ({}, {"scheduler_kwargs": {"extensions": {"variables": DEFAULT_EXTENSIONS["variables"]}}}),
    ],
)
def test_a_host_cluster_lacks_nothing(config, options):
    with (
        dask.config.set({f"distributed.{name}": value for name, value in config.items()}),
        mg.cluster(n_workers=1, **IN_PROCESS, **options) as client,
    ):
        assert_solves(client)


@pytest.mark.parametrize(
    ("pool", "wanted"),
    [(RMMSetup(), LIMIT), (RMMSetup(1000), LIMIT), (RMMSetup(1000, 5000), 4000)],
)
def test_a_complete_worker_gets_its_limit_and_can_be_set_up_again(dask_cuda, pool, wanted):
    with with_limit() as (client, cluster):
        worker = cluster.workers[0]
        worker.plugins["rmm"], worker.data.device_buffer["early"] = pool, 7
        mg.setup(client)
        mg.setup(client)
        tier = worker.data.device_buffer
        assert (type(tier), tier.n, worker.data.device) == (DeviceTier, wanted, {"early": 7})
    assert dask_cuda.plugins.enable_rmm_memory_for_library.called == bool(pool.initial_pool_size)


def test_a_disabled_limit_is_no_missing_hook(dask_cuda):
    with with_limit(None) as (client, cluster):
        mg.setup(client)
        assert type(cluster.workers[0].data.device_buffer) is dict


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (lambda worker: worker.data, "device_buffer"),
        (lambda worker: worker.data.device_buffer, "slow"),
        (lambda worker: worker.data.device_buffer.fast, "n"),
        (lambda worker: worker.data.device_buffer.fast, "d"),
        (lambda worker: worker.plugins["rmm"], "initial_pool_size"),
        (lambda worker: worker.plugins["rmm"], "maximum_pool_size"),
        (lambda worker: sys.modules["dask_cuda.plugins"], "RMMSetup"),
    ],
)
def test_a_rename_that_would_lose_the_memory_limit_is_refused(dask_cuda, owner, name):
    with with_limit() as (client, cluster):
        worker = cluster.workers[0]
        worker.plugins["rmm"] = RMMSetup()
        rename(owner(worker), name)
        with pytest.raises(RuntimeError, match=rf"dask_cuda\S* has no \S*\b{name}\b") as caught:
            mg.setup(client)
        for words in worker.address, "device_memory_limit", "Install dask-cuda 26.10":
            assert words in str(caught.value)
        assert plugins.Caretaker.name not in worker.plugins


def test_cluster_refuses_too_and_leaves_nothing_running(dask_cuda):
    clusters = set(SpecCluster._instances)
    with pytest.raises(RuntimeError, match=r"has no device_buffer.* and 1 more") as caught:
        mg.cluster(n_workers=2, data=renamed, **IN_PROCESS)
    assert str(caught.value).count("has no") == 1
    assert [x.status for x in set(SpecCluster._instances) - clusters] == [Status.closed]
    with pytest.raises(ValueError, match="No clients found"):
        default_client()


def test_a_worker_that_joins_later_warns_the_client(dask_cuda):
    with started(0, data=renamed) as (client, cluster):
        mg.setup(client)
        with pytest.warns(UserWarning, match=r"device_buffer.*device_memory_limit") as caught:  # noqa: PT031
            cluster.scale(1)
            until(lambda: any("mgsolve relies on" in str(x.message) for x in caught))


@pytest.mark.parametrize("name", ["device_array", "new_device_array"])
def test_ucxx_receives_into_cupy_or_setup_warns(dask_cuda, monkeypatch, name):
    ucxx = SimpleNamespace(**{name: None})
    monkeypatch.setitem(sys.modules, "distributed_ucxx.ucxx", ucxx)
    monkeypatch.setattr(hooks, "_speaks_ucx", lambda worker: True)
    with with_limit() as (client, _):
        if name == "device_array":
            mg.setup(client)
            assert ucxx.device_array(8) is sys.modules["cupy"].empty.return_value
        else:
            with pytest.warns(UserWarning, match=r"(?s)no device_array.*distributed-ucxx 0\.52"):
                mg.setup(client)


@pytest.mark.parametrize(
    ("extension", "name"),
    [("stealing", "remove_key_from_stealable"), ("amm", "add_policy"), ("spans", "_ensure_span")],
)
def test_a_lesser_hook_of_the_scheduler_warns_and_the_rest_works(monkeypatch, extension, name):
    with started() as (client, cluster), monkeypatch.context() as patch:
        scheduler = cluster.scheduler
        real = scheduler.extensions[extension]
        rest = {x: getattr(real, x) for x in dir(real) if x != name and not x.startswith("__")}
        patch.setitem(scheduler.extensions, extension, SimpleNamespace(**rest))
        with pytest.warns(UserWarning, match=rf"(?s)no {name} on the scheduler.*2026\.7\.1"):
            mg.setup(client)
        assert_solves(client)
        assert mg.ledger(client)[-1].done > 0
        assert not [line for level, line in client.get_scheduler_logs() if "AttributeError" in line]


def test_a_renamed_extension_does_not_pass_for_one_that_is_turned_off(monkeypatch):
    with started() as (client, cluster):
        monkeypatch.delitem(DEFAULT_EXTENSIONS, "stealing")
        cluster.scheduler.extensions["theft"] = cluster.scheduler.extensions.pop("stealing")
        with pytest.warns(UserWarning, match=r"extensions\['stealing'\] on the scheduler"):
            mg.setup(client)


@pytest.mark.parametrize(
    ("owner", "name"), [(Task, "has_subgraph"), (Scheduler, "request_remove_replicas")]
)
def test_a_removed_method_is_named(monkeypatch, owner, name):
    with started() as (client, _):
        monkeypatch.delattr(owner, name)
        with pytest.warns(UserWarning, match=rf"{owner.__name__} has no {name} on"):
            mg.setup(client)


def test_only_a_cluster_of_our_own_needs_the_hook_for_restarts(monkeypatch):
    monkeypatch.delattr(Cluster, "_update_worker_status")
    monkeypatch.delattr(SpecCluster, "_update_worker_status")
    with pytest.warns(UserWarning, match=r"Cluster has no _update_worker_status on the client"):
        mg.cluster(n_workers=0, **IN_PROCESS).close()
    with started(0) as (client, _):
        mg.setup(client)


def test_an_asynchronous_client_is_told_too():
    async def check():
        async with (
            Scheduler(host="127.0.0.1", dashboard_address="127.0.0.1:0") as scheduler,
            Worker(scheduler.address, host="127.0.0.1", dashboard_address="127.0.0.1:0"),
            Client(scheduler.address, asynchronous=True) as client,
        ):
            await mg.setup(client)
            with pytest.MonkeyPatch.context() as patch:
                patch.delattr(client, "_periodic_callbacks")
                with pytest.raises(RuntimeError, match=r"Client has no _periodic_callbacks"):
                    await mg.setup(client)

    asyncio.run(check())


def test_setup_during_a_heartbeat_leaves_the_worker_running():
    """A heartbeat waits for the GPU's metrics in the middle of its loop over all of them."""

    async def setup_within_the_loop():
        async def slow_metric(worker):
            if plugins.GPU_METRIC not in worker.metrics:
                await worker.plugin_add(plugins.Caretaker())

        options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        async with (
            Scheduler(**options) as scheduler,
            Worker(scheduler.address, **options) as worker,
        ):
            worker.metrics = {"slow": slow_metric}
            await worker.get_metrics()
            return await worker.get_metrics()

    assert plugins.GPU_METRIC in asyncio.run(setup_within_the_loop())
