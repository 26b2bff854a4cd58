"""The private parts of Dask, dask-cuda and UCXX that mgsolve uses on a worker."""

import sys
from collections.abc import Callable
from typing import Any

from distributed import Worker
from distributed.worker_state_machine import TaskState

from mgsolve.runtime.tier import DeviceTier
from scheduler_plugins.hooks import Hooks

_NO_LIMIT = "mgsolve cannot keep the GPU within device_memory_limit"
_NO_CARETAKER = "the caretaker plugin cannot run"
_NO_RESTART = "a worker whose CUDA context is broken may not be replaced"
_STORE, _UCXX = "dask_cuda.device_host_file.DeviceHostFile", "distributed_ucxx.ucxx"

_CORE = Hooks(
    "distributed.Worker",
    "data plugins metrics handlers stream_handlers periodic_callbacks state.tasks state.executing",
    _NO_CARETAKER,
    essential=True,
)
_TASKS = Hooks(
    "distributed.worker_state_machine.TaskState", "key dependencies", _NO_CARETAKER, essential=True
)
_STEERING = Hooks(  # for mgsolve/flow/remote.py
    "distributed.worker_state_machine.TaskState",
    "state run_spec",
    "steered work fails on several workers",
)
_ERRORS = Hooks("distributed.worker_state_machine.TaskState", "exception_text", _NO_RESTART)
_PAUSE = Hooks("distributed.Worker", "state.running", _NO_RESTART)

# Only a worker with a device_memory_limit needs the rest.
_BUFFER = Hooks(  # mgsolve/survey.py reads device_buffer.n too.
    _STORE, "device_buffer.n device_buffer.slow device_buffer.fast.d", _NO_LIMIT, essential=True
)
_RMM = Hooks(
    "dask_cuda", "plugins.RMMSetup plugins.enable_rmm_memory_for_library", _NO_LIMIT, essential=True
)
_POOL = Hooks(
    "dask_cuda.plugins.RMMSetup", "initial_pool_size maximum_pool_size", _NO_LIMIT, essential=True
)
_ON_DEVICE = Hooks(_STORE, "device", "dask-cuda's own list of the values on the GPU stays empty")
_HOST_MEMORY = Hooks(
    "distributed.Worker",
    "memory_manager.memory_limit monitor.get_process_memory",
    "free pinned memory is kept even when the host runs short",
)
_RECEIVE = Hooks(
    _UCXX, "device_array", "UCX receives tiles outside CuPy's pool, and no room is made for them"
)


def missing(dask_worker: Worker) -> list[Hooks]:
    """List the hooks that this worker needs and lacks."""
    found = _CORE.missing_from(dask_worker) + _TASKS.missing_from(TaskState)
    if found:
        return found
    found += _STEERING.missing_from(TaskState) + _ERRORS.missing_from(TaskState)
    found += _PAUSE.missing_from(dask_worker)
    if has_device_limit(dask_worker):
        found += _missing_for_limit(dask_worker)
    return found


def _missing_for_limit(worker: Worker) -> list[Hooks]:
    store, found = worker.data, []
    if not isinstance(getattr(store, "device_buffer", None), DeviceTier):
        found += _BUFFER.missing_from(store)
    if without_rmm := _RMM.missing_from(sys.modules.get("dask_cuda")):
        found += without_rmm
    else:
        found += [hooks for plugin in _rmm_plugins(worker) for hooks in _POOL.missing_from(plugin)]
    if _speaks_ucx(worker):
        found += _RECEIVE.missing_from(sys.modules.get(_UCXX))
    return found + _ON_DEVICE.missing_from(store) + _HOST_MEMORY.missing_from(worker)


def has_device_limit(worker: Worker) -> bool:
    """Does this worker spill from its GPU?

    dask-cuda's store is known by its package, so that no rename can make it pass for a store with
    no limit. Where the limit is disabled, its buffer is a plain dict.
    """
    buffer = getattr(worker.data, "device_buffer", None)
    packages = {kind.__module__.partition(".")[0] for kind in type(worker.data).__mro__}
    return hasattr(buffer, "n") or ("dask_cuda" in packages and type(buffer) is not dict)


def device_limit(worker: Any) -> int:
    """Return the bytes from which the worker spills."""
    return worker.data.device_buffer.n


def replace_device_buffer(worker: Any, limit: int, allocated: Callable[[], int]) -> DeviceTier:
    """Put a ``DeviceTier`` in the place of dask-cuda's buffer, and move the values over."""
    store, old = worker.data, worker.data.device_buffer
    tier = DeviceTier(old.slow, limit, allocated, lambda: _inputs_in_use(worker))
    store.device_buffer, store.device = tier, tier.fast
    while old.fast.d:
        tier.update([old.fast.d.popitem()])
    return tier


def adopt_rmm_pools(worker: Worker) -> list[int]:
    """Make CuPy allocate from the worker's RMM pool, if it has one, and list any maximum sizes."""
    from dask_cuda.plugins import enable_rmm_memory_for_library

    pools = [plugin for plugin in _rmm_plugins(worker) if plugin.initial_pool_size]
    if pools:
        enable_rmm_memory_for_library("cupy")
    return [pool.maximum_pool_size for pool in pools if pool.maximum_pool_size]


def receive_into(worker: Worker, allocate: Callable[[int], Any]) -> None:
    """Make UCXX get its buffers on the GPU from ``allocate``, if the worker speaks UCX."""
    if _speaks_ucx(worker) and (ucxx := sys.modules.get(_UCXX)):
        vars(ucxx)["device_array"] = allocate


def host_memory_exceeds(worker: Worker, share: float) -> bool:
    """Does the worker's process take more than this share of its limit on the host?"""
    if _HOST_MEMORY.missing_from(worker) or not (limit := worker.memory_manager.memory_limit):
        return False
    return worker.monitor.get_process_memory() > share * limit


def is_executing(worker: Worker) -> bool:
    """Is the worker running any task?"""
    return bool(worker.state.executing)


def error_text(worker: Worker, key: Any) -> str:
    """Return the text of the exception that a task has just raised."""
    return worker.state.tasks[key].exception_text


def start_no_more_tasks(worker: Worker) -> None:
    """Pause the worker without telling the scheduler."""
    worker.state.running = False


def _inputs_in_use(worker: Worker) -> set[Any]:
    running = tuple(worker.state.executing)
    return {source.key for task in running for source in tuple(task.dependencies)}


def _rmm_plugins(worker: Worker) -> list[Any]:
    from dask_cuda.plugins import RMMSetup

    return [plugin for plugin in worker.plugins.values() if isinstance(plugin, RMMSetup)]


def _speaks_ucx(worker: Worker) -> bool:
    return worker.address.startswith("ucx")
