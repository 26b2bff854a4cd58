"""Turn the templates into machine code with NVRTC, and keep it on disk. This needs no GPU.

CuPy's compiler would flush float32 subnormals to zero, and its cache ignores included files.
"""

import re
from collections.abc import Mapping
from importlib import resources
from typing import Any

import numpy as np
from cuda.bindings import nvrtc

from mgsolve.backends.cuda.runtime import driver, kernel_cache
from mgsolve.errors import DeviceError

_SCALAR = {"f": "float", "d": "double", "F": "complex<float>", "D": "complex<double>"}
_INCLUDE = re.compile(r'^#include "(.+)"$', re.MULTILINE)


def source(template: str, dtype: np.dtype, constants: Mapping[str, int]) -> str:
    """Return one self-contained text, in which each header that the template includes stands once.

    ``template`` is the path of a ``.cu`` file within the back end, without that suffix.
    """
    root, seen = resources.files("mgsolve.backends.cuda"), set()

    def text(path: str) -> str:
        if path in seen:
            return ""
        seen.add(path)
        code = (root / path).read_text("utf-8")
        return _INCLUDE.sub(lambda found: text(f"include/{found[1]}"), code)

    macros = {"SCALAR": _SCALAR[dtype.char], **{name: int(x) for name, x in constants.items()}}
    return "".join(f"#define {name} {x}\n" for name, x in macros.items()) + text(f"{template}.cu")


def cubin(code: str, capability: tuple[int, int]) -> bytes:
    """Compile ``code`` for a GPU of this compute capability, or find it in the cache."""
    options = ["--std=c++17", "--device-as-default-execution-space", "--disable-warnings"]
    only_this = "a" * ("wgmma." in code)  # No later architecture has these instructions.
    options += ["--gpu-architecture=sm_{}{}{}".format(*capability, only_this)]
    key = repr((code, options, _call(nvrtc.nvrtcVersion)))
    if (binary := kernel_cache.load(key)) is None:
        binary = _compile(code, options)
        kernel_cache.store(key, binary)
    return binary


def require_support(gpu: driver.Device) -> None:
    """Refuse a toolkit that is too new for this GPU or its driver, or too old for the GPU."""
    release, (targets,) = _call(nvrtc.nvrtcVersion), _call(nvrtc.nvrtcGetSupportedArchs)
    call, (major, minor) = "Using CUDA {}.{}".format(*release), gpu.compute_capability
    if 10 * major + minor > max(targets):
        cause = f"it is too old for compute capability {major}.{minor}"
        raise driver.unusable(call, cause, "Upgrade the package cuda-toolkit", gpu)
    if 10 * major + minor < min(targets):
        raise driver.missing_package(
            call, f"it has dropped compute capability {major}.{minor}", gpu
        )
    if release[0] > int(driver.version().partition(".")[0]):
        raise driver.missing_package(call, f"the driver runs only CUDA {driver.version()}", gpu)


def _compile(code: str, options: list[str]) -> bytes:
    (program,) = _call(nvrtc.nvrtcCreateProgram, code.encode(), b"mgsolve.cu", 0, [], [])
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [x.encode() for x in options])
        if status:
            log = _fetch(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog, program)
            raise DeviceError("nvrtcCompileProgram", f"{status.name}: {log[:-1].decode()}")
        return _fetch(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN, program)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _fetch(measure: Any, read: Any, program: Any) -> bytes:
    buffer = bytearray(*_call(measure, program))
    _call(read, program, buffer)
    return bytes(buffer)


def _call(routine: Any, *arguments: Any) -> list[Any]:
    status, *results = routine(*arguments)
    if status:
        raise DeviceError(routine.__name__, status.name)
    return results
