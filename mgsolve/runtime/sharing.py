"""Have a local cluster's workers map large NumPy input, which ``flow/snapshots.py`` explains."""

from functools import partial
from typing import Any
from urllib.parse import urlsplit

from distributed import Client, LocalCluster, Scheduler, SchedulerPlugin

from mgsolve.flow import snapshots
from mgsolve.runtime.hooks import client as hooks


class _NoMessageLog(SchedulerPlugin):
    """Dask's log of the latest messages to each worker would keep their snapshots alive."""

    name = "mgsolve-no-message-log"

    def add_worker(self, scheduler: Scheduler, worker: str, **_: Any) -> None:
        hooks.keep_no_messages(scheduler, worker)


def install(client: Client) -> None:
    """Do nothing unless the scheduler is in this process, and only this machine can reach it."""
    cluster = client.cluster
    if not (snapshots.CAN_SHARE and isinstance(cluster, LocalCluster)):
        return
    if urlsplit(cluster.scheduler_address).hostname == "127.0.0.1" and hooks.can_share(client):
        cluster.scheduler.add_plugin(plugin := _NoMessageLog(), idempotent=True)
        for worker in cluster.scheduler.workers:
            plugin.add_worker(cluster.scheduler, worker)
        hooks.around_submission(client, partial(snapshots.shared, set()))
