"""The part of a dask-cuda worker's store that decides what stays on the GPU.

dask-cuda's counts only the results that it holds, and only after they were made. It also forgets
the host's copy of a value that it brings back, and writes it out again the next time.
"""

import threading
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterator, MutableMapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Any

from distributed.sizeof import safe_sizeof


class DeviceTier(MutableMapping[Any, Any]):
    """Values on the GPU, least recently used first, and behind them the host's mapping ``slow``.

    ``n`` is the limit in bytes, as in the zict.Buffer that this replaces. ``allocated()`` gives the
    bytes in use for any purpose, and ``busy()`` the keys that running tasks hold on to. Any thread
    may call ``make_room``.
    """

    def __init__(
        self,
        slow: MutableMapping[Any, Any],
        n: int,
        allocated: Callable[[], int],
        busy: Callable[[], Collection[Any]],
    ) -> None:
        self.slow, self.n = slow, n
        self.fast: OrderedDict[Any, Any] = OrderedDict()
        self._allocated, self._busy = allocated, busy
        self._sizes: dict[Any, int] = {}
        self._held = 0
        self._lock = threading.RLock()
        self._spilling = False
        self._courier = ThreadPoolExecutor(1, "mgsolve-prefetch")
        self._arriving: dict[Any, Future[None]] = {}

    def prefetch(self, key: Any) -> None:
        """Start to bring a value back. Dask would do it on its event loop, while the GPU idles."""
        with self._lock:
            if key in self.fast:
                self.fast.move_to_end(key)
            elif key in self.slow and key not in self._arriving:
                self._arriving[key] = self._courier.submit(self._fetch, key)

    def _fetch(self, key: Any) -> None:
        """If it fails, whoever wants the value will try again, and get the error."""
        value = self.slow[key]
        with self._lock:
            if key in self._arriving and key not in self.fast:
                self._keep(key, value)
            self._arriving.pop(key, None)

    @contextmanager
    def room_for(self, nbytes: int) -> Iterator[None]:
        """For one allocation at a time, or several threads would count on the same room."""
        with self._lock:
            self.make_room(nbytes)
            yield

    def make_room(self, nbytes: int = 0) -> None:
        """Spill until ``nbytes`` more are within the limit, or nothing more can go."""
        excess = max(self._allocated(), self._held) + nbytes - self.n
        if excess <= 0:
            return
        with self._lock:
            if self._spilling:  # A spill may itself allocate.
                return
            self._spilling = True
            try:
                self._spill(max(self._allocated(), self._held) + nbytes - self.n)
            finally:
                self._spilling = False

    def _spill(self, excess: int) -> None:
        busy = self._busy()
        for key in list(self.fast):
            if excess <= 0:
                break
            if key not in busy:
                if key not in self.slow:
                    self.slow[key] = self.fast[key]
                excess -= self._forget(key)

    def _keep(self, key: Any, value: Any) -> None:
        self.fast[key], self._sizes[key] = value, safe_sizeof(value)
        self._held += self._sizes[key]
        self.make_room()

    def _forget(self, key: Any) -> int:
        del self.fast[key]
        size = self._sizes.pop(key)
        self._held -= size
        return size

    def __getitem__(self, key: Any) -> Any:
        if arrival := self._arriving.get(key):
            wait([arrival])
        with self._lock:
            if key in self.fast:
                self.fast.move_to_end(key)
                return self.fast[key]
            value = self.slow[key]
            self._keep(key, value)
            return value

    def __setitem__(self, key: Any, value: Any) -> None:
        with self._lock:
            if key in self:
                del self[key]
            self._keep(key, value)

    def __delitem__(self, key: Any) -> None:
        with self._lock:
            self._arriving.pop(key, None)
            if key in self.fast:
                self._forget(key)
                if key not in self.slow:
                    return
            del self.slow[key]

    def __contains__(self, key: object) -> bool:
        return key in self.fast or key in self.slow

    def __iter__(self) -> Iterator[Any]:
        with self._lock:
            return iter({*self.fast, *self.slow})

    def __len__(self) -> int:
        with self._lock:
            return len(self.slow) + sum(key not in self.slow for key in self.fast)
