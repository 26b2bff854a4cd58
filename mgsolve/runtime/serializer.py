"""Send and spill CuPy arrays without numba, which distributed's own serializer imports.

The header has the fields that distributed's has, so either can read what the other wrote.
"""

import sys
import threading
from typing import Any

import numpy as np
from distributed.protocol import dask_deserialize, dask_serialize
from distributed.protocol.cuda import cuda_deserialize, cuda_serialize

from mgsolve.backends.protocol import Array
from mgsolve.runtime import pinned

Header = dict[str, Any]

_thread = threading.local()


def install() -> None:
    """Register now if CuPy is loaded, and otherwise when the first of its arrays turns up."""
    if "cupy" in sys.modules:
        _register()
    else:
        for registry in _FUNCTIONS:
            registry.register_lazy("cupy", _register)


def _register() -> None:
    import cupy

    for registry, function in _FUNCTIONS.items():
        registry.register(cupy.ndarray, function)


def _to_device_frames(x: Array) -> tuple[Header, list[Any]]:
    import cupy

    # Dask's own tasks leave work on the default stream, and a spill may come on another one.
    cupy.cuda.Stream.null.synchronize()
    if not _is_dense(x):
        x = x.copy()
    # The transport reads the bytes without regard to any stream.
    cupy.cuda.get_current_stream().synchronize()
    header = {"shape": x.shape, "typestr": x.dtype.str, "strides": x.strides}
    return header, [cupy.ndarray(x.nbytes, np.uint8, x.data)]


def _from_device_frames(header: Header, frames: list[Any]) -> Array:
    import cupy

    (frame,) = frames
    shape, strides = tuple(header["shape"]), tuple(header["strides"])
    if 0 in shape:
        return cupy.empty(shape, header["typestr"])
    return cupy.ndarray(shape, header["typestr"], cupy.asarray(frame).data, strides)


def _to_host_frames(x: Array) -> tuple[Header, list[Any]]:
    header, (frame,) = _to_device_frames(x)
    return header, [frame.get(_copy_stream(), out=pinned.POOL.take(frame.size)).data]


def _from_host_frames(header: Header, frames: list[Any]) -> Array:
    import cupy

    host = np.frombuffer(frames[0] if len(frames) == 1 else b"".join(frames), np.uint8)
    frame, stream = cupy.empty(host.size, np.uint8), _copy_stream()
    # The block may just have been freed by work that is still running on the current stream.
    stream.wait_event(cupy.cuda.get_current_stream().record())
    frame.set(host, stream)
    stream.synchronize()
    return _from_device_frames(header, [frame])


def _copy_stream() -> Any:
    """A task waits for the default stream whenever it allocates, so copies must stay off that."""
    import cupy

    streams, device = vars(_thread), str(cupy.cuda.runtime.getDevice())
    if device not in streams:
        streams[device] = cupy.cuda.Stream(non_blocking=True)
    return streams[device]


def _is_dense(x: Array) -> bool:
    """Do the elements fill their memory, in any order of axes? A column-major stack does."""
    expected = x.itemsize
    for stride, size in sorted(zip(x.strides, x.shape, strict=True)):
        if size != 1 and stride != expected:
            return False
        expected *= size
    return True


_FUNCTIONS = {
    cuda_serialize: _to_device_frames,
    cuda_deserialize: _from_device_frames,
    dask_serialize: _to_host_frames,
    dask_deserialize: _from_host_frames,
}
