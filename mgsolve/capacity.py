"""What the workers that will run a graph have to offer."""

from dataclasses import dataclass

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


def current_client() -> Client | None:
    try:
        return Client.current()
    except ValueError:
        return None


def capacity(device: str) -> Capacity:
    """That of the current client's cluster, or without a client that of this process."""
    client = current_client()
    found = _of_cluster(client, device) if client else _of_process(device)
    memory = settings.worker_memory() or found.memory
    return Capacity(found.workers, found.threads, found.gpu, memory)


def _of_cluster(client: Client, device: str) -> Capacity:
    workers = client.scheduler_info(n_workers=-1).get("workers", {}).values()
    if not workers:
        return Capacity(1, 1, device == "gpu", None)
    cards = [None if device == "cpu" else w.get("gpu", {}).get("memory-total") for w in workers]
    limits = [card or w["memory_limit"] for card, w in zip(cards, workers, strict=True)]
    threads = max(w["nthreads"] for w in workers)
    gpu = device == "gpu" or any(cards)
    return Capacity(len(workers), threads, gpu, min(filter(None, limits), default=None))


def _of_process(device: str) -> Capacity:
    try:
        gpus = () if device == "cpu" else driver.gpus()
    except DeviceError:
        gpus = ()  # The graph may be meant for another machine. Here, its first task will raise.
    memory = gpus[0].total_memory if gpus else MEMORY_LIMIT
    return Capacity(1, CPU_COUNT, device == "gpu" or bool(gpus), memory)
