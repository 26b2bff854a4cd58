"""Compile the kernels in the .cu files, once for each dtype, and launch them."""

import functools
from importlib import resources
from typing import Any

import cupy
import numpy as np

from mgsolve.backends.cuda.bindings import guarded
from mgsolve.backends.cuda.driver import Device
from mgsolve.backends.cuda.stack import Stack

_SCALAR = {"f": "float", "d": "double", "F": "complex<float>", "D": "complex<double>"}
_WAVES = 16


def source(file: str, dtype: np.dtype, order: int = 0) -> str:
    """One self-contained text, because CuPy's disk cache does not look into included files."""
    folder = resources.files(__package__)
    texts = [(folder / f"{name}.cu").read_text("utf-8") for name in ("common", file)]
    return "\n".join([f"#define SCALAR {_SCALAR[dtype.char]}", f"#define ORDER {order}", *texts])


@functools.cache
def _module(file: str, dtype: np.dtype, order: int) -> Any:
    return cupy.RawModule(code=source(file, dtype, order), options=("--std=c++17",))


@functools.cache
def _kernel(name: str, dtype: np.dtype, order: int, ordinal: int) -> Any:
    file, function = name.split(".")
    return _module(file, dtype, order).get_function(function)


def block_size(device: Device) -> int:
    return min(8 * device.warp_size, device.max_threads_per_block)


def suits_one_block(a: Stack) -> bool:
    """Are these matrices small or many enough for an unblocked kernel with a block for each?"""
    return a.m * a.n <= min(64 + 4 * a.count, 1024) ** 2


def block_per_matrix(device: Device, a: Stack) -> dict[str, int]:
    """``launch``'s options for such a kernel."""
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
    order: int = 0,
) -> None:
    """Run the kernel ``file.function`` on the current stream, over ``items`` pieces of work.

    A block takes ``per_block`` of them at a time, by default one for each thread. Kernels loop over
    the grid, so it needs to be no larger than a few times what the GPU holds at once. Integers and
    addresses are passed as 64 bits, and None as a null pointer. ``order`` is the size of
    matrix for which the file is compiled, if it asks for one.
    """
    if items == 0:
        return
    threads = threads or block_size(device)
    resident = device.multiprocessor_count * (device.max_threads_per_multiprocessor // threads)
    blocks = min(-(-items // (per_block or threads)), _WAVES * resident)
    values = tuple(map(_argument, arguments))

    def start() -> None:
        kernel = _kernel(name, dtype, order, device.ordinal)
        kernel((blocks,), (threads,), values, shared_mem=shared)

    guarded(name, start)


def _argument(value: Any) -> Any:
    if isinstance(value, Stack):
        return value.view()
    return value if isinstance(value, cupy.ndarray) else np.int64(value or 0)
