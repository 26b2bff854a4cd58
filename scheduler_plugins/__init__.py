"""mgsolve's plugins for Dask's scheduler.

``mg.cluster()`` and ``mg.setup(client)`` install them, and so does
``dask scheduler --preload scheduler_plugins``.
"""

from distributed import Scheduler, SchedulerPlugin

from scheduler_plugins.ledger import Ledger
from scheduler_plugins.pacing import Pacing
from scheduler_plugins.placement import Placement
from scheduler_plugins.replicas import Replicas
from scheduler_plugins.spans import Spans

__all__ = ["Placement", "dask_setup"]


def _all() -> list[SchedulerPlugin]:
    """Pacing comes after Placement, whose restrictions it makes strict for a while."""
    return [Placement(), Replicas(), Pacing(), Ledger(), Spans()]


def dask_setup(scheduler: Scheduler) -> None:
    for plugin in _all():
        scheduler.add_plugin(plugin, idempotent=True)
