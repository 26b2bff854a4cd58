"""Load the kernels of the ``.cu`` templates, once for each dtype and GPU, and launch them."""

import functools
import struct
from typing import Any

import cupy
import numpy as np

from mgsolve.backends.cuda.runtime import compiler, driver
from mgsolve.backends.cuda.runtime.bindings import failure, guarded
from mgsolve.backends.cuda.runtime.driver import Device
from mgsolve.backends.cuda.runtime.stack import Stack

_WAVES = 16
_STATIC_BYTES = 1024
_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8  # of cuda.h's CUfunction_attribute


@functools.cache
def module(template: str, dtype: np.dtype, ordinal: int, **constants: int) -> Any:
    code, loaded = compiler.source(template, dtype, constants), cupy.cuda.Module()
    with cupy.cuda.Device(ordinal):
        loaded.load(compiler.cubin(code, driver.gpus()[ordinal].compute_capability))
    return loaded


class Function:
    """A kernel of a loaded module."""

    def __init__(self, code: Any, name: str, shared: int = 0) -> None:
        self.name, self._module, self.handle = name, code, code.get_function(name).ptr
        if shared:
            cupy.cuda.driver.funcSetAttribute(self.handle, _MAX_DYNAMIC_SHARED_SIZE_BYTES, shared)


@functools.cache
def _kernel(name: str, dtype: np.dtype, ordinal: int, roomy: bool, **constants: int) -> Function:
    template, function = name.split(".")
    shared = most_shared(driver.gpus()[ordinal]) * roomy
    return Function(module(template, dtype, ordinal, **constants), function, shared)


def most_shared(device: Device) -> int:
    """Say how much shared memory a launch may ask for, beside the little that a kernel declares."""
    return device.shared_memory_per_block_optin - _STATIC_BYTES


def most_blocks(device: Device, threads: int) -> int:
    """Bound the grid at a few times what the GPU holds, which is enough, since kernels loop."""
    return _WAVES * device.multiprocessor_count * (device.max_threads_per_multiprocessor // threads)


def block_size(device: Device) -> int:
    return min(8 * device.warp_size, device.max_threads_per_block)


def suits_one_block(a: Stack) -> bool:
    """Are these matrices small or many enough for an unblocked kernel with a block for each?"""
    return a.m * a.n <= min(64 + 4 * a.count, 1024) ** 2


def block_per_matrix(device: Device, a: Stack) -> dict[str, Any]:
    """Return ``launch``'s options for a kernel that gives each matrix a block."""
    threads = device.warp_size if a.m * a.n <= 1024 else block_size(device)
    return {"items": a.count, "per_block": 1, "threads": threads}


def launch(
    device: Device,
    name: str,
    dtype: np.dtype,
    *arguments: Any,
    items: int,
    per_block: int | None = None,
    threads: int | None = None,
    shared: int = 0,
    together: bool = False,
    **constants: int,
) -> None:
    """Run the kernel ``folder/template.function`` on the current stream, over ``items`` of work.

    A block takes ``per_block`` of them at a time, by default one for each thread. ``constants`` are
    the macros for which the template is compiled. For ``together`` see ``driver.launch``.
    """
    if items == 0:
        return
    threads = threads or block_size(device)
    blocks = min(-(-items // (per_block or threads)), most_blocks(device, threads))
    roomy = shared + _STATIC_BYTES > device.shared_memory_per_block
    kernel = guarded(name, lambda: _kernel(name, dtype, device.ordinal, roomy, **constants))
    start(
        device, kernel, blocks, threads, shared, cupy.cuda.get_current_stream(), arguments, together
    )


def start(
    device: Device,
    kernel: Function,
    blocks: int,
    threads: int,
    shared: int,
    stream: Any,
    arguments: tuple[Any, ...],
    together: bool = False,
) -> None:
    """Start a kernel whose arguments are 64-bit words: a Stack is a View, and None is null.

    CuPy's own launch takes longer to pass a few Views than a kernel takes for a million matrices.
    """
    words: list[int] = []
    for x in arguments:
        if isinstance(x, Stack):
            words += x.ptr, x.step, x.down, x.across
        elif isinstance(x, float):
            words += struct.unpack("q", struct.pack("d", x))
        else:
            words.append(x.data.ptr if isinstance(x, cupy.ndarray) else x or 0)
    data = struct.pack(f"{len(words)}q", *words)
    if error := driver.launch(kernel.handle, blocks, threads, shared, stream.ptr, data, together):
        raise failure(f"Launching {kernel.name}", error)
