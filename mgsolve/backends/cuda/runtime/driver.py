"""What the CUDA driver says about this process's GPUs.

Asking creates no CUDA context, but it initializes CUDA; ``nvml`` says when that must not happen.
"""

import ctypes
import functools
import glob
import os
import sys
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from mgsolve.errors import DeviceError

_NOT_INITIALIZED = 3
_STUB_LIBRARY = 34
_NO_DEVICE = 100
_PER_THREAD_STREAM = 2
# cuda.h says of these errors that the process must be started again.
_FAULTS = {214, 220, 226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911}
_USE_HOST = 'or set the Dask option mgsolve.device to "cpu" to compute on the host'
_OLDEST_FOR_CUDA_13 = 7, 5  # the lowest compute capability that it compiles for
_Extra: Any = ctypes.c_char_p * 5


@dataclass(frozen=True)
class Device:
    """The fixed attributes of one GPU. Sizes are in bytes.

    ``ordinal`` is its number in this process only: every dask-cuda worker calls its own GPU 0.
    """

    ordinal: int
    name: str
    uuid: str
    total_memory: int
    compute_capability: tuple[int, int]
    multiprocessor_count: int
    max_threads_per_block: int
    max_threads_per_multiprocessor: int
    shared_memory_per_block: int
    shared_memory_per_block_optin: int
    warp_size: int
    memory_pools_supported: bool

    def __str__(self) -> str:
        return f"{self.name} ({self.uuid})"


def gpus() -> tuple[Device, ...]:
    """List the GPUs visible to this process. One that is there but does not answer is an error."""
    return _survey()[0]


def initialized() -> bool:
    """Has this process initialized CUDA, by any library? Asking does not."""
    try:
        status = _library().cuDeviceGetCount(ctypes.byref(ctypes.c_int()))
    except OSError:
        return False
    return status not in (_NOT_INITIALIZED, _STUB_LIBRARY)


def require_gpu() -> None:
    found, why_not = _survey()
    if not found:
        raise DeviceError("Finding a GPU", f"{why_not}. Run on a machine with one, {_USE_HOST}.")


def why_no_gpu() -> str:
    return _survey()[1]


def version() -> str:
    """Return the newest CUDA version that the driver runs."""
    number = _read(ctypes.c_int, "cuDriverGetVersion")
    return f"{number // 1000}.{number % 1000 // 10}"


def gpu_in_use() -> Device | None:
    """Find the first GPU on which this process has a CUDA context. Asking makes none."""
    if "cupy" not in sys.modules or not initialized():
        return None
    with suppress(DeviceError):
        for gpu in gpus():
            flags, active = ctypes.c_uint(), ctypes.c_int()
            where = ctypes.byref(flags), ctypes.byref(active)
            if _library().cuDevicePrimaryCtxGetState(gpu.ordinal, *where) == 0 and active:
                return gpu
    return None


def fault() -> str:
    """Name the error that has broken this process's CUDA context for good, if one has."""
    if not (gpu := gpu_in_use()):
        return ""
    library, context = _library(), ctypes.c_void_p()
    if status := library.cuDevicePrimaryCtxRetain(ctypes.byref(context), gpu.ordinal):
        return _name(status) if status in _FAULTS else ""
    library.cuCtxPushCurrent_v2(context)
    status = library.cuStreamQuery(ctypes.c_void_p(_PER_THREAD_STREAM))
    library.cuCtxPopCurrent_v2(ctypes.byref(context))
    library.cuDevicePrimaryCtxRelease_v2(gpu.ordinal)
    return _name(status) if status in _FAULTS else ""


def ordinal_of_stream(stream: int) -> int:
    """Find the GPU to which a stream made by another library belongs."""
    library, context = _library(), ctypes.c_void_p()
    _check("cuStreamGetCtx", library.cuStreamGetCtx(ctypes.c_void_p(stream), ctypes.byref(context)))
    _check("cuCtxPushCurrent", library.cuCtxPushCurrent_v2(context))
    try:
        return _read(ctypes.c_int, "cuCtxGetDevice")
    finally:
        library.cuCtxPopCurrent_v2(ctypes.byref(context))


def launch(
    function: int, blocks: int, threads: int, shared: int, stream: int, data: bytes, together: bool
) -> str:
    """Start a kernel whose arguments are packed in ``data``. Return the error's name, if any.

    With ``together`` all of its blocks are resident at once, and it takes ``data`` as one struct.
    """
    size = ctypes.c_size_t(len(data))
    # CU_LAUNCH_PARAM_BUFFER_POINTER, CU_LAUNCH_PARAM_BUFFER_SIZE and CU_LAUNCH_PARAM_END
    extra = _Extra(1, data, 2, ctypes.addressof(size), 0)
    grid = blocks, 1, 1, threads, 1, 1, shared
    handles = ctypes.c_void_p(function), ctypes.c_void_p(stream)
    if together:
        status = _library().cuLaunchCooperativeKernel(handles[0], *grid, handles[1], _Extra(data))
    else:
        status = _library().cuLaunchKernel(handles[0], *grid, handles[1], None, extra)
    return _name(status) if status else ""


def run_once(gpu: Device, binary: bytes, name: str) -> None:
    """Run a kernel without arguments. A context that had to be made for it is gone afterwards."""
    library, module, function = _library(), ctypes.c_void_p(), ctypes.c_void_p()
    stream = ctypes.c_void_p(_PER_THREAD_STREAM)

    def call(routine: str, *arguments: Any) -> None:
        if status := getattr(library, routine)(*arguments):
            raise missing_package(routine, _name(status), gpu)

    with _primary_context(gpu), ExitStack() as cleanup:
        call("cuModuleLoadData", ctypes.byref(module), binary)
        cleanup.callback(library.cuModuleUnload, module)
        call("cuModuleGetFunction", ctypes.byref(function), module, name.encode())
        call("cuLaunchKernel", function, 1, 1, 1, 1, 1, 1, 0, stream, None, None)
        call("cuStreamSynchronize", stream)


@contextmanager
def _primary_context(gpu: Device) -> Iterator[None]:
    library, context = _library(), ctypes.c_void_p()
    status = library.cuDevicePrimaryCtxRetain(ctypes.byref(context), gpu.ordinal)
    _check("cuDevicePrimaryCtxRetain", status)
    library.cuCtxPushCurrent_v2(context)
    try:
        yield
    finally:
        library.cuCtxPopCurrent_v2(ctypes.byref(context))
        library.cuDevicePrimaryCtxRelease_v2(gpu.ordinal)


def missing_package(call: str, cause: str, gpu: Device | None = None) -> DeviceError:
    """Make the error for a library that is absent or does not suit, with what to install."""
    major = int(version().partition(".")[0])
    old = any(x.compute_capability < _OLDEST_FOR_CUDA_13 for x in gpus())
    remedy = f"Install mgsolve with its cuda{12 if old or major < 13 else 13} extra"
    if major < 12:
        remedy = f"This driver runs only CUDA {version()}; install one for CUDA 12 or later"
    return unusable(call, cause.rstrip("."), remedy, gpu or gpus()[0])


def expect_no_gpu(library: str) -> None:
    """Call when one of the driver's libraries is missing, which is right only without a GPU."""
    if glob.glob("/dev/nvidia[0-9]*"):
        cause = "this machine has a GPU, but its driver's library cannot be loaded"
        raise unusable(f"Loading {library}", cause, "Install the NVIDIA driver")


def unusable(call: str, cause: str, remedy: str, gpu: Device | None = None) -> DeviceError:
    return DeviceError(call, f"{cause}. {remedy}, {_USE_HOST}.", str(gpu) if gpu else None)


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


@functools.cache
def _survey() -> tuple[tuple[Device, ...], str]:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible in ("", "-1"):
        return (), f"CUDA_VISIBLE_DEVICES={visible!r} hides every GPU"
    try:
        status = _library().cuInit(0)
    except OSError:
        status = _STUB_LIBRARY
    if status == _STUB_LIBRARY:
        expect_no_gpu("libcuda.so.1")
        return (), "no NVIDIA driver is installed"
    if status == _NO_DEVICE:
        among = "" if visible is None else f" in CUDA_VISIBLE_DEVICES={visible!r}"
        return (), f"the NVIDIA driver finds no GPU{among}"
    _check("cuInit", status)
    return tuple(map(_describe, range(_read(ctypes.c_int, "cuDeviceGetCount")))), ""


def _describe(ordinal: int) -> Device:
    handle = _read(ctypes.c_int, "cuDeviceGet", ordinal)

    def attribute(number: int) -> int:
        """Read one of cuda.h's CUdevice_attribute."""
        return _read(ctypes.c_int, "cuDeviceGetAttribute", number, handle)

    identity = ctypes.create_string_buffer(16)
    _check("cuDeviceGetUuid", _library().cuDeviceGetUuid_v2(identity, handle))
    return Device(
        ordinal=ordinal,
        name=_read(ctypes.c_char * 256, "cuDeviceGetName", 256, handle).decode(),
        uuid=f"GPU-{uuid.UUID(bytes=identity.raw)}",
        total_memory=_read(ctypes.c_size_t, "cuDeviceTotalMem_v2", handle),
        compute_capability=(attribute(75), attribute(76)),
        multiprocessor_count=attribute(16),
        max_threads_per_block=attribute(1),
        max_threads_per_multiprocessor=attribute(39),
        shared_memory_per_block=attribute(8),
        shared_memory_per_block_optin=attribute(97),
        warp_size=attribute(10),
        memory_pools_supported=bool(attribute(115)),
    )


def _read(kind: Any, call: str, *arguments: int) -> Any:
    result = kind()
    _check(call, getattr(_library(), call)(ctypes.byref(result), *arguments))
    return result.value


def _check(call: str, status: int) -> None:
    if status:
        raise unusable(call, _name(status), "Check the driver with nvidia-smi")


def _name(status: int) -> str:
    name = ctypes.c_char_p()
    _library().cuGetErrorName(status, ctypes.byref(name))
    return f"{(name.value or b'unknown error').decode()} ({status})"
