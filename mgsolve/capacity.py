"""What the workers that will run a graph have to offer."""

import time
from dataclasses import dataclass, field, replace
from typing import Any
from weakref import WeakKeyDictionary

from dask.system import CPU_COUNT
from distributed import Client
from distributed.system import MEMORY_LIMIT

from mgsolve import settings
from mgsolve.backends.cuda import driver
from mgsolve.errors import DeviceError


@dataclass(frozen=True)
class Capacity:
    workers: int
    threads: int
    """Of each worker."""
    gpu: bool
    memory: int | None
    """The bytes in which the smallest worker computes, or None if there is no limit."""


@dataclass
class _Cluster:
    """What a client last heard of its workers, and the memory of each one's GPU."""

    workers: dict[str, Any] = field(default_factory=dict)
    cards: dict[str, int] = field(default_factory=dict)
    expiry: float = 0


_clusters: WeakKeyDictionary[Client, _Cluster] = WeakKeyDictionary()
_SECONDS_VALID = 5


def current_client() -> Client | None:
    try:
        return Client.current()
    except ValueError:
        return None


def capacity(device: str, fresh: bool = True) -> Capacity:
    """That of the current client's cluster, or without a client that of this process.

    Unless ``fresh``, an answer from the last few seconds will do, which saves a round trip.
    """
    client = current_client()
    found = _of_cluster(client, device, fresh) if client else _of_process(device)
    return replace(found, memory=settings.worker_memory() or found.memory)


def _of_cluster(client: Client, device: str, fresh: bool) -> Capacity:
    known = _clusters.setdefault(client, _Cluster())
    if fresh or not known.workers or time.monotonic() > known.expiry:
        known.workers = client.scheduler_info(n_workers=-1).get("workers", {})
        known.expiry = time.monotonic() + _SECONDS_VALID
    workers = known.workers
    if not workers:
        return Capacity(1, 1, device == "gpu", None)
    if device != "cpu" and not client.asynchronous and (new := workers.keys() - known.cards):
        # The scheduler's own record of a worker's GPU is missing on dask-cuda workers.
        known.cards |= client.run(_gpu_memory, workers=list(new), on_error="ignore")
    cards = {name: 0 if device == "cpu" else known.cards.get(name) for name in workers}
    limits = [workers[name]["memory_limit"] if card == 0 else card for name, card in cards.items()]
    threads = max(worker["nthreads"] for worker in workers.values())
    gpu = device == "gpu" or any(cards.values())
    return Capacity(len(workers), threads, gpu, min(filter(None, limits), default=None))


def _of_process(device: str) -> Capacity:
    card = 0 if device == "cpu" else _gpu_memory()
    return Capacity(1, CPU_COUNT, device == "gpu" or card > 0, card or MEMORY_LIMIT)


def _gpu_memory() -> int:
    """That of the GPU on which this process computes, or 0."""
    try:
        return next((gpu.total_memory for gpu in driver.gpus()), 0)
    except DeviceError:
        return 0  # The graph may be meant for another machine. Here, its first task will raise.
