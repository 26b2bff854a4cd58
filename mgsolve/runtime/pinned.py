"""Page-locked host memory for a worker's spills, which the GPU copies five times as fast.

Locking pages is slow, so blocks are used again. CuPy's own pool would round each up to a power of
two, and a spilled matrix would take up to twice its size.
"""

import weakref
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

_UNIT = 1 << 20
_ALWAYS_KEPT = 2 << 30


class Pool:
    """It hands out plain memory until it is given a way to ``lock`` some, by one who clears it."""

    def __init__(self) -> None:
        self.lock: Callable[[int], Any] | None = None
        self._free: defaultdict[int, deque[Any]] = defaultdict(deque)
        self._owed = 0

    def take(self, nbytes: int) -> np.ndarray:
        """Bytes that come back to the pool with the last view of them."""
        if self.lock is None or nbytes < _UNIT:
            return np.empty(nbytes, np.uint8)
        size = -(-nbytes // _UNIT) * _UNIT
        try:
            block = self._free[size].pop()
        except IndexError:
            # Free blocks make way for new ones, but a large one only once they add up to it.
            self._owed = self._drop(min(self._owed + size, self.cached_bytes - _ALWAYS_KEPT))
            try:
                block = self.lock(size)
            except RuntimeError:  # The driver will lock no more, which under WSL2 is soon.
                return np.empty(nbytes, np.uint8)
        array = np.frombuffer(block, np.uint8, nbytes)
        weakref.finalize(array, self._free[size].append, block).atexit = False
        return array

    @property
    def cached_bytes(self) -> int:
        return sum(size * len(blocks) for size, blocks in list(self._free.items()))

    def clear(self) -> None:
        self._drop(self.cached_bytes)

    def _drop(self, nbytes: int) -> int:
        """Let go of up to ``nbytes``, and return how many that falls short by."""
        for size, blocks in list(self._free.items()):
            with suppress(IndexError):
                while nbytes >= size:
                    blocks.pop()
                    nbytes -= size
        return max(nbytes, 0)


POOL = Pool()
