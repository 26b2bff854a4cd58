"""dask-cuda clusters. Each runs from a fresh client process in which numba cannot be imported."""

import pytest

from tests.processes import python, without

pytestmark = pytest.mark.gpu


SCENARIOS = "no_context_in_the_client", "two_workers", "spill", "no_setup", "within_the_limit"
SCENARIOS += "memory_comes_back", "kill_and_fault", "out_of_memory"


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_scenario(tmp_path, scenario):
    printed = python("-m", "tests.gpu.scenarios", scenario, env=without(tmp_path, "numba"))
    assert f"{scenario} passed" in printed
