"""Planning and advice on machines with other GPUs, against a stand-in for the driver and NVML."""

import asyncio
import sys
import warnings
from contextlib import asynccontextmanager
from types import SimpleNamespace

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster

import mgsolve as mg
from mgsolve import cli, survey
from mgsolve.backends.cuda.runtime import driver, nvml, toolkit
from mgsolve.capacity import capacity
from mgsolve.runtime import clusters, inventory
from tests import fake_driver
from tests.fake_driver import GIB, LARGE, OTHER_SLICE, SLICE, SLICED, SMALL, TWIN, V100, Gpu
from tests.processes import environment, python

IN_PROCESS = {
    "processes": False,
    "protocol": "tcp",
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "threads_per_worker": 2,
}
A = da.empty((25_000, 25_000), chunks=5000)

pytestmark = pytest.mark.filterwarnings("error::UserWarning:mgsolve")


@pytest.fixture
def machine(monkeypatch):
    def install(*cards, visible=None, cuda=13):
        if visible is not None:
            monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        return fake_driver.Machine(*cards, cuda=cuda).install(monkeypatch.setattr)

    for name in "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER":
        monkeypatch.delenv(name, raising=False)
    with dask.config.set({"mgsolve.device": "auto"}):
        yield install
    fake_driver.forget()


@pytest.mark.parametrize(
    ("names", "wanted"),
    [
        (None, [LARGE, SLICE, SMALL]),
        ("2,0", [SMALL, LARGE]),
        ("0,7,2", [LARGE]),
        ("2,-1,0", [SMALL]),
        (f"{SMALL.uuid}, {LARGE.uuid[:8]}", [SMALL, LARGE]),
        (f"{OTHER_SLICE.uuid},{SLICE.uuid}", [OTHER_SLICE, SLICE]),
        (SLICED.uuid, [SLICE]),
        ("GPU-", []),
        ("", []),
    ],
)
def test_nvml_lists_what_cuda_would(machine, names, wanted):
    machine(LARGE, SLICED, SMALL, visible=names)
    assert nvml.visible() == [(gpu.uuid, gpu.memory, gpu.capability) for gpu in wanted]


def test_cards_are_numbered_from_the_largest_unless_by_their_slots(machine, monkeypatch):
    machine(SMALL, LARGE)
    assert capacity("auto").memory == LARGE.memory
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    assert capacity("auto").memory == SMALL.memory


@pytest.mark.parametrize("call", [mg.LU, mg.eigh, mg.svd, mg.polar, mg.inv, mg.pinv, mg.det])
def test_a_lazy_call_plans_for_the_slice_and_leaves_cuda_uninitialized(machine, call):
    fake = machine(LARGE, SLICED, visible=SLICE.uuid)
    assert mg.explain(call, np.eye(3)).device == "gpu"
    assert capacity("auto").memory == SLICE.memory
    assert "cuInit" not in fake.calls


def test_once_cuda_is_initialized_its_view_holds(machine, monkeypatch):
    machine(LARGE, SLICED, visible=SLICE.uuid)
    before = survey.card()
    driver.gpus()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    assert survey.card() == before


def test_watching_for_faults_leaves_cuda_uninitialized(machine, monkeypatch):
    fake = machine(LARGE)
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace())
    assert driver.fault() == ""
    assert "cuInit" not in fake.calls


@pytest.mark.parametrize(("status", "fatal"), [(700, True), (810, True), (911, True), (2, False)])
def test_which_errors_break_a_context(machine, monkeypatch, status, fatal):
    machine(LARGE).answers["cuStreamQuery"] = status
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace())
    driver.gpus()
    assert driver.fault() == (f"CUDA_ERROR ({status})" if fatal else "")


def test_a_lazy_call_above_the_main_guard_leaves_each_worker_its_gpu():
    env = environment()
    env.pop("CUDA_VISIBLE_DEVICES", None)
    assert "Each worker has its own GPU." in python("-m", "tests.unguarded_script", env=env)


@pytest.mark.parametrize(
    ("own", "given", "share", "wanted"),
    [
        (SLICE, int(0.8 * SLICED.installed), 0.8, int(0.8 * SLICE.memory)),
        (SLICE, int(0.1 * SLICED.installed), 0.1, int(0.1 * SLICE.memory)),
        (SMALL, int(0.8 * LARGE.installed), 0.8, int(0.8 * SMALL.memory)),
        (LARGE, int(0.8 * SMALL.installed), 0.8, int(0.8 * LARGE.memory)),
        (SLICE, 20 * GIB, 0.8, int(0.8 * SLICE.memory)),
        (SLICE, 8 * GIB, 0.8, 8 * GIB),
        (SLICE, None, 0.8, None),
    ],
)
def test_a_workers_limit_comes_from_its_own_gpu(machine, own, given, share, wanted):
    machine(LARGE, SLICED, SMALL, visible=own.uuid)
    worker = SimpleNamespace(data=SimpleNamespace(device_buffer=SimpleNamespace(n=given)))
    assert survey.card(worker, share)[1:3] == (own.memory, wanted)


@pytest.mark.parametrize(
    ("limit", "share"), [(None, 0.8), ("4GB", 0.8), (1 << 30, 0.8), ("0.5", 0.5), ("auto", 1)]
)
def test_the_share_that_a_limit_stands_for(limit, share):
    assert clusters._share(limit) == share


@pytest.mark.parametrize(("cuda", "order"), [(12, 16_000), (13, None)])
def test_the_cap_on_one_call_follows_cusolver(machine, cuda, order):
    machine(LARGE, cuda=cuda)
    assert toolkit.largest_order() == capacity("auto").largest_order == order
    assert capacity("cpu").largest_order is None
    with LocalCluster(n_workers=1, **IN_PROCESS) as cluster, Client(cluster):
        assert capacity("auto").largest_order == order


@pytest.mark.parametrize(("cuda", "strategy"), [(12, "steered"), (13, "single")])
def test_a_cuda_12_worker_divides_what_one_call_would_refuse(machine, cuda, strategy):
    machine(LARGE, cuda=cuda)
    with LocalCluster(n_workers=1, **IN_PROCESS) as cluster, Client(cluster):
        assert mg.explain(mg.eigh, A).strategy == strategy


def test_setup_warns_where_workers_share_a_gpu(machine):
    machine(LARGE, TWIN)
    with LocalCluster(n_workers=2, **IN_PROCESS) as cluster, Client(cluster) as client:
        with pytest.warns(UserWarning, match=f"2 workers share {LARGE.uuid}"):
            mg.setup(client)
        with dask.config.set({"mgsolve.device": "cpu"}), warnings.catch_warnings(action="error"):
            mg.setup(client)


def test_a_plan_before_any_worker_warns_unless_the_memory_is_set(machine):
    machine(LARGE)
    with LocalCluster(n_workers=0, **IN_PROCESS) as cluster, Client(cluster):
        with pytest.warns(UserWarning, match=r"No worker has joined.*mgsolve\.worker-memory"):
            mg.det(np.eye(2))
        with dask.config.set({"mgsolve.worker-memory": "80GB"}):
            assert capacity("gpu").memory == 80 * 10**9


@asynccontextmanager
async def asynchronous(workers, by_address):
    async with LocalCluster(n_workers=workers, asynchronous=True, **IN_PROCESS) as cluster:
        target = cluster.scheduler_address if by_address else cluster
        async with Client(target, asynchronous=True) as client:
            yield cluster, client


async def eventually(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.05)


@pytest.mark.parametrize("by_address", [False, True])
def test_an_asynchronous_client_plans_for_its_workers_and_for_later_ones(machine, by_address):
    async def check():
        async with asynchronous(1, by_address) as (cluster, client):
            await mg.setup(client)
            machine(LARGE)  # The client's own machine must not count.
            found = capacity("auto")
            assert (found.workers, found.threads, found.memory) == (1, 2, SMALL.memory)
            assert (found.gpu, found.largest_order) == (True, 16_000)
            machine(SLICED)
            cluster.scale(2)
            await cluster
            await eventually(lambda: capacity("auto").memory == SLICE.memory)
            assert mg.explain(mg.LU, np.eye(3)).workers == 2

    machine(SMALL, cuda=12)
    asyncio.run(check())


@pytest.mark.parametrize("by_address", [False, True])
def test_an_asynchronous_client_without_setup_warns_until_it_has_heard(machine, by_address):
    async def check():
        async with asynchronous(3, by_address) as (_, client):
            assert capacity("cpu").workers == 3
            with pytest.warns(UserWarning, match=r"mg\.setup\(client\).*mgsolve\.worker-memory"):
                found = capacity("auto")
            assert (found.workers, found.threads, found.memory) == (3, 2, SMALL.memory)
            await eventually(lambda: survey.survey(client, cards=True, fresh=True).cards)
            assert capacity("auto").memory == SMALL.memory

    machine(SMALL)
    asyncio.run(check())


@pytest.mark.parametrize(
    "options",
    [{"n_workers": 2}, {"CUDA_VISIBLE_DEVICES": "0,0"}, {"CUDA_VISIBLE_DEVICES": [0, 1]}],
)
def test_more_workers_than_gpus_is_refused_with_the_remedy(machine, options):
    machine(LARGE)
    with pytest.raises(ValueError, match=r"asked for 2 but finds 1\. Lower n_workers"):
        mg.cluster(**options)


def test_cluster_leaves_cuda_uninitialized_until_its_workers_start(machine, monkeypatch):
    def start(**options):
        raise InterruptedError(options["threads_per_worker"])

    fake = machine(LARGE, TWIN)
    monkeypatch.setattr(clusters, "find_spec", lambda name: True)
    monkeypatch.setitem(sys.modules, "dask_cuda", SimpleNamespace(LocalCUDACluster=start))
    with pytest.raises(InterruptedError, match="2"):
        mg.cluster(protocol="tcp")
    assert "cuInit" not in fake.calls


def test_a_driver_that_does_not_answer_is_no_reason_for_a_cluster_on_the_host(machine):
    machine(LARGE).answers["nvmlInit_v2"] = 18
    with pytest.raises(mg.DeviceError, match="nvidia-smi"):
        mg.cluster()


@pytest.mark.parametrize(
    ("gpu", "cuda", "advice"),
    [
        (LARGE, 13, "cuda13 extra"),
        (LARGE, 12, "cuda12 extra"),
        (V100, 13, "cuda12 extra"),
        (LARGE, 11, "install one for CUDA 12"),
    ],
)
def test_the_advice_suits_the_gpu_and_the_driver(machine, gpu, cuda, advice):
    machine(gpu, cuda=cuda)
    assert advice in str(driver.missing_package("Importing CuPy", "it is not installed"))


@pytest.fixture
def cuda_13(monkeypatch, tmp_path):
    """The real NVRTC, but none of the other libraries."""
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc", reason="NVRTC is installed on Linux only")
    if nvrtc.nvrtcVersion()[1] != 13:
        pytest.skip("needs CUDA 13's NVRTC")
    monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path))
    for module in cli, inventory:
        monkeypatch.setattr(module, "load_bindings", lambda: SimpleNamespace(versions=dict))


def test_devices_runs_a_kernel_on_each_gpu_and_keeps_no_context(machine, cuda_13, capsys):
    fake = machine(LARGE, SMALL)
    assert cli.main(["devices"]) == 0
    assert "GPU 1 compiled and ran a kernel." in capsys.readouterr().out
    for call in "cuDevicePrimaryCtxRetain", "cuLaunchKernel", "cuDevicePrimaryCtxRelease_v2":
        assert fake.calls.count(call) == 2
    assert [entry.problem for entry in mg.devices()] == [None, None]


@pytest.mark.parametrize(
    ("gpu", "cuda", "answers", "advice"),
    [
        (V100, 13, {}, "dropped compute capability 7.0. Install mgsolve with its cuda12 extra"),
        (LARGE, 12, {}, "runs only CUDA 12.0. Install mgsolve with its cuda12 extra"),
        (Gpu(9, GIB, (99, 0)), 13, {}, "Upgrade the package cuda-toolkit"),
        (LARGE, 13, {"cuModuleLoadData": 200}, "(200). Install mgsolve with its cuda13 extra"),
    ],
)
def test_devices_says_what_to_install(machine, cuda_13, capsys, gpu, cuda, answers, advice):
    machine(gpu, cuda=cuda).answers.update(answers)
    assert cli.main(["devices"]) == 1
    assert advice in capsys.readouterr().err
    assert advice in mg.devices()[0].problem
