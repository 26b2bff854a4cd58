"""Look for missing hooks in all of a cluster's processes, and say what to do about them."""

import warnings
from collections.abc import Iterable

from distributed import Client

import scheduler_plugins.hooks
from mgsolve.runtime.hooks import worker
from scheduler_plugins.hooks import Hooks

_DASK = "dask and distributed 2026.7.1"
_TESTED = {
    "dask": _DASK,
    "distributed": _DASK,
    "dask_cuda": "dask-cuda 26.10",
    "distributed_ucxx": "distributed-ucxx 0.52",
}


async def check(client: Client, on_client: list[Hooks]) -> None:
    """Raise if an essential hook is missing anywhere, and warn if only others are."""
    on_scheduler = await client.run_on_scheduler(scheduler_plugins.hooks.missing)
    on_workers = await client.run(worker.missing)
    places = {"the client": on_client, "the scheduler": on_scheduler}
    places |= {f"the worker {address}": on_workers[address] for address in sorted(on_workers)}
    found: dict[Hooks, list[str]] = {}
    for place, entries in places.items():
        for entry in entries:
            found.setdefault(Hooks(*entry), []).append(place)
    if any(hooks.essential for hooks in found):
        raise RuntimeError(describe(found))
    if found:
        warnings.warn(describe(found), stacklevel=2)


def describe(found: dict[Hooks, list[str]]) -> str:
    """Name the missing hooks, the processes that lack them, the loss and the remedy."""
    lines = ["mgsolve relies on private parts of other packages, and some are missing."]
    for hooks, (place, *others) in found.items():
        names = _listed(hooks.names.split())
        where = f"{place} and {len(others)} more" if others else place
        lines.append(f"- {hooks.owner} has no {names} on {where}, so {hooks.loss}.")
    versions = _listed(_TESTED[hooks.owner.partition(".")[0]] for hooks in found)
    lines.append(f"Install {versions}, with which mgsolve is tested, or upgrade mgsolve.")
    return "\n".join(lines)


def _listed(items: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(items))
