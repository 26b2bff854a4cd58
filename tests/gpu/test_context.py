"""mg.Context."""

import copy
import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mgsolve as mg
from mgsolve.backends import select
from tests.matrices import gaussian, positive
from tests.processes import python

pytestmark = pytest.mark.gpu

SPIN = """extern "C" __global__ void spin(long long cycles) {
    for (long long start = clock64(); clock64() - start < cycles;) {}
}"""


def keep_busy(cupy):
    """Hold up the current stream for a fifth of a second or so."""
    cupy.RawKernel(SPIN, "spin")((1,), (1,), (np.int64(400_000_000),))


def test_each_thread_has_its_own():
    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(mg.Context.current).result()
    ours = mg.Context.current()
    assert ours is mg.Context.current()
    assert other.stream.ptr != ours.stream.ptr
    assert other.cublas != ours.cublas
    assert other.device is ours.device


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickle.dumps])
def test_it_cannot_be_copied(duplicate):
    with pytest.raises(TypeError, match=r"Context.current\(\)"):
        duplicate(mg.Context.current())


def test_bad_arguments():
    with pytest.raises(TypeError, match=r"cupy\.cuda\.Stream"):
        mg.Context(stream=7)
    with pytest.raises(ValueError, match="bytes"):
        mg.Context.current().scratch(-1)


def test_device_attributes_are_the_runtimes(cupy):
    device, facts = mg.Context.current().device, cupy.cuda.runtime.getDeviceProperties(0)
    assert device.name == facts["name"].decode()
    assert bytes.fromhex(device.uuid[4:].replace("-", "")).startswith(facts["uuid"][:16])
    assert device.compute_capability == (facts["major"], facts["minor"])
    assert device.memory_pools_supported == cupy.cuda.Device().attributes["MemoryPoolsSupported"]
    for ours, theirs in {
        "total_memory": "totalGlobalMem",
        "multiprocessor_count": "multiProcessorCount",
        "max_threads_per_block": "maxThreadsPerBlock",
        "max_threads_per_multiprocessor": "maxThreadsPerMultiProcessor",
        "shared_memory_per_block": "sharedMemPerBlock",
        "shared_memory_per_block_optin": "sharedMemPerBlockOptin",
        "warp_size": "warpSize",
    }.items():
        assert getattr(device, ours) == facts[theirs]


def test_handles_are_made_once_and_tied_to_the_stream():
    from nvmath.bindings import cublas, cusolverDn, cusparse

    with mg.Context() as context:
        resources = select("gpu").resources
    names = {"cublas", "cusolver", "cusolver_params", "cublaslt", "cusparse"}
    assert not names & set(vars(resources))
    assert all(getattr(context, name) == getattr(context, name) != 0 for name in names)
    assert names <= set(vars(resources))
    assert cublas.get_stream(context.cublas) == context.stream.ptr
    assert cusolverDn.get_stream(context.cusolver) == context.stream.ptr
    assert cusparse.get_stream(context.cusparse) == context.stream.ptr


@pytest.mark.parametrize("foreign", [False, True])
def test_a_borrowed_stream_overrides_and_outlives_it(cupy, foreign):
    own, stream = mg.Context.current(), cupy.cuda.Stream(non_blocking=True)

    class Foreign:
        def __cuda_stream__(self):
            return 0, stream.ptr

    with mg.Context(stream=Foreign() if foreign else stream) as context:
        assert mg.Context.current() is context
        assert (context.stream.ptr, context.device) == (stream.ptr, own.device)
        lower, _ = mg.local.cholesky(4 * cupy.eye(3))
        resources = weakref.ref(select("gpu").resources)
    assert mg.Context.current() is own
    gone = weakref.ref(context)
    del context
    gc.collect()
    assert gone() is resources() is None
    with stream:
        assert float(lower.sum()) == 6


@pytest.mark.parametrize("own_stream", [False, True])
def test_local_is_ordered_on_the_current_stream_and_does_not_wait(cupy, own_stream):
    a = positive((100, 8, 8))
    source, late = cupy.asarray(a), cupy.zeros(a.shape)
    mg.local.cholesky(source)[0].copy()
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) if own_stream else cupy.cuda.Stream.null as stream:
        keep_busy(cupy)
        late[...] = source
        lower = mg.local.cholesky(late)[0].copy()
        assert not stream.done
        assert mg.Context.current().ok()
        assert_allclose(lower.get(), np.linalg.cholesky(a))


def test_a_task_waits_for_what_the_users_task_left_running(cupy):
    import dask.array as da

    def slowly(chunk):
        late = cupy.zeros_like(chunk)
        keep_busy(cupy)
        late[...] = chunk
        return late

    a = positive((10, 4, 4))
    lazy = da.from_array(cupy.asarray(a)).map_blocks(slowly, meta=cupy.empty((0, 0, 0)))
    assert_allclose(mg.inv(lazy).compute().get(), np.linalg.inv(a))


def test_a_block_that_a_task_dropped_is_not_overwritten_while_it_is_read(cupy):
    size, pool = 600 << 20, cupy.get_default_memory_pool()

    def work():
        large, kept = cupy.ones(size, "u1"), cupy.zeros(8, "u1")
        keep_busy(cupy)
        kept[...] = large[:8]
        address = large.data.ptr
        del large
        other = cupy.empty(16, "u1")
        with cupy.cuda.Stream.null, cupy.cuda.using_allocator(pool.malloc):
            assert cupy.zeros(size, "u1").data.ptr == address
        return kept, other

    for _ in range(2):  # The first round compiles, which takes longer than the GPU is kept busy.
        pool.free_all_blocks()
        pool.malloc(4096)  # The small arrays take this free block, and do not split the large one.
        assert select("gpu").run(work, wait=True)[0].all()


def test_a_result_is_not_cut_from_the_block_of_a_temporary_array(cupy):
    from mgsolve.backends.cuda.runtime.memory import temporary

    size, run = 64 << 20, select("gpu").run
    cupy.get_default_memory_pool().free_all_blocks()
    address = run(lambda: temporary((size,), "u1").data.ptr, wait=True)
    result = run(lambda: cupy.empty(size // 2, "u1"), wait=True)
    assert not address <= result.data.ptr < address + size
    assert run(lambda: temporary((size,), "u1").data.ptr, wait=True) == address


@pytest.mark.parametrize("shape", [(1000, 16, 16), (700, 700)])
def test_a_repeated_call_allocates_only_its_results(cupy, shape):
    class Sizes(cupy.cuda.MemoryHook):
        name = "Sizes"

        def malloc_preprocess(self, *, size, **_):
            sizes.append(size)

    a, b = cupy.asarray(positive(shape)), cupy.ones((*shape[:-1], 1))
    for call in lambda: mg.local.cholesky(a), lambda: mg.local.lu(a), lambda: mg.local.solve(a, b):
        call()
        sizes = []
        with Sizes():
            results = call()
        assert sorted(sizes) == sorted(x.nbytes for x in results)


def test_scratch_only_grows_until_it_is_released(cupy):
    context, pool = mg.Context(), cupy.get_default_memory_pool()
    gc.collect()
    before = pool.used_bytes()
    address = context.scratch(1 << 20).data.ptr
    assert context.scratch(100).data.ptr == address
    assert context.scratch(4 << 20).nbytes == pool.used_bytes() - before == 4 << 20
    pinned = context.pinned_scratch(1000)
    assert cupy.cuda.runtime.pointerGetAttributes(pinned.ctypes.data).type == 1
    assert context.pinned_scratch(10).ctypes.data == pinned.ctypes.data
    context.release()
    assert pool.used_bytes() == before


def test_the_cache_of_plans_is_bounded_and_obeys_its_cap(cupy):
    from mgsolve.backends.cuda.runtime.plans import CAPACITY
    from mgsolve.kernels.blas import gemm

    with mg.Context(stream=cupy.cuda.get_current_stream()) as context:
        context.cublaslt_workspace_limit = 0
        for n in range(2, CAPACITY + 10):
            a = gaussian((n, n))
            held = cupy.asfortranarray(cupy.asarray(a))
            assert_allclose(gemm(held, held, held).get(), a - a @ a, atol=1e-12)
        plans = select("gpu").resources.plans
        assert len(plans.values()) == CAPACITY
        assert all(x.found and not x.choice.workspace_size for x in plans.values())
        context.cublaslt_workspace_limit = 1 << 20
        assert (plans.values(), context.cublaslt_workspace_limit) == ([], 1 << 20)


def test_a_library_error_names_the_call_and_the_gpu_and_unpickles_without_one(tmp_path):
    from mgsolve.backends.cuda.runtime.bindings import call, cublas
    from tests.processes import without

    context = mg.Context.current()
    with pytest.raises(mg.DeviceError, match=r"cublas\.set_pointer_mode.*INVALID_VALUE") as caught:
        call(cublas.set_pointer_mode, context.cublas, 99)
    assert context.device.uuid in caught.value.gpu
    assert caught.value.__context__ is None
    (tmp_path / "error").write_bytes(pickle.dumps(caught.value))
    code = f"import pickle; print(pickle.load(open({str(tmp_path / 'error')!r}, 'rb')))"
    assert str(caught.value) in python("-c", code, env=without(tmp_path, "cupy", "nvmath"))


def test_running_out_of_memory_is_a_device_error_and_no_more(cupy):
    huge = cupy.broadcast_to(cupy.eye(4), (1 << 36, 4, 4))
    with pytest.raises(mg.DeviceError, match="Out of memory"):
        mg.local.cholesky(huge)
    assert mg.local.cholesky(cupy.eye(4))[1] == 0


def test_ok_turns_false_after_a_fault():
    code = """
import cupy, mgsolve as mg
context = mg.Context.current()
with context.stream:
    cupy.RawKernel('extern "C" __global__ void stop() { __trap(); }', "stop")((1,), (1,), ())
try:
    context.synchronize()
except mg.DeviceError as error:
    print(error.call, context.ok(), flush=True)
"""
    assert "cudaStreamSynchronize False" in python("-c", code)
