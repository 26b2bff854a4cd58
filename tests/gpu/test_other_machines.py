"""What other machines do to mgsolve, brought about on one GPU."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mgsolve as mg
from mgsolve.backends import select
from mgsolve.backends.cuda.runtime import driver, nvml, toolkit
from tests.matrices import gaussian, positive
from tests.processes import python
from tests.test_known_cases import LAYOUTS

pytestmark = pytest.mark.gpu


def fail_once(monkeypatch, owner, name, error):
    """Return the list of calls made."""
    real, calls = getattr(owner, name), []

    def routine(*arguments, **options):
        calls.append(arguments)
        if len(calls) == 1:
            raise error
        return real(*arguments, **options)

    monkeypatch.setattr(owner, name, routine)
    return calls


def test_nvml_sees_what_the_driver_sees():
    found = {gpu.uuid[4:]: gpu.total_memory for gpu in nvml.visible()}
    wanted = {gpu.uuid[4:]: gpu.total_memory for gpu in driver.gpus()}
    assert found == pytest.approx(wanted, rel=0.01)
    assert nvml.visible(nvml.visible()[0].uuid[:14]) == nvml.visible()[:1]


def test_the_cap_is_that_of_the_cusolver_that_loads():
    from mgsolve.backends.cuda.runtime.bindings import versions

    assert (toolkit.largest_order() is None) == (not versions()["cuSOLVER"].startswith("11."))


def test_lazy_calls_leave_cuda_uninitialized():
    """So the process can still choose its GPUs, here none."""
    code = """
import os, numpy as np, mgsolve as mg
from mgsolve.backends.cuda.runtime import driver
a = np.eye(3)
mg.solve(a, a), mg.eigh(a), mg.svd(a), mg.lstsq(a, a), mg.polar(a), mg.LU(a).inv()
print(mg.explain(mg.LU, a).device, driver.initialized())
os.environ["CUDA_VISIBLE_DEVICES"] = ""
print("cuInit", driver._library().cuInit(0))
"""
    printed = python("-c", code)
    assert "gpu False" in printed
    assert "cuInit 100" in printed


def test_trying_the_gpu_leaves_no_context_and_cupy_works_after_it():
    code = """
import cupy, mgsolve as mg
from mgsolve.backends.cuda.runtime import driver
print(mg.devices()[0].problem, driver.initialized(), driver.gpu_in_use())
x = cupy.ones(3)
print(mg.devices()[0].problem, x.sum())
"""
    printed = python("-c", code)
    assert "None True None" in printed
    assert "None 3.0" in printed


def test_more_workers_than_gpus(cupy):
    with pytest.raises(ValueError, match="Lower n_workers"):
        mg.cluster(n_workers=len(driver.gpus()) + 1)


def test_kernels_run_where_the_cache_cannot_be_written(tmp_path):
    (tmp_path / "file").touch()
    code = f"""
import os, cupy, numpy as np, mgsolve as mg
a = cupy.asarray(np.stack([4 * np.eye(3)] * 20))
os.environ["CUPY_CACHE_DIR"] = {str(tmp_path / "file" / "kernels")!r}
print("sum", mg.local.cholesky(a)[0].get().sum())
"""
    assert "sum 120.0" in python("-c", code)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_copy_from_another_gpu_takes_any_layout_and_waits(cupy, layout):
    """With one GPU, that one is also the other."""
    from mgsolve.backends.cuda.runtime.memory import from_other_gpu
    from tests.gpu.test_context import keep_busy

    stack = np.stack([positive((5, 5))] * 3)
    source = LAYOUTS[layout](cupy, cupy.asarray(stack))
    copy = select("gpu").run(lambda: from_other_gpu(source), wait=True)
    assert copy.data.ptr != source.data.ptr
    assert_array_equal(copy.get(), source.get())
    late, ready = cupy.zeros(stack.shape), cupy.asarray(stack)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True):
        keep_busy(cupy)
        late[...] = ready
    assert_array_equal(from_other_gpu(late).get(), stack)


def test_spills_and_workspace_do_without_pinned_memory(cupy, monkeypatch):
    from mgsolve.runtime import pinned, serializer

    def refuse(nbytes):
        raise cupy.cuda.runtime.CUDARuntimeError(2)

    x, context = cupy.arange(1 << 20), mg.Context()
    monkeypatch.setattr(pinned, "POOL", pinned.Pool())
    pinned.POOL.lock = refuse
    back = serializer._from_host_frames(*serializer._to_host_frames(x))
    assert_array_equal(back.get(), np.arange(1 << 20))
    monkeypatch.setattr(cupy.cuda, "alloc_pinned_memory", refuse)
    with context:
        assert select("gpu").resources.scratch.pinned("workspace", 1000).nbytes == 1000
    with pytest.raises(cupy.cuda.runtime.CUDARuntimeError):
        context.pinned_scratch(1000)


@pytest.mark.parametrize("status", [1, 7], ids=["NOT_INITIALIZED", "INTERNAL_ERROR"])
def test_a_handle_on_a_full_card_gets_a_second_chance(cupy, monkeypatch, status):
    from nvmath.bindings import cusolver, cusolverDn

    a = gaussian((700, 700))
    calls = fail_once(monkeypatch, cusolverDn, "create", cusolver.cuSOLVERError(status))
    with mg.Context():
        w, _, info = mg.local.eigh(cupy.asarray(a))
    assert_allclose(w.get(), np.linalg.eigvalsh(a), atol=1e-10)
    assert (len(calls), int(info)) == (2, 0)


def test_a_launch_on_a_full_card_gets_a_second_chance(cupy, monkeypatch):
    a, real, count = positive((100, 4, 4)), driver.launch, itertools.count()
    monkeypatch.setattr(driver, "launch", lambda *x: real(*x) if next(count) else driver._name(2))
    assert_allclose(mg.local.cholesky(cupy.asarray(a))[0].get(), np.linalg.cholesky(a))
    assert next(count) > 1


def test_a_threads_first_stream_on_a_full_card_gets_a_second_chance(cupy, monkeypatch):
    mg.Context.current()
    calls = fail_once(monkeypatch, cupy.cuda, "Stream", cupy.cuda.runtime.CUDARuntimeError(2))
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(mg.Context.current).result().ok()
    assert len(calls) == 2


@pytest.mark.parametrize("routine", ["matmul_algo_get_heuristic", "matmul"])
def test_a_product_that_cublaslt_does_not_support_is_a_plain_one(cupy, monkeypatch, routine):
    from nvmath.bindings import cublasLt

    from mgsolve.kernels.blas import gemm

    a = gaussian((40, 40))
    held = cupy.asfortranarray(cupy.asarray(a))
    calls = fail_once(monkeypatch, cublasLt, routine, cublasLt.cuBLASLtError(15))
    with mg.Context(stream=cupy.cuda.get_current_stream()):
        assert_allclose(gemm(held, held, held).get(), a - a @ a, atol=1e-12)
    assert len(calls) == 1
