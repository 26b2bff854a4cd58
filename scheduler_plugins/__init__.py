"""mgsolve's plugins for Dask's scheduler.

``mg.cluster()`` and ``mg.setup(client)`` install them, and so does
``dask scheduler --preload scheduler_plugins``.
"""

from distributed import Scheduler

from scheduler_plugins.placement import Placement

__all__ = ["Placement", "dask_setup"]


def dask_setup(scheduler: Scheduler) -> None:
    scheduler.add_plugin(Placement(), idempotent=True)
