"""Start a cluster on this machine, or ready one that somebody else started."""

import warnings
from collections import Counter
from contextlib import ExitStack, suppress
from importlib.util import find_spec
from typing import Any

import dask
from dask.system import CPU_COUNT
from dask.utils import parse_timedelta
from distributed import Client, LocalCluster
from distributed.core import Status

import scheduler_plugins
from mgsolve import settings, survey
from mgsolve.backends.cuda.runtime import driver, nvml
from mgsolve.runtime import sharing, transport
from mgsolve.runtime.hooks import client as hooks
from mgsolve.runtime.hooks import report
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
    """Start a cluster on this machine, bound to loopback.

    It is a ``LocalCUDACluster`` with a two-thread worker for each GPU. With no GPU, or with
    ``mgsolve.device`` set to "cpu", it is a ``LocalCluster`` with a one-thread worker per core.

    Parameters
    ----------
    **options
        They go to the cluster's class. Those that concern only GPUs are dropped for CPU workers.

    Returns
    -------
    client : distributed.Client
        Closing it closes the cluster too.

    Raises
    ------
    ValueError
        If more GPU workers are asked for than there are GPUs, or ``asynchronous`` is set.
    DeviceError
        If a GPU is to be used, but it or a package that it needs is missing.

    Examples
    --------
    >>> with mg.cluster(n_workers=1) as client:
    ...     x = mg.solve([[2, 0], [0, 4]], [2, 2]).compute()
    >>> x
    array([1. , 0.5])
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
    use_gpus = device == "gpu" or (device == "auto" and nvml.visible())
    workers = _gpu_cluster(options) if use_gpus else _cpu_cluster(options)
    _wait_for_restarts(workers)
    with ExitStack() as on_failure:
        on_failure.callback(workers.close)
        client = _OwningClient(workers, direct_to_workers=True)
        on_failure.callback(Client.close, client)
        _install(client, _share(options.get("device_memory_limit")))
        on_failure.pop_all()
    return client


def setup(client: Client) -> Any:
    """Ready a cluster that you started yourself, by installing mgsolve's plugins on it.

    Workers that join later get them too. It warns if several workers compute on one GPU.

    Parameters
    ----------
    client : distributed.Client
        mgsolve must be installed on its scheduler and its workers.

    Returns
    -------
    None, or for an asynchronous client something to await

    Raises
    ------
    RuntimeError
        If the plugins or the GPU's memory limit need a private part of Dask, dask-cuda or UCXX
        that is missing. If mgsolve can do without that part, there is only a warning.

    Examples
    --------
    >>> from distributed import Client
    >>> with Client(processes=False, dashboard_address=None) as client:
    ...     mg.setup(client)
    ...     mg.ledger(client)
    []
    """
    if not isinstance(client, Client):
        raise TypeError(
            f"mg.setup takes a distributed.Client, not a {type(client).__name__}; pass "
            "Client(cluster)."
        )
    return _install(client, survey.DEVICE_TARGET)


def _install(client: Client, share: float) -> Any:
    plugins: list[Any] = [*scheduler_plugins._all(), Serializer(), Caretaker(share)]
    asynchronous, device = client.asynchronous, settings.device()
    missing = hooks.missing(client, owns_cluster=isinstance(client, _OwningClient))

    async def register() -> None:
        await report.check(client, missing)
        for plugin in plugins:
            await client.register_plugin(plugin)
        sharing.install(client)
        found = await survey.renew(client, follow=asynchronous)
        if device != "cpu":
            _warn_of_sharing(Counter(card.uuid for card in found.cards.values() if card))

    return client.sync(register)


def _warn_of_sharing(workers_on: Counter[str]) -> None:
    if shared := [f"{count} workers share {gpu}" for gpu, count in workers_on.items() if count > 1]:
        warnings.warn(
            f"{' and '.join(shared)}, but each counts on all of its memory. Start one worker for "
            'each GPU, as mg.cluster() and "dask cuda worker" do, and keep whatever uses CUDA '
            'under the script\'s `if __name__ == "__main__":`. To compute on the host, set '
            'mgsolve.device to "cpu".',
            stacklevel=2,
        )


def _share(limit: Any) -> float:
    """The part of a card that a ``device_memory_limit`` stands for, or else the default one."""
    with suppress(TypeError, ValueError):
        if 0 < (share := 1.0 if limit == "auto" else float(limit)) <= 1:
            return share
    return survey.DEVICE_TARGET


def _wait_for_restarts(cluster: Any) -> None:
    """Dask's cluster closes a nanny for good if its worker is absent 15 s after a loss.

    A GPU worker can take longer than that to start, so here only a closed nanny is dropped.
    """

    def forget_if_closed(name: Any) -> None:
        if name in cluster.workers and cluster.workers[name].status == Status.closed:
            del cluster.workers[name]

    def look_again_later(name: Any) -> None:
        delay = parse_timedelta(dask.config.get("distributed.deploy.lost-worker-timeout"))
        cluster.loop.call_later(delay, forget_if_closed, name)

    hooks.on_lost_worker(cluster, look_again_later)


def _gpu_cluster(options: dict[str, Any]) -> LocalCluster:
    gpus = _gpus_for(options)
    for package in "cupy", "nvmath":
        if not find_spec(package):
            raise driver.missing_package(f"Importing {package}", "it is not installed")
    try:
        from dask_cuda import LocalCUDACluster
    except ImportError as error:
        raise driver.missing_package("Importing dask_cuda", str(error)) from None
    # While one thread's task waits on Dask, the other's keeps the GPU busy.
    options = {"threads_per_worker": 2, **options}
    transport.choose(options, len(gpus), min(gpu.total_memory for gpu in gpus))
    return LocalCUDACluster(**options)


def _gpus_for(options: dict[str, Any]) -> list[nvml.Gpu]:
    """The GPU of each worker."""
    named = options.get("CUDA_VISIBLE_DEVICES")
    names = named if named is None or isinstance(named, str) else ",".join(map(str, named))
    gpus, count = list(dict.fromkeys(nvml.visible(names))), options.get("n_workers")
    if not gpus:
        driver.require_gpu()
    listed = len(names.split(",")) if names else len(gpus)
    if (count := count or listed or 1) > len(gpus):
        raise ValueError(
            f"mg.cluster() starts one worker for each GPU, and was asked for {count} but finds "
            f"{len(gpus)}. Lower n_workers, name more GPUs or MIG slices in CUDA_VISIBLE_DEVICES, "
            'or set mgsolve.device to "cpu" for workers on the host.'
        )
    return gpus[:count]


def _cpu_cluster(options: dict[str, Any]) -> LocalCluster:
    options = {name: value for name, value in options.items() if not name.startswith(_GPU_ONLY)}
    if options.get("processes", True):
        # SciPy's BLAS holds the GIL, so the cores go to processes rather than to Dask's threads.
        threads = options.setdefault("threads_per_worker", 1) or 1
        options.setdefault("n_workers", max(CPU_COUNT // threads, 1))
        options["env"] = {**dict.fromkeys(_BLAS_THREADS, "1"), **options.get("env", {})}
    else:
        options.setdefault("protocol", "tcp")  # Dask's transport within a process takes no host.
    return LocalCluster(**options)
