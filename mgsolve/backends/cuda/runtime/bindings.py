"""The one door to nvmath's bindings, and the place where CUDA's errors become DeviceError."""

from collections.abc import Callable
from importlib import metadata
from typing import Any

import cupy
import numpy as np
from nvmath.bindings import cublas, cublasLt, cusolver, cusolverDn, cusparse

from mgsolve.backends.cuda.runtime import driver
from mgsolve.backends.protocol import T
from mgsolve.errors import DeviceError, OutOfMemory

__all__ = ["cublas", "cublasLt", "cusolverDn", "cusparse"]

DATA_TYPE = {"f": 0, "d": 1, "F": 4, "D": 5, "e": 2, "b": 3, "i": 10}
"""cudaDataType by dtype character."""

OPERATION = {"N": cublas.Operation.N, "T": cublas.Operation.T, "C": cublas.Operation.C}

_PREFIX = {"f": "s", "d": "d", "F": "c", "D": "z"}
_OUT_OF_MEMORY = "out of memory", "OUT_OF_MEMORY", "ALLOC_FAILED"
_NO_ROOM_FOR_A_HANDLE = "NOT_INITIALIZED", "INTERNAL_ERROR"
_CUPY_ERRORS = (
    cupy.cuda.runtime.CUDARuntimeError,
    cupy.cuda.driver.CUDADriverError,
    MemoryError,  # CuPy's, and RMM's
    cupy.cuda.compiler.CompileException,
)


def typed(library: Any, routine: str, dtype: np.dtype) -> Callable[..., Any]:
    """Look up the s, d, c or z form of a routine."""
    return getattr(library, _PREFIX[dtype.char] + routine)


def call(routine: Callable[..., T], *arguments: Any) -> T:
    """Call into a CUDA library. A missing library or routine also shows only here."""
    name = f"{routine.__module__.rpartition('.')[2]}.{routine.__name__}"
    return guarded(name, lambda: routine(*arguments), Exception)


def create(routine: Callable[[], int]) -> int:
    """Make a library's handle. On a full card the libraries do not say that memory is the cause."""
    try:
        return call(routine)
    except DeviceError as error:
        if any(sign in error.status for sign in _NO_ROOM_FOR_A_HANDLE):
            raise OutOfMemory(*error.args) from None
        raise


def supports(routine: Callable[..., object], *arguments: Any) -> bool:
    """Call a library, and return False if it answers that it has no way to do this."""
    try:
        call(routine, *arguments)
    except DeviceError as error:
        if "NOT_SUPPORTED" in error.status:
            return False
        raise
    return True


def guarded(name: str, work: Callable[[], T], errors: Any = _CUPY_ERRORS) -> T:
    """Run ``work``, turning ``errors`` into a DeviceError that names it and the current GPU."""
    try:
        return work()
    except errors as error:
        status, full = str(error), isinstance(error, MemoryError)
    # Raised out here so that it carries no __context__: Dask would pickle that too, and CUDA's own
    # exceptions do not unpickle on a client without a driver.
    raise failure(name, status, full)


def failure(name: str, status: str, full: bool = False) -> DeviceError:
    kind = OutOfMemory if full or any(sign in status for sign in _OUT_OF_MEMORY) else DeviceError
    return kind(name, status, _current_gpu())


def _current_gpu() -> str:
    try:
        return str(driver.gpus()[cupy.cuda.runtime.getDevice()])
    except _CUPY_ERRORS:
        return " or ".join(map(str, driver.gpus()))


def versions() -> dict[str, str]:
    """Return the version of each library in use, loading them all."""
    found = {
        "CUDA driver": driver.version(),
        "CuPy": cupy.__version__,
        "nvmath-python": metadata.version("nvmath-python"),
        "NVRTC": ".".join(map(str, call(cupy.cuda.nvrtc.getVersion))),
    }
    libraries = {"cuBLAS": cublas, "cuBLASLt": cublasLt, "cuSOLVER": cusolver, "cuSPARSE": cusparse}
    for name, library in libraries.items():
        found[name] = ".".join(str(call(library.get_property, field)) for field in range(3))
    return found
