"""The two back ends, and the choice between them."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

from mgsolve.backends.cuda.context import current_backend, spare_context
from mgsolve.backends.cuda.runtime import driver
from mgsolve.backends.host import HOST
from mgsolve.backends.protocol import Array, Backend, T, on_gpu
from mgsolve.errors import DeviceError, OutOfMemory

_SPARE_SHARE = 1 / 8  # of the free memory


def select(device: str) -> Backend:
    """The calling thread's back end under the setting ``mgsolve.device``."""
    if device == "cpu" or (device == "auto" and not driver.gpus()):
        return HOST
    return current_backend()


def backend_of(array: Array) -> Backend:
    """The back end that computes where ``array`` lives."""
    if not on_gpu(array):
        return HOST
    return current_backend(array.data.device_id)


def helper(backend: Backend) -> AbstractContextManager[Any]:
    """Within this, a new thread computes where ``backend`` does, on a stream of its own."""
    return nullcontext() if backend is HOST else spare_context(backend)


def with_second_chance(backend: Backend, work: Callable[[], T]) -> T:
    """Call the pure ``work``, and if the GPU runs out of memory once more with its caches freed."""
    try:
        return work()
    except OutOfMemory:
        pass  # Its traceback holds the first try's arrays, so the rest must wait until it is gone.
    room = backend.free_caches()
    try:
        return work()
    except OutOfMemory as error:
        call, status, gpu = error.args
    advice = (
        "Use smaller chunks or a smaller mgsolve.tile-size, or lower the workers' "
        "device_memory_limit or their number of threads."
    )
    raise DeviceError(call, f"{status.rstrip('.')}. With all caches freed, {room}. {advice}", gpu)


def move(array: Array, gpu: bool) -> Any:
    """``array`` as a CuPy array or as a NumPy array."""
    return select("gpu" if gpu else "cpu").adopt(array)


def copy_to_spare_gpu(array: Array) -> Array | None:
    """Copy a NumPy array to the GPU, if this process computes on one that has room to spare."""
    if not driver.gpu_in_use():
        return None
    with suppress(DeviceError):  # The graph may be meant for another machine.
        backend = current_backend()

        def upload() -> Array | None:
            cupy = backend.xp
            free = cupy.cuda.Device().mem_info[0] + cupy.get_default_memory_pool().free_bytes()
            return backend.adopt(array) if array.nbytes <= _SPARE_SHARE * free else None

        return backend.run(upload, wait=True)
    return None
