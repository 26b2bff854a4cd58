"""What the workers that will run a graph have to offer."""

import time
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple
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
    resident: int | None = None
    """The bytes that it holds before it spills, or None if nothing spills."""
    slow_links: bool = False
    """Are there several GPUs, which exchange tiles over TCP?"""
    largest_order: int | None = None
    """The largest n that the workers' cuSOLVER takes in one eigh or SVD, or None for any."""


class _Card(NamedTuple):
    uuid: str
    memory: int
    limit: int | None
    """dask-cuda's device_memory_limit."""


@dataclass
class _Cluster:
    """What a client last heard of its workers, and each one's GPU."""

    workers: dict[str, Any] = field(default_factory=dict)
    cards: dict[str, _Card | None] = field(default_factory=dict)
    expiry: float = 0


_clusters: WeakKeyDictionary[Client, _Cluster] = WeakKeyDictionary()
_SECONDS_VALID = 5
_DEVICE_TARGET, _HOST_TARGET = 0.8, 0.6  # the shares of memory from which workers spill by default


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
    if memory := settings.worker_memory():
        target = _DEVICE_TARGET if found.gpu else _HOST_TARGET
        return replace(found, memory=memory, resident=int(target * memory))
    return found


def _of_cluster(client: Client, device: str, fresh: bool) -> Capacity:
    known = _clusters.setdefault(client, _Cluster())
    if fresh or not known.workers or time.monotonic() > known.expiry:
        known.workers = _workers(client)
        known.expiry = time.monotonic() + _SECONDS_VALID
    workers = known.workers
    if not workers:
        return Capacity(1, 1, device == "gpu", None)
    if device != "cpu" and not client.asynchronous and (new := workers.keys() - known.cards):
        # The scheduler's own record of a worker's GPU is missing on dask-cuda workers.
        known.cards |= client.run(_card, workers=list(new), on_error="ignore")
    cards = {name: None if device == "cpu" else known.cards.get(name) for name in workers}
    memory, resident = [], []
    for name, card in cards.items():
        if card:
            memory.append(card.memory)
            resident.append(card.limit)
        elif device == "cpu" or name in known.cards:
            memory.append(workers[name]["memory_limit"])
            resident.append(int(_HOST_TARGET * (memory[-1] or 0)))
    gpus = {card.uuid for card in cards.values() if card}
    return Capacity(
        workers=len(workers),
        threads=max(worker["nthreads"] for worker in workers.values()),
        gpu=device == "gpu" or bool(gpus),
        memory=min(filter(None, memory), default=None),
        resident=min(filter(None, resident), default=None),
        slow_links=len(gpus) > 1 and not all(name.startswith("ucx") for name in workers),
    )


def _workers(client: Client) -> dict[str, Any]:
    if client.asynchronous:
        return client.scheduler_info().get("workers", {})
    # Not scheduler_info, whose answer the client's periodic update can replace by one with none.
    return client.sync(client.scheduler.identity, n_workers=-1)["workers"]


def _of_process(device: str) -> Capacity:
    card = None if device == "cpu" else _card()
    memory = card.memory if card else MEMORY_LIMIT
    return Capacity(1, CPU_COUNT, device == "gpu" or bool(card), memory)


def _card(dask_worker: Any = None) -> _Card | None:
    """The GPU on which this process computes."""
    try:
        gpus = driver.gpus()
    except DeviceError:
        return None  # The graph may be meant for another machine. Here, its first task will raise.
    store = getattr(dask_worker.data, "device_buffer", None) if dask_worker else None
    return _Card(gpus[0].uuid, gpus[0].total_memory, getattr(store, "n", None)) if gpus else None
