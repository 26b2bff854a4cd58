"""Which workers a client has, and the GPU of each. Asking never initializes CUDA.

The private parts of Dask and dask-cuda that are read here are listed in ``runtime/hooks``.
"""

import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from distributed import Client
from tornado.ioloop import PeriodicCallback

from mgsolve.backends.cuda.runtime import driver, nvml, toolkit
from mgsolve.errors import DeviceError

DEVICE_TARGET = 0.8
"""The share of a GPU's memory from which dask-cuda's workers spill by default."""

_SECONDS_VALID = 5
_FOLLOWER, _FOLLOW_MILLISECONDS = "mgsolve-survey", 1000


class Card(NamedTuple):
    """A GPU or a MIG slice, as one process computes on it."""

    uuid: str
    memory: int
    limit: int | None
    """The bytes from which its worker spills."""
    largest_order: int | None
    compute_capability: tuple[int, int]


@dataclass
class Survey:
    """What a client last heard of its workers, and each one's GPU."""

    workers: dict[str, Any] = field(default_factory=dict)
    cards: dict[str, Card | None] = field(default_factory=dict)
    expiry: float = 0


_surveys: WeakKeyDictionary[Client, Survey] = WeakKeyDictionary()


def card(dask_worker: Any = None, share: float = DEVICE_TARGET) -> Card | None:
    """The GPU on which this process computes.

    dask-cuda takes its ``share`` of the first card for every worker, and of the whole card for a
    slice. A limit that came about so, or that cannot be reached, becomes that share of this GPU.
    """
    try:
        gpus = driver.gpus() if driver.initialized() else nvml.visible()
        store = getattr(dask_worker.data, "device_buffer", None) if dask_worker else None
        limit = getattr(store, "n", None)
        shares = [int(share * whole) for whole in nvml.installed_memory()] if limit else []
    except DeviceError:
        return None  # The graph may be meant for another machine. Here, its first task will raise.
    if not gpus:
        return None
    memory = gpus[0].total_memory
    if limit and (limit in shares or limit > memory):
        limit = int(share * memory)
    # The driver does not say that a UUID is a slice's.
    uuid = gpus[0].uuid.replace("MIG-", "GPU-")
    return Card(uuid, memory, limit, toolkit.largest_order(), gpus[0].compute_capability)


def survey(client: Client, cards: bool, fresh: bool) -> Survey:
    """Unless ``fresh``, an answer from the last few seconds will do, which saves a round trip.

    On the client's own event loop nothing can be waited for. There the answer is what has been
    heard so far, and its ``cards`` may lack workers.
    """
    known = _surveys.setdefault(client, Survey())
    if client.asynchronous:
        _follow(client)
        return Survey(_heard_of(client, known), known.cards)
    unknown = not known.workers or (cards and known.workers.keys() - known.cards)
    if fresh or unknown or time.monotonic() > known.expiry:
        client.sync(_ask, client, known, cards)
    return known


async def renew(client: Client, follow: bool) -> Survey:
    """Ask every worker anew. With ``follow``, go on asking those that join."""
    known = await _ask(client, Survey(), cards=True)
    _surveys[client] = known
    if follow:
        _follow(client)
    return known


async def _ask(client: Client, known: Survey, cards: bool) -> Survey:
    # Not scheduler_info, whose answer the client's periodic update can replace by one with none.
    workers = (await client.scheduler.identity(n_workers=-1))["workers"]
    if cards and (new := workers.keys() - known.cards):
        # The scheduler's own record of a worker's GPU is missing on dask-cuda workers.
        known.cards |= await client.run(card, workers=list(new), on_error="ignore")
    known.workers, known.expiry = workers, time.monotonic() + _SECONDS_VALID
    return known


def _follow(client: Client) -> None:
    async def refresh() -> None:
        if client.status == "running":
            with suppress(OSError):
                await _ask(client, _surveys[client], cards=True)

    clocks = client._periodic_callbacks  # The client stops these as it closes.
    if _FOLLOWER not in clocks:
        clocks[_FOLLOWER] = PeriodicCallback(refresh, _FOLLOW_MILLISECONDS)
        clocks[_FOLLOWER].start()


def _heard_of(client: Client, known: Survey) -> dict[str, Any]:
    """A cluster object hears of each worker at once. A client alone may have only the totals."""
    info = client.scheduler_info()
    listed = getattr(client.cluster, "scheduler_info", info).get("workers") or known.workers
    if listed or not (count := info.get("n_workers")):
        return listed
    mean = {
        "nthreads": info["total_threads"] // count,
        "memory_limit": info["total_memory"] // count,
    }
    return {f"{client.scheduler.address}/{i}": mean for i in range(count)}
