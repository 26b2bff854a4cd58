"""The client's view of the scheduler's ledger."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from distributed import Client

from mgsolve.capacity import current_client


class Failure(NamedTuple):
    task: str | None
    """None where a worker left."""
    worker: str
    gpu: str | None
    error: str


@dataclass(frozen=True)
class Entry:
    """One blocked factorization. ``done`` and ``flops`` do not count a repeated task twice."""

    name: str
    tasks: int
    done: int
    flops: float
    seconds: float
    """From the start of the first task to the end of the latest."""
    bytes_moved: int
    failures: tuple[Failure, ...]

    @property
    def flop_rate(self) -> float:
        return self.flops / self.seconds if self.seconds else 0.0


def ledger(client: Client | None = None) -> Any:
    """List the latest blocked factorizations of a cluster, oldest first.

    Parameters
    ----------
    client : distributed.Client, optional
        The default is the current one.

    Returns
    -------
    entries : list, or for an asynchronous client something to await
        Each has a ``name``, its number of ``tasks`` and of those ``done``, and its ``flops``,
        ``seconds``, ``flop_rate``, ``bytes_moved`` and ``failures``.

    Raises
    ------
    ValueError
        If there is no cluster, or ``mg.setup`` has not been called on it.

    Examples
    --------
    >>> with mg.cluster(n_workers=1):
    ...     mg.ledger()
    []
    """
    client = client or current_client()
    if not isinstance(client, Client):
        raise ValueError("The ledger is kept by a scheduler; start one with mg.cluster().")

    async def fetch() -> list[Entry]:
        found = await client.run_on_scheduler(_entries)
        if found is None:
            raise ValueError("This scheduler keeps no ledger; call mg.setup(client) first.")
        return [Entry(**x | {"failures": tuple(map(Failure._make, x["failures"]))}) for x in found]

    return client.sync(fetch)


def _entries(dask_scheduler: Any) -> Any:
    plugin = dask_scheduler.plugins.get("mgsolve-ledger")
    return plugin and plugin.entries()
