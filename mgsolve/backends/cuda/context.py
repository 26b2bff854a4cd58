"""One thread's stream, library handles and scratch memory on one GPU."""

from __future__ import annotations

import functools
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from types import ModuleType
from typing import TYPE_CHECKING, Any, NoReturn

from mgsolve.backends.cuda import driver
from mgsolve.errors import DeviceError, OutOfMemory

if TYPE_CHECKING:
    from mgsolve.backends.protocol import Backend

_HEALTHY = 0, 600  # cudaSuccess and cudaErrorNotReady


@functools.cache
def load_bindings() -> ModuleType:
    """Import CuPy and nvmath, or say why the GPU cannot be used."""
    driver.require_gpu()
    try:
        from mgsolve.backends.cuda import bindings
    except ImportError as error:
        cause = str(error).strip()
    else:
        return bindings
    raise driver.missing_package("Importing CuPy and nvmath", cause)


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.own: dict[int, Context] = {}
        self.overrides: list[Context] = []


_thread = _ThreadState()


class Context:
    """The CUDA resources with which one thread computes.

    ``Context.current()`` is the calling thread's. ``with Context(stream=s):`` overrides it, on a
    borrowed stream: a CuPy stream, or any object with ``__cuda_stream__``. Handles are integers for
    ``nvmath.bindings``, made on first use and tied to the stream. A Context serves one thread at a
    time.
    """

    def __init__(self, stream: Any = None) -> None:
        self._bindings = load_bindings()
        import cupy

        from mgsolve.backends.cuda.backend import CudaBackend
        from mgsolve.backends.cuda.compiler import require_support
        from mgsolve.backends.cuda.matmul import MatmulPlans
        from mgsolve.backends.cuda.memory import Scratch

        if stream is None:
            create = functools.partial(cupy.cuda.Stream, non_blocking=True, priority=-1)
            stream = self._bindings.guarded("cudaStreamCreate", create)
        elif not hasattr(stream, "__cuda_stream__"):
            raise TypeError(
                f"stream is a {type(stream).__name__}; pass a cupy.cuda.Stream, or another object "
                "with __cuda_stream__."
            )
        elif not isinstance(stream, cupy.cuda.Stream):
            stream = cupy.cuda.Stream.from_external(stream)
        self._stream = stream
        self._device = driver.gpus()[_ordinal(stream)]
        require_support(self._device)
        self._on_device = functools.partial(cupy.cuda.Device, self._device.ordinal)
        with self._on_device():
            create = functools.partial(cupy.cuda.Event, disable_timing=True)
            self._event = self._bindings.guarded("cudaEventCreate", create)
        self._scratch = Scratch(stream, self._device.ordinal)
        self._plans = MatmulPlans()
        self._helpers: list[Context] = []
        self._cleanup = ExitStack()
        self._cleanup.callback(self._plans.clear)
        self._backend: Backend = CudaBackend(weakref.proxy(self))
        # At interpreter exit the driver may already be gone, and it frees everything anyway.
        weakref.finalize(self, _close, self._cleanup).atexit = False

    @staticmethod
    def current() -> Context:
        """The calling thread's Context, made at first use on that thread's current GPU."""
        if _thread.overrides:
            return _thread.overrides[-1]
        bindings = load_bindings()
        return Context._current(bindings.call(bindings.cupy.cuda.runtime.getDevice))

    @staticmethod
    def _current(ordinal: int) -> Context:
        if _thread.overrides:
            return _thread.overrides[-1]
        if ordinal not in _thread.own:
            with load_bindings().cupy.cuda.Device(ordinal):
                _thread.own[ordinal] = _with_room()
        return _thread.own[ordinal]

    def __enter__(self) -> Context:
        _thread.overrides.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _thread.overrides.pop()

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "A Context belongs to one thread and cannot be copied or pickled; call "
            "Context.current() inside the task instead."
        )

    def __repr__(self) -> str:
        return f"<Context on {self._device}, stream {self._stream.ptr:#x}>"

    @property
    def stream(self) -> Any:
        """The CuPy stream on which all of this Context's work runs."""
        return self._stream

    @property
    def device(self) -> driver.Device:
        """The attributes of the stream's GPU, whichever GPU is current."""
        return self._device

    def synchronize(self) -> None:
        """Wait for the stream, and raise DeviceError if its work failed."""
        with self._on_device():
            self._bindings.guarded("cudaStreamSynchronize", self._stream.synchronize)

    def ok(self) -> bool:
        """False once the stream has recorded an error. Does not wait."""
        # Unlike CuPy's other wrappers, this one returns the status.
        return self._bindings.cupy.cuda.runtime.streamQuery(self._stream.ptr) in _HEALTHY

    @functools.cached_property
    def cublas(self) -> int:
        """The cuBLAS handle, with a workspace of its own."""
        library = self._bindings.cublas
        handle = self._stream_handle(library)
        # NVIDIA's recommended sizes. Setting the stream resets the workspace, so this comes second.
        size = (32 if self._device.compute_capability >= (9, 0) else 4) << 20
        self._cublas_workspace = self._scratch.allocate(size)
        self._bindings.call(library.set_workspace, handle, self._cublas_workspace.data.ptr, size)
        return handle

    @functools.cached_property
    def cusolver(self) -> int:
        """The dense cuSOLVER handle."""
        return self._stream_handle(self._bindings.cusolverDn)

    @functools.cached_property
    def cusolver_params(self) -> int:
        """The parameter object of cuSOLVER's 64-bit routines."""
        library = self._bindings.cusolverDn
        return self._create(library.create_params, library.destroy_params)

    @functools.cached_property
    def cublaslt(self) -> int:
        """The cuBLASLt handle. That library takes the stream with each call."""
        return self._create(self._bindings.cublasLt.create, self._bindings.cublasLt.destroy)

    @functools.cached_property
    def cusparse(self) -> int:
        """The cuSPARSE handle."""
        return self._stream_handle(self._bindings.cusparse)

    @property
    def cublaslt_workspace_limit(self) -> int:
        """The most bytes of workspace that a cuBLASLt plan may use. Setting it drops all plans."""
        return self._plans.workspace_limit

    @cublaslt_workspace_limit.setter
    def cublaslt_workspace_limit(self, nbytes: int) -> None:
        self._plans.clear()
        self._plans.workspace_limit = _size(nbytes)

    def scratch(self, nbytes: int) -> Any:
        """Device bytes for work on the stream, as a CuPy array. Each call reuses the last one's."""
        return self._scratch.device("user", _size(nbytes))

    def pinned_scratch(self, nbytes: int) -> Any:
        """Page-locked host bytes, as a NumPy array. Each call reuses the last one's."""
        return self._scratch.pinned("user", _size(nbytes), insist=True)

    def release(self) -> None:
        """Wait for the stream, then give all scratch back to CuPy's pools."""
        self.synchronize()
        self._scratch.clear()
        for helper in self._helpers:
            helper.release()

    @functools.cached_property
    def _background(self) -> Any:
        """A stream of the lowest priority, for large products."""
        with self._on_device():
            return self._bindings.cupy.cuda.Stream(non_blocking=True)

    @contextmanager
    def _in_background(self) -> Iterator[Any]:
        """That stream, for work that is to come in order with the Context's own."""
        self._background.wait_event(self._stream.record(self._event))
        yield self._background
        self._stream.wait_event(self._background.record(self._event))

    def _create(self, create: Callable[[], int], destroy: Callable[[int], None]) -> int:
        with self._on_device():
            handle = self._bindings.create(create)
        self._cleanup.callback(self._bindings.call, destroy, handle)
        return handle

    def _stream_handle(self, library: Any) -> int:
        handle = self._create(library.create, library.destroy)
        with self._on_device():
            self._bindings.call(library.set_stream, handle, self._stream.ptr)
        return handle


def _with_room() -> Context:
    """A thread's first task may come when the caches have filled the card."""
    from mgsolve.backends.cuda.memory import free_shared_caches

    with suppress(OutOfMemory):
        return Context()
    free_shared_caches()
    return Context()


def _ordinal(stream: Any) -> int:
    """The stream's GPU. CuPy knows it for its own streams; the driver does for all."""
    import cupy

    if stream.device_id >= 0:
        return stream.device_id
    is_default = stream.ptr <= 2  # 0, cudaStreamLegacy or cudaStreamPerThread
    return cupy.cuda.runtime.getDevice() if is_default else driver.ordinal_of_stream(stream.ptr)


def _size(nbytes: int) -> int:
    if not hasattr(nbytes, "__index__") or nbytes < 0:
        raise ValueError(f"{nbytes!r} is not a size; pass a whole number of bytes, 0 or more.")
    return int(nbytes)


def _close(cleanup: ExitStack) -> None:
    # After a device fault every call fails, and there is nobody left to tell.
    with suppress(DeviceError):
        cleanup.close()
