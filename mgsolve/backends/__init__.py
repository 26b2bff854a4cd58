"""The two back ends, and the choice between them."""

from typing import Any

from mgsolve.backends.cuda import driver
from mgsolve.backends.cuda.context import Context
from mgsolve.backends.host import HOST
from mgsolve.backends.protocol import Array, Backend, on_gpu


def select(device: str) -> Backend:
    """The calling thread's back end under the setting ``mgsolve.device``."""
    if device == "cpu" or (device == "auto" and not driver.gpus()):
        return HOST
    return Context.current()._backend


def backend_of(array: Array) -> Backend:
    """The back end that computes where ``array`` lives."""
    if not on_gpu(array):
        return HOST
    return Context._current(array.data.device_id)._backend


def move(array: Array, gpu: bool) -> Any:
    """``array`` as a CuPy array or as a NumPy array."""
    return select("gpu" if gpu else "cpu").adopt(array)
