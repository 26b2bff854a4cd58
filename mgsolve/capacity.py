"""What the workers that will run a graph have to offer."""

import warnings
from dataclasses import dataclass, replace

from dask.system import CPU_COUNT
from distributed import Client
from distributed.system import MEMORY_LIMIT

from mgsolve import settings
from mgsolve.backends.cuda.runtime import toolkit
from mgsolve.survey import DEVICE_TARGET, card, survey

_HOST_TARGET = 0.6  # the share of the host's memory from which a worker spills by default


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
    compute_capability: tuple[int, int] = (0, 0)
    """That of the oldest GPU, or zeros if it is not known."""

    @property
    def room(self) -> int | None:
        """The bytes that a worker can fill without spilling or failing, or None for no limit."""
        return self.resident or self.memory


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
        target = DEVICE_TARGET if found.gpu else _HOST_TARGET
        return replace(found, memory=memory, resident=int(target * memory))
    return found


def _of_cluster(client: Client, device: str, fresh: bool) -> Capacity:
    known = survey(client, cards=device != "cpu", fresh=fresh)
    workers = known.workers
    if not workers:
        _warn_of_guess(
            "No worker has joined the cluster yet, so this is planned for one worker with no "
            "limit on its memory. Call client.wait_for_workers() first"
        )
        return _without_card(device, threads=1, memory=None)
    if device == "cpu":
        cards = dict.fromkeys(workers)
    elif not (cards := {name: known.cards[name] for name in workers if name in known.cards}):
        _warn_of_guess(
            "The workers have not said which GPUs they have, so this is planned as if each had "
            "what this machine has. Call mg.setup(client) once they have joined, and await it for "
            "an asynchronous client"
        )
        cards = dict.fromkeys(workers, card())
    memory, resident = [], []
    for name, gpu in cards.items():
        memory.append(gpu.memory if gpu else workers[name]["memory_limit"])
        resident.append(gpu.limit if gpu else int(_HOST_TARGET * (memory[-1] or 0)))
    gpus = list(filter(None, cards.values()))
    over_ucx = all(name.startswith("ucx") for name in workers)
    return Capacity(
        workers=len(workers),
        threads=max(worker["nthreads"] for worker in workers.values()),
        gpu=device == "gpu" or bool(gpus),
        memory=min(filter(None, memory), default=None),
        resident=min(filter(None, resident), default=None),
        slow_links=len({gpu.uuid for gpu in gpus}) > 1 and not over_ucx,
        largest_order=min(filter(None, (gpu.largest_order for gpu in gpus)), default=None),
        compute_capability=min((gpu.compute_capability for gpu in gpus), default=(0, 0)),
    )


def _of_process(device: str) -> Capacity:
    if device != "cpu" and (gpu := card()):
        found = Capacity(1, CPU_COUNT, True, gpu.memory, largest_order=gpu.largest_order)
        return replace(found, compute_capability=gpu.compute_capability)
    return _without_card(device, CPU_COUNT, MEMORY_LIMIT)


def _without_card(device: str, threads: int, memory: int | None) -> Capacity:
    """GPUs that are asked for but cannot be seen are taken to have this process's libraries."""
    gpu = device == "gpu"
    return Capacity(1, threads, gpu, memory, largest_order=toolkit.largest_order() if gpu else None)


def _warn_of_guess(message: str) -> None:
    if not settings.worker_memory():
        warnings.warn(
            f'{message}, or set mgsolve.worker-memory to a size such as "80GB", and mgsolve.device '
            'to "gpu" or "cpu".',
            stacklevel=2,
        )
