"""The command, and what importing the package does, each in a fresh process."""

import re

import pytest

from tests.processes import environment, python, without

NO_GPU = environment(CUDA_VISIBLE_DEVICES="")


def test_import_and_the_host_need_no_cuda_package(tmp_path):
    env = without(tmp_path, "cupy", "nvmath", "dask_cuda", "numba") | {"CUDA_VISIBLE_DEVICES": ""}
    code = "import mgsolve as mg; print(mg.solve([[2]], [3]).compute())"
    assert python("-c", code, env=env).strip() == "[1.5]"


def test_devices_says_why_there_is_none():
    printed = python("-m", "mgsolve", "devices", env=NO_GPU)
    assert "No usable GPU: CUDA_VISIBLE_DEVICES='' hides every GPU" in printed
    assert re.search(r"^scipy +\d", printed, re.M)


@pytest.mark.parametrize(
    "code",
    [
        "mg.Context.current()",
        "dask.config.set({'mgsolve.device': 'gpu'}); mg.det([[1]]).compute()",
        "dask.config.set({'mgsolve.device': 'gpu'}); mg.cluster()",
    ],
)
def test_asking_for_a_missing_gpu_is_an_error(code):
    printed = python("-c", f"import dask, mgsolve as mg; {code}", env=NO_GPU, status=1)
    assert "DeviceError: Finding a GPU failed" in printed


def test_demo(device):
    printed = python("-m", "mgsolve", "demo", "--device", device, "--size", 4200, "--batch", 1001)
    assert ("through cuSOLVER" if device == "gpu" else "through LAPACK") in printed
    errors = re.findall(r"backward error +(\S+)", printed)
    assert [0 < float(error) < 1e-14 for error in errors] == [True, True]
    assert "3 of 1,001 matrices failed" in printed
    assert "first at (0,), (500,), (1000,)" in printed


def test_demo_refuses_a_bad_size():
    assert "must be 1 or more" in python("-m", "mgsolve", "demo", "--size", 0, status=2)


@pytest.mark.gpu
def test_devices_lists_the_gpu_and_its_libraries():
    printed = python("-m", "mgsolve", "devices")
    assert re.search(r"^GPU 0: .*GPU-", printed, re.M)
    assert re.search(r"^cuSOLVER +\d", printed, re.M)
    assert "GPU 0 compiled and ran a kernel." in printed


@pytest.mark.gpu
def test_a_gpu_without_cupy_is_an_error_and_no_fall_back(tmp_path):
    env = without(tmp_path, "cupy")
    code = "import mgsolve as mg; mg.det([[1]]).compute()"
    for command in ("-c", code), ("-m", "mgsolve", "devices"):
        assert re.search(r"cupy is blocked.*cuda1\d extra", python(*command, env=env, status=1))
