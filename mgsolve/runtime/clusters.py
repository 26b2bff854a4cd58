"""Start a cluster on this machine, or ready one that somebody else started."""

from contextlib import suppress
from typing import Any

import dask
from dask.system import CPU_COUNT
from dask.utils import parse_timedelta
from distributed import Client, LocalCluster
from distributed.core import Status
from distributed.deploy import Cluster

import scheduler_plugins
from mgsolve import settings
from mgsolve.backends.cuda import driver
from mgsolve.backends.cuda.context import load_bindings
from mgsolve.runtime import transport
from mgsolve.runtime.worker import UNPIN, Caretaker, Serializer

_LOOPBACK = "127.0.0.1"
_UNPIN_SECONDS = 30
_GPU_ONLY = ("CUDA_VISIBLE_DEVICES", "device_memory_limit", "log_spilling", "enable_", "rmm_")
_BLAS_THREADS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


class _OwningClient(Client):
    """A client that takes its cluster down with it."""

    def close(self, *args: Any, **kwargs: Any) -> None:
        own = self.cluster
        try:
            super().close(*args, **kwargs)
        finally:
            if own is not None:
                _unpin(own)
                own.close()


def _unpin(cluster: Any) -> None:
    if cluster.status == Status.running:
        with suppress(TimeoutError):
            request = {"msg": {"op": UNPIN}, "on_error": "ignore"}
            cluster.sync(cluster.scheduler.broadcast, **request, callback_timeout=_UNPIN_SECONDS)


def cluster(**options: Any) -> Client:
    """Start a cluster on this machine, bound to loopback, and return a client that owns it.

    It is a ``LocalCUDACluster`` with a two-thread worker for each GPU. With no GPU, or with
    ``mgsolve.device`` set to "cpu", it is a ``LocalCluster`` with a one-thread worker a core.
    ``options`` go to that class; those that only concern GPUs are dropped for the second.
    """
    if options.get("asynchronous"):
        raise ValueError(
            "mg.cluster() is synchronous; start an asynchronous cluster yourself, and await "
            "mg.setup(client)."
        )
    options = {
        "host": _LOOPBACK,
        "dashboard_address": f"{_LOOPBACK}:0",
        "worker_dashboard_address": f"{_LOOPBACK}:0",
        **options,
    }
    device = settings.device()
    use_gpus = device == "gpu" or (device == "auto" and driver.gpus())
    workers = _gpu_cluster(options) if use_gpus else _cpu_cluster(options)
    _wait_for_restarts(workers)
    try:
        client = _OwningClient(workers)
        setup(client)
    except BaseException:
        workers.close()
        raise
    return client


def setup(client: Client) -> Any:
    """Install mgsolve's plugins on the scheduler and on all workers, later ones too.

    mgsolve must be installed on the scheduler and the workers. Await it for an asynchronous client.
    """
    if not isinstance(client, Client):
        raise TypeError(
            f"mg.setup takes a distributed.Client, not a {type(client).__name__}; pass "
            "Client(cluster)."
        )
    plugins: list[Any] = [*scheduler_plugins._all(), Serializer(), Caretaker()]

    async def register() -> None:
        for plugin in plugins:
            await client.register_plugin(plugin)

    return client.sync(register)


def _wait_for_restarts(cluster: Any) -> None:
    """Dask's cluster closes a nanny for good if its worker is absent 15 s after a loss.

    A GPU worker can take longer than that to start, so here only a closed nanny is dropped.
    """

    def forget_if_closed(name: Any) -> None:
        if name in cluster.workers and cluster.workers[name].status == Status.closed:
            del cluster.workers[name]

    def update(op: str, message: Any) -> None:
        if op == "remove":
            name = cluster.scheduler_info["workers"][message]["name"]
            delay = parse_timedelta(dask.config.get("distributed.deploy.lost-worker-timeout"))
            cluster.loop.call_later(delay, forget_if_closed, name)
        Cluster._update_worker_status(cluster, op, message)

    cluster._update_worker_status = update


def _gpu_cluster(options: dict[str, Any]) -> LocalCluster:
    load_bindings()
    try:
        from dask_cuda import LocalCUDACluster
    except ImportError as error:
        raise driver.missing_package("Importing dask_cuda", str(error)) from None
    # While one thread's task waits on Dask, the other's keeps the GPU busy.
    options = {"threads_per_worker": 2, **options}
    transport.choose(options, len(driver.gpus()))
    return LocalCUDACluster(**options)


def _cpu_cluster(options: dict[str, Any]) -> LocalCluster:
    options = {name: value for name, value in options.items() if not name.startswith(_GPU_ONLY)}
    if options.get("processes", True):
        # SciPy's BLAS holds the GIL, so the cores go to processes rather than to Dask's threads.
        threads = options.setdefault("threads_per_worker", 1) or 1
        options.setdefault("n_workers", max(CPU_COUNT // threads, 1))
        options["env"] = {**dict.fromkeys(_BLAS_THREADS, "1"), **options.get("env", {})}
    return LocalCluster(**options)
