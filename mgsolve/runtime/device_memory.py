"""Keep all that a dask-cuda worker allocates on its GPU within its ``device_memory_limit``."""

from typing import Any

import cupy
from distributed import Worker

from mgsolve import survey
from mgsolve.backends.cuda.runtime.memory import CACHES
from mgsolve.runtime import pinned
from mgsolve.runtime.hooks import worker as hooks

_SMALL = 1 << 20
_CACHED_SHARE = 1 / 8  # of the limit, that free blocks may take beyond it


class DeviceMemory:
    """Takes the place of the worker's device buffer, and stands in front of CuPy's pool.

    A worker that has an RMM pool allocates from that instead, and only its results are counted.
    ``share`` is the part of a card from which dask-cuda was told to spill.
    """

    def __init__(self, worker: Worker, share: float) -> None:
        self._large, self._small = cupy.get_default_memory_pool(), cupy.cuda.MemoryPool()
        card = survey.card(worker, share)
        limit = (card and card.limit) or hooks.device_limit(worker)
        for maximum in hooks.adopt_rmm_pools(worker):
            limit = min(limit, int(share * maximum))
        self.tier = hooks.replace_device_buffer(worker, limit, self._large.used_bytes)
        pinned.POOL.lock = _lock_pages
        CACHES.extend([lambda: self.tier.make_room(1 << 60), self.trim])
        if cupy.cuda.get_allocator() == self._large.malloc:
            cupy.cuda.set_allocator(self._allocate)
        # Otherwise each transfer allocates and frees with the driver, unseen by the memory limit.
        hooks.receive_into(worker, lambda nbytes: cupy.empty(nbytes, "u1"))

    def prefetch(self, keys: list[Any]) -> None:
        for key in keys:
            self.tier.prefetch(key)

    def trim(self) -> None:
        self._large.free_all_blocks()
        self._small.free_all_blocks()

    def _allocate(self, nbytes: int) -> Any:
        # An info code that is cut from a free tile would keep the rest from holding another.
        if nbytes < _SMALL:
            return self._take(self._small, nbytes)
        with self.tier.room_for(nbytes):
            block = self._take(self._large, nbytes)
            if self._large.total_bytes() > self.tier.n * (1 + _CACHED_SHARE):
                self._large.free_all_blocks()
        return block

    def _take(self, pool: Any, nbytes: int) -> Any:
        try:
            return pool.malloc(nbytes)
        except MemoryError:
            self.trim()
            return pool.malloc(nbytes)


def _lock_pages(nbytes: int) -> Any:
    return cupy.cuda.PinnedMemoryPointer(cupy.cuda.PinnedMemory(nbytes), 0)
