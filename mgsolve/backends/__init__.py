"""The two back ends, and the choice between them."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from mgsolve.backends.cuda.context import current_backend, spare_context
from mgsolve.backends.cuda.runtime import driver
from mgsolve.backends.host import HOST
from mgsolve.backends.protocol import Array, Backend, T, on_gpu
from mgsolve.errors import DeviceError, OutOfMemory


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
