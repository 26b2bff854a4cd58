import gc
import importlib

import dask
import numpy as np
import pytest
import threadpoolctl
from hypothesis import HealthCheck, settings

import mgsolve as mg
from tests.clusters import host_cluster

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail GPU tests that cannot run")
    parser.addoption("--kills", type=int, default=4, help="how many seeded kills to survive")


def pytest_generate_tests(metafunc):
    if "kill_seed" in metafunc.fixturenames:
        metafunc.parametrize("kill_seed", range(metafunc.config.getoption("--kills")))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (problem := item.config.gpu_problem):
        stop = pytest.fail if item.config.getoption("--require-gpu") else pytest.skip
        stop(f"no usable GPU: {problem}")


def pytest_configure(config):
    config.gpu_problem = mg.devices()[0].problem
    threadpoolctl.threadpool_limits(1)  # On matrices this small, BLAS's threads only spin.


def pytest_collection_finish():
    gc.freeze()  # The collector would go through thousands of test items again and again.


@pytest.fixture(autouse=True)
def _host_and_one_thread():
    """Unless a test asks otherwise. The settings are undone after it."""
    with dask.config.set({"scheduler": "synchronous", "mgsolve.device": "cpu"}):
        yield


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    with dask.config.set({"mgsolve.device": request.param}):
        yield request.param


@pytest.fixture
def xp(device):
    return importlib.import_module("cupy" if device == "gpu" else "numpy")


@pytest.fixture
def cupy():
    """For tests with the gpu marker."""
    import cupy

    with dask.config.set({"mgsolve.device": "auto"}):
        yield cupy


@pytest.fixture(params=["batched", "blocked"])
def strategy(request, device):
    """Both strategies on both back ends. Blocked means tiles of 2, unless a test sets others."""
    with dask.config.set({"mgsolve.tile-size": 2 if request.param == "blocked" else "auto"}):
        yield request.param


@pytest.fixture
def one_call(strategy):
    """The same for eigh and the SVD, but with tiles so large that a small matrix is not divided."""
    with dask.config.set({"mgsolve.tile-size": 64 if strategy == "blocked" else "auto"}):
        yield


@pytest.fixture(scope="module")
def _four_workers():
    with host_cluster(n_workers=4, memory_limit="1GB", device_memory_limit="1GB") as client:
        yield client


@pytest.fixture
def client(_four_workers):
    with dask.config.set(scheduler=_four_workers), _four_workers.as_current():
        yield _four_workers


@pytest.fixture(params=["float32", "float64", "complex64", "complex128"])
def dtype(request):
    return np.dtype(request.param)


@pytest.fixture
def planned_for(monkeypatch):
    """Makes the planner see the given Capacity."""
    return lambda found: monkeypatch.setattr(
        "mgsolve.plan.planner.capacity", lambda *_, **__: found
    )
