"""Turn the templates into machine code with NVRTC, and keep it on disk. This needs no GPU.

CuPy's compiler would flush float32 subnormals to zero, and its cache ignores included files.
"""

import hashlib
import os
import re
import tempfile
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
from cuda.bindings import nvrtc

from mgsolve.errors import DeviceError

_SCALAR = {"f": "float", "d": "double", "F": "complex<float>", "D": "complex<double>"}
_INCLUDE = re.compile(r'^#include "(.+)"$', re.MULTILINE)


def source(template: str, dtype: np.dtype, constants: Mapping[str, int]) -> str:
    """One self-contained text, in which each file that the template includes stands once."""
    folder, seen = resources.files(__package__) / "templates", set()

    def text(name: str) -> str:
        if name in seen:
            return ""
        seen.add(name)
        return _INCLUDE.sub(lambda found: text(found[1]), (folder / name).read_text("utf-8"))

    macros = {"SCALAR": _SCALAR[dtype.char], **{name: int(x) for name, x in constants.items()}}
    return "".join(f"#define {name} {x}\n" for name, x in macros.items()) + text(f"{template}.cu")


def cubin(code: str, capability: tuple[int, int]) -> Path:
    """The file of compiled ``code`` for a GPU of this compute capability."""
    options = ["--std=c++17", "--device-as-default-execution-space", "--disable-warnings"]
    options += ["--gpu-architecture=sm_{}{}".format(*capability)]
    digest = hashlib.sha256(repr((code, options, _call(nvrtc.nvrtcVersion))).encode()).hexdigest()
    folder = Path(os.environ.get("CUPY_CACHE_DIR", "~/.cupy/kernel_cache")).expanduser()
    path = folder / f"mgsolve-{digest[:32]}.cubin"
    if not path.exists():
        binary = _compile(code, options)
        folder.mkdir(parents=True, exist_ok=True)
        # Other workers may be compiling the same text, and must never see half a file.
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as draft:
            draft.write(binary)
        os.replace(draft.name, path)
    return path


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
