"""Device memory: a thread's scratch, and safe allocation while work runs on its stream."""

import functools
import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import cupy
import numpy as np

from mgsolve.backends.protocol import Array

KEPT_BYTES = 256 << 20
_RETIRED_LIMIT = 512 << 20

CACHES: list[Callable[[], object]] = []
"""What else to call when the GPU is out of memory. A Dask worker adds its spilling."""


def free_shared_caches() -> None:
    """Give back what all threads keep on the current GPU."""
    for free in CACHES:
        free()
    cupy.get_default_memory_pool().free_all_blocks()


def from_other_gpu(array: Array) -> Array:
    """Copy an array to the current GPU, once its own GPU has finished all its work."""
    # The allocator in force may be a Borrower, which serves only the current GPU.
    pool = cupy.get_default_memory_pool()
    with array.device as source, cupy.cuda.using_allocator(pool.malloc):
        source.synchronize()
        if not (array.flags.c_contiguous or array.flags.f_contiguous):
            array = array.copy()
            source.synchronize()
    copy = cupy.empty(array.shape, array.dtype, "C" if array.flags.c_contiguous else "F")
    stream = cupy.cuda.get_current_stream()
    copy.data.copy_from_device_async(array.data, array.nbytes, stream)
    stream.synchronize()  # The other GPU's pool would not wait for this stream to use it again.
    return copy


class Scratch:
    """Named buffers that only grow, so that a repeated call finds its workspace ready."""

    def __init__(self, stream: Any, ordinal: int) -> None:
        self._stream = stream
        self._ordinal = ordinal
        self._buffers: dict[tuple[str, str], Array] = {}

    def allocate(self, nbytes: int) -> Array:
        with cupy.cuda.Device(self._ordinal), self._stream:
            return cupy.empty(nbytes, np.uint8)

    def device(self, name: str, nbytes: int) -> Array:
        return self._get(("device", name), nbytes, self.allocate)

    def address(self, name: str, nbytes: int) -> int:
        return self.device(name, nbytes).data.ptr

    def array(self, name: str, shape: tuple[int, ...], dtype: Any) -> Array:
        """Return a temporary array. One too large to keep for the next call comes from the pool."""
        nbytes = math.prod(shape) * np.dtype(dtype).itemsize
        if nbytes > KEPT_BYTES:
            return cupy.empty(shape, dtype)
        return cupy.ndarray(shape, dtype, self.device(name, nbytes).data)

    def pinned(self, name: str, nbytes: int, insist: bool = False) -> Array:
        """Return page-locked bytes, or without ``insist`` plain ones if no more can be locked."""
        return self._get(("pinned", name), nbytes, functools.partial(pinned_bytes, insist=insist))

    def clear(self) -> None:
        self._buffers.clear()

    def _get(self, slot: tuple[str, str], nbytes: int, allocate: Any) -> Array:
        if slot in self._buffers and self._buffers[slot].size < nbytes:
            self._stream.synchronize()
            del self._buffers[slot]
        if slot not in self._buffers:
            self._buffers[slot] = allocate(max(nbytes, 1))
        return self._buffers[slot][:nbytes]


def pinned_bytes(nbytes: int, insist: bool) -> Array:
    """Allocate page-locked bytes, or without ``insist`` plain ones if no more can be locked."""
    try:
        return np.frombuffer(cupy.cuda.alloc_pinned_memory(nbytes), np.uint8, nbytes)
    except cupy.cuda.runtime.CUDARuntimeError:
        if insist:
            raise
        return np.empty(nbytes, np.uint8)


class Borrower:
    """An allocator for work on ``stream`` that takes its memory from the arena of ``home``.

    CuPy's pool has an arena per stream, and hands a freed block out again at once. An arena per
    thread would strand freed tiles where the other threads cannot reach them, and would recycle a
    result that the caller's stream is still reading. So all blocks come from the caller's arena.
    Two rules make that safe: ``stream`` waits for ``home`` after each allocation, and a block that
    is dropped early goes back only once ``home`` waits for ``stream``. Until then it may serve
    ``stream`` again. The host waits for neither, so it can queue work ahead of the GPU.
    """

    def __init__(self, stream: Any, home: Any, event: Any, allocate: Any = None) -> None:
        self._stream = stream
        self._home = home
        self._event = event
        self._allocate = allocate or cupy.cuda.get_allocator()
        self._apart: Borrower | None = None
        self._retired: defaultdict[int, list[Any]] | None = defaultdict(list)
        self._retired_bytes = 0

    def follow_home(self) -> None:
        # The query is much cheaper than the two calls that it usually saves, which give up the GIL.
        if not self._home.done:
            self._stream.wait_event(self._home.record(self._event))

    def apart(self) -> "Borrower":
        """The allocator for the same stream that takes from the arena of temporary arrays."""
        if self._apart is None:
            home = _home_of_temporaries(cupy.cuda.runtime.getDevice())
            self._apart = Borrower(self._stream, home, self._event, self._allocate)
        return self._apart

    def __call__(self, nbytes: int) -> Any:
        if self._retired and (same := self._retired.get(nbytes)):
            self._retired_bytes -= nbytes
            return self._lend(same.pop(), nbytes)
        if self._retired and self._retired_bytes > _RETIRED_LIMIT:
            self._home.wait_event(self._stream.record(self._event))
            self._retired.clear()
            self._retired_bytes = 0
        with self._home:
            block = self._allocate(nbytes)
        if nbytes == 0:
            return block
        self.follow_home()
        return self._lend(block, nbytes)

    def _lend(self, block: Any, nbytes: int) -> Any:
        loan = _Loan(block, nbytes, self)
        memory = cupy.cuda.UnownedMemory(block.ptr, nbytes, loan, block.device_id)
        return cupy.cuda.MemoryPointer(memory, 0)

    def retire(self, block: Any, nbytes: int) -> None:
        if self._retired is not None:
            self._retired[nbytes].append(block)
            self._retired_bytes += nbytes

    def close(self) -> None:
        """Call once ``stream`` is complete, or ``home`` waits for it."""
        self._retired = None
        if self._apart:
            self._apart._home.wait_event(self._stream.record(self._event))
            self._apart.close()


def temporary(shape: tuple[int, ...], dtype: Any) -> Array:
    """Allocate a large array that will not outlast its task, from an arena for such arrays.

    In the usual arena the pool would cut tiles out of its block once that is free. The next
    temporary array would then need a new block, and the card would fill up with gaps.
    """
    own = cupy.cuda.get_allocator()
    with cupy.cuda.using_allocator(own.apart() if isinstance(own, Borrower) else own):
        return cupy.empty(shape, dtype)


@functools.cache
def _home_of_temporaries(ordinal: int) -> Any:
    with cupy.cuda.Device(ordinal):
        return cupy.cuda.Stream(non_blocking=True)


class _Loan:
    __slots__ = ("block", "borrower", "nbytes")

    def __init__(self, block: Any, nbytes: int, borrower: Borrower) -> None:
        self.nbytes = nbytes
        self.block = block
        self.borrower = borrower

    def __del__(self) -> None:
        self.borrower.retire(self.block, self.nbytes)
