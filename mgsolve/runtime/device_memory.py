"""Keep all that a dask-cuda worker allocates on its GPU within its ``device_memory_limit``."""

from typing import Any

import cupy
from dask_cuda.plugins import RMMSetup, enable_rmm_memory_for_library
from distributed import Worker

from mgsolve import survey
from mgsolve.backends.cuda.memory import CACHES
from mgsolve.runtime import pinned
from mgsolve.runtime.tier import DeviceTier

_SMALL = 1 << 20
_CACHED_SHARE = 1 / 8  # of the limit, that free blocks may take beyond it


class DeviceMemory:
    """Takes the place of the worker's device buffer, and stands in front of CuPy's pool.

    A worker that has an RMM pool allocates from that instead, and only its results are counted.
    ``share`` is the part of a card from which dask-cuda was told to spill.
    """

    def __init__(self, worker: Worker, share: float) -> None:
        self._worker = worker
        self._large, self._small = cupy.get_default_memory_pool(), cupy.cuda.MemoryPool()
        store: Any = worker.data
        old = store.device_buffer
        card = survey.card(worker, share)
        limit = (card and card.limit) or old.n
        for plugin in worker.plugins.values():
            if isinstance(plugin, RMMSetup) and plugin.initial_pool_size:
                enable_rmm_memory_for_library("cupy")
                if plugin.maximum_pool_size:
                    limit = min(limit, int(share * plugin.maximum_pool_size))
        self.tier = DeviceTier(old.slow, limit, self._large.used_bytes, self._busy)
        store.device_buffer, store.device = self.tier, self.tier.fast
        while old.fast.d:
            self.tier.update([old.fast.d.popitem()])
        pinned.POOL.lock = _lock_pages
        CACHES.extend([lambda: self.tier.make_room(1 << 60), self.trim])
        if cupy.cuda.get_allocator() == self._large.malloc:
            cupy.cuda.set_allocator(self._allocate)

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

    def _busy(self) -> set[Any]:
        running = tuple(self._worker.state.executing)
        return {source.key for task in running for source in tuple(task.dependencies)}


def _lock_pages(nbytes: int) -> Any:
    return cupy.cuda.PinnedMemoryPointer(cupy.cuda.PinnedMemory(nbytes), 0)
