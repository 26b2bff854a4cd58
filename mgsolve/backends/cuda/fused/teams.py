"""Load and launch a fused kernel: one that is built on ``team.cuh``, for one size of matrix."""

import functools
from typing import Any

import cupy
import numpy as np

from mgsolve.backends.cuda.fused import choices
from mgsolve.backends.cuda.runtime import driver
from mgsolve.backends.cuda.runtime.launch import Function, module, most_blocks, start
from mgsolve.backends.cuda.runtime.memory import KEPT_BYTES
from mgsolve.backends.cuda.runtime.resources import Resources
from mgsolve.backends.protocol import Array


class Kernel:
    def __init__(
        self, name: str, dtype: np.dtype, device: driver.Device, constants: dict[str, int]
    ) -> None:
        code = module(f"fused/{name}", dtype, device.ordinal, **constants)
        address = code.get_global_var("workspace_bytes")
        memory = cupy.cuda.UnownedMemory(address, 8, code, device.ordinal)
        sizes = cupy.ndarray((2,), np.int32, cupy.cuda.MemoryPointer(memory, 0))
        self._shared, self._overflow = sizes.get().tolist()
        self._function = Function(code, name, self._shared)
        self._threads = constants["THREADS"]
        self._teams = self._threads // constants["TEAM"]
        self._most_blocks = most_blocks(device, self._threads)
        if self._overflow:
            resident = constants["RESIDENT"] * device.multiprocessor_count
            self._most_blocks = min(resident, max(KEPT_BYTES // self._overflow, 1))

    def __call__(self, resources: Resources, count: int, *arguments: Any) -> None:
        """Run on the stream of ``resources``, but in order with the current one.

        A small stack takes microseconds, so this does without ``streams.run``. It can, because all
        that the kernel touches was allocated before it.
        """
        groups = -(-count // self._teams)
        blocks = -(-groups // -(-groups // self._most_blocks))  # Each takes as many turns.
        size = blocks * self._overflow
        overflow = resources.scratch.address("workspace", size) if size else None
        stream, event, home = resources.stream, resources.event, cupy.cuda.get_current_stream()
        apart = home.ptr != stream.ptr
        if apart:
            stream.wait_event(home.record(event))
        geometry = blocks, self._threads, self._shared
        start(resources.device, self._function, *geometry, stream, (count, overflow, *arguments))
        if apart:
            home.wait_event(stream.record(event))


def kernel_for(
    resources: Resources, name: str, a: Array, dtype: np.dtype, **constants: int
) -> Kernel | None:
    """Load the kernel ``name`` for the stack ``a``, or None if no fused kernel should take it."""
    m, n = a.shape[-2:]
    if a.size < m * n * choices.fewest(name, m, n):
        return None
    return load(name, dtype, m, n, resources.device.ordinal, **constants)


@functools.cache
def load(name: str, dtype: np.dtype, m: int, n: int, ordinal: int, **own: int) -> Kernel | None:
    shape, device = choices.choose(name, dtype, m, n), driver.gpus()[ordinal]
    if shape is None:
        return None
    constants = choices.constants(shape, m, n, device.shared_memory_per_block_optin)
    return Kernel(name, dtype, device, constants | own)
