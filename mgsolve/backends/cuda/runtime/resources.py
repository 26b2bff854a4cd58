"""One thread's stream, library handles and scratch memory on one GPU."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import cupy

from mgsolve.backends.cuda.runtime import bindings, driver
from mgsolve.backends.cuda.runtime.bindings import call, guarded
from mgsolve.backends.cuda.runtime.compiler import require_support
from mgsolve.backends.cuda.runtime.memory import Scratch
from mgsolve.backends.cuda.runtime.plans import PlanCache
from mgsolve.errors import DeviceError

_HEALTHY = 0, 600  # cudaSuccess and cudaErrorNotReady


class Resources:
    """What the back end's functions compute with. ``mg.Context`` is its public face.

    Without a ``stream`` it makes one on the current GPU. Handles are made on first use, and are
    destroyed with it. ``event`` is for ordering the stream with another, and is used again at once.
    """

    def __init__(self, stream: Any = None) -> None:
        if stream is None:
            create = functools.partial(cupy.cuda.Stream, non_blocking=True, priority=-1)
            stream = guarded("cudaStreamCreate", create)
        elif not isinstance(stream, cupy.cuda.Stream):
            stream = cupy.cuda.Stream.from_external(stream)
        self.stream = stream
        self.device = driver.gpus()[_ordinal(stream)]
        require_support(self.device)
        with self.on_device():
            create = functools.partial(cupy.cuda.Event, disable_timing=True)
            self.event = guarded("cudaEventCreate", create)
        self.scratch = Scratch(stream, self.device.ordinal)
        self.plans = PlanCache()
        self._lanes: list[Resources] = []
        self._cleanup = ExitStack()
        self._cleanup.callback(self.plans.clear)
        # At interpreter exit the driver may already be gone, and it frees everything anyway.
        weakref.finalize(self, _close, self._cleanup).atexit = False

    def on_device(self) -> Any:
        """Return a context manager that makes the stream's GPU the current one."""
        return cupy.cuda.Device(self.device.ordinal)

    def synchronize(self) -> None:
        """Wait for the stream, and raise DeviceError if its work failed."""
        with self.on_device():
            guarded("cudaStreamSynchronize", self.stream.synchronize)

    def ok(self) -> bool:
        """Say, without waiting, whether the stream is free of errors."""
        # Unlike CuPy's other wrappers, this one returns the status.
        return cupy.cuda.runtime.streamQuery(self.stream.ptr) in _HEALTHY

    def release(self) -> None:
        """Wait for the stream, then give all scratch back to CuPy's pools."""
        self.synchronize()
        self.scratch.clear()
        for lane in self._lanes:
            lane.release()

    @functools.cached_property
    def cublas(self) -> int:
        handle = self._stream_handle(bindings.cublas)
        # NVIDIA's recommended sizes. Setting the stream resets the workspace, so this comes second.
        size = (32 if self.device.compute_capability >= (9, 0) else 4) << 20
        self._cublas_workspace = self.scratch.allocate(size)
        call(bindings.cublas.set_workspace, handle, self._cublas_workspace.data.ptr, size)
        return handle

    @functools.cached_property
    def cusolver(self) -> int:
        return self._stream_handle(bindings.cusolverDn)

    @functools.cached_property
    def cusolver_params(self) -> int:
        return self._create(bindings.cusolverDn.create_params, bindings.cusolverDn.destroy_params)

    @functools.cached_property
    def cublaslt(self) -> int:
        return self._create(bindings.cublasLt.create, bindings.cublasLt.destroy)

    @functools.cached_property
    def cusparse(self) -> int:
        return self._stream_handle(bindings.cusparse)

    def lanes(self, count: int) -> list[Resources]:
        """Return ``count`` further Resources on the current GPU. They are kept for later calls."""
        self._lanes += [Resources() for _ in range(count - len(self._lanes))]
        return self._lanes[:count]

    @contextmanager
    def in_background(self) -> Iterator[Any]:
        """Yield a stream of the lowest priority, whose work comes in order with ``stream``'s."""
        self._background.wait_event(self.stream.record(self.event))
        yield self._background
        self.stream.wait_event(self._background.record(self.event))

    @functools.cached_property
    def _background(self) -> Any:
        with self.on_device():
            return cupy.cuda.Stream(non_blocking=True)

    def _create(self, create: Callable[[], int], destroy: Callable[[int], None]) -> int:
        with self.on_device():
            handle = bindings.create(create)
        self._cleanup.callback(call, destroy, handle)
        return handle

    def _stream_handle(self, library: Any) -> int:
        handle = self._create(library.create, library.destroy)
        with self.on_device():
            call(library.set_stream, handle, self.stream.ptr)
        return handle


def _ordinal(stream: Any) -> int:
    """Find the stream's GPU. CuPy knows it for its own streams; the driver does for all."""
    if stream.device_id >= 0:
        return stream.device_id
    is_default = stream.ptr <= 2  # 0, cudaStreamLegacy or cudaStreamPerThread
    return cupy.cuda.runtime.getDevice() if is_default else driver.ordinal_of_stream(stream.ptr)


def _close(cleanup: ExitStack) -> None:
    # After a device fault every call fails, and there is nobody left to tell.
    with suppress(DeviceError):
        cleanup.close()
