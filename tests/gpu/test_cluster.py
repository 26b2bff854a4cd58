"""dask-cuda clusters. Each runs from a fresh client process in which numba cannot be imported."""

from importlib.util import find_spec

import pytest

from tests.processes import python, without

pytestmark = pytest.mark.gpu


SCENARIOS = "no_context_in_the_client", "two_workers", "spill", "no_setup", "within_the_limit"
SCENARIOS += "memory_comes_back", "kill_and_fault", "out_of_memory"
SCENARIOS += "spill_of_groups", "own_limit", "rmm_pool", "over_ucx"
NEEDS = {"rmm_pool": "rmm", "over_ucx": "distributed_ucxx"}


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_scenario(tmp_path, scenario):
    if (package := NEEDS.get(scenario)) and not find_spec(package):
        pytest.skip(f"needs {package}, which the UCX extras install")
    printed = python("-m", "tests.gpu.scenarios", scenario, env=without(tmp_path, "numba"))
    assert f"{scenario} passed" in printed
