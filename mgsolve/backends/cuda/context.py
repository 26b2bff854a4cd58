"""The public ``Context``, and which one each thread computes with."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, NoReturn

from mgsolve.backends.cuda.runtime import driver
from mgsolve.backends.cuda.runtime.loader import load_bindings
from mgsolve.errors import OutOfMemory

if TYPE_CHECKING:
    from mgsolve.backends.protocol import Backend


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.own: dict[int, Context] = {}
        self.overrides: list[Context] = []


_thread = _ThreadState()
_spares: defaultdict[int, list[Context]] = defaultdict(list)


class Context:
    """The CUDA resources with which one thread computes.

    ``Context.current()`` is the calling thread's, and ``with Context(...):`` overrides it. A
    Context serves one thread at a time.

    Parameters
    ----------
    stream : a CuPy stream, or any object with ``__cuda_stream__``, optional
        The Context borrows it. By default it makes a stream of its own.

    Attributes
    ----------
    stream, device
    cublas, cublaslt, cusolver, cusolver_params, cusparse : int
        These handles for ``nvmath.bindings`` are made on first use, and tied to the stream.

    Raises
    ------
    DeviceError
        If no GPU can be used.

    Examples
    --------
    >>> import cupy
    >>> with mg.Context(stream=cupy.cuda.Stream()) as context:
    ...     L, info = mg.local.cholesky(cupy.eye(2))
    ...     context.synchronize()
    >>> int(info)
    0
    """

    def __init__(self, stream: Any = None) -> None:
        load_bindings()
        from mgsolve.backends.cuda.backend import CudaBackend
        from mgsolve.backends.cuda.runtime.resources import Resources

        if stream is not None and not hasattr(stream, "__cuda_stream__"):
            raise TypeError(
                f"stream is a {type(stream).__name__}; pass a cupy.cuda.Stream, or another object "
                "with __cuda_stream__."
            )
        self._resources = Resources(stream)
        self._backend: Backend = CudaBackend(self._resources)

    @staticmethod
    def current() -> Context:
        """The calling thread's Context, made at first use on that thread's current GPU."""
        if _thread.overrides:
            return _thread.overrides[-1]
        bindings = load_bindings()
        return _current_on(bindings.call(bindings.cupy.cuda.runtime.getDevice))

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
        return f"<Context on {self.device}, stream {self.stream.ptr:#x}>"

    @property
    def stream(self) -> Any:
        """The CuPy stream on which all of this Context's work runs."""
        return self._resources.stream

    @property
    def device(self) -> driver.Device:
        """The attributes of the stream's GPU, whichever GPU is current."""
        return self._resources.device

    def synchronize(self) -> None:
        """Wait for the stream, and raise DeviceError if its work failed."""
        self._resources.synchronize()

    def ok(self) -> bool:
        """False once the stream has recorded an error. Does not wait."""
        return self._resources.ok()

    @property
    def cublas(self) -> int:
        """The cuBLAS handle, with a workspace of its own."""
        return self._resources.cublas

    @property
    def cusolver(self) -> int:
        """The dense cuSOLVER handle."""
        return self._resources.cusolver

    @property
    def cusolver_params(self) -> int:
        """The parameter object of cuSOLVER's 64-bit routines."""
        return self._resources.cusolver_params

    @property
    def cublaslt(self) -> int:
        """The cuBLASLt handle. That library takes the stream with each call."""
        return self._resources.cublaslt

    @property
    def cusparse(self) -> int:
        """The cuSPARSE handle."""
        return self._resources.cusparse

    @property
    def cublaslt_workspace_limit(self) -> int:
        """The most bytes of workspace that a cuBLASLt plan may use. Setting it drops all plans."""
        return self._resources.plans.workspace_limit

    @cublaslt_workspace_limit.setter
    def cublaslt_workspace_limit(self, nbytes: int) -> None:
        self._resources.plans.clear()
        self._resources.plans.workspace_limit = _size(nbytes)

    def scratch(self, nbytes: int) -> Any:
        """Device bytes for work on the stream, as a CuPy array. Each call reuses the last one's."""
        return self._resources.scratch.device("user", _size(nbytes))

    def pinned_scratch(self, nbytes: int) -> Any:
        """Page-locked host bytes, as a NumPy array. Each call reuses the last one's."""
        return self._resources.scratch.pinned("user", _size(nbytes), insist=True)

    def release(self) -> None:
        """Wait for the stream, then give all scratch back to CuPy's pools."""
        self._resources.release()


def current_backend(ordinal: int | None = None) -> Backend:
    """Return the calling thread's back end on that GPU, by default the current one.

    Within ``with Context(...)`` it is that Context's, whatever the GPU.
    """
    return (Context.current() if ordinal is None else _current_on(ordinal))._backend


@contextmanager
def spare_context(backend: Any) -> Iterator[None]:
    """Lend a short-lived thread a Context on the GPU of ``backend``. A new one is slow to start."""
    ordinal = backend.resources.device.ordinal
    with load_bindings().cupy.cuda.Device(ordinal):
        try:
            context = _spares[ordinal].pop()
        except IndexError:
            context = _with_room()
        try:
            with context:
                yield
            context.release()
        finally:
            _spares[ordinal].append(context)


def _current_on(ordinal: int) -> Context:
    if _thread.overrides:
        return _thread.overrides[-1]
    if ordinal not in _thread.own:
        with load_bindings().cupy.cuda.Device(ordinal):
            _thread.own[ordinal] = _with_room()
    return _thread.own[ordinal]


def _with_room() -> Context:
    """Make a Context. A thread's first task may come when the caches have filled the card."""
    from mgsolve.backends.cuda.runtime.memory import free_shared_caches

    with suppress(OutOfMemory):
        return Context()
    free_shared_caches()
    return Context()


def _size(nbytes: int) -> int:
    if not hasattr(nbytes, "__index__") or nbytes < 0:
        raise ValueError(f"{nbytes!r} is not a size; pass a whole number of bytes, 0 or more.")
    return int(nbytes)
