"""mgsolve's plugins for Dask's workers."""

import asyncio
import logging
import os
import time
from typing import Any

from distributed import Worker, WorkerPlugin
from tornado.ioloop import PeriodicCallback

from mgsolve.backends.cuda.runtime import driver
from mgsolve.errors import DeviceError
from mgsolve.runtime import pinned, serializer
from mgsolve.runtime.hooks import report
from mgsolve.runtime.hooks import worker as hooks
from mgsolve.survey import DEVICE_TARGET
from scheduler_plugins.ledger import GPU_METRIC
from scheduler_plugins.pacing import PREFETCH

logger = logging.getLogger(__name__)

UNPIN = "mgsolve-unpin"
"""The request to give back all pinned pages, which takes longer than a nanny lets a worker exit."""

_TICK = 1000  # milliseconds
_IDLE_DEVICE, _IDLE_HOST = 3, 60  # seconds without a task, after which free blocks are given back
_LAST_WORDS = 10  # seconds that running tasks get on a broken worker
_CROWDED = 0.6  # of the host's memory limit


class Serializer(WorkerPlugin):
    name = "mgsolve-serializer"
    idempotent = True

    def setup(self, worker: Worker) -> None:
        serializer.install()


class Caretaker(WorkerPlugin):
    """Keeps a worker's GPU within its limit, and replaces a worker whose CUDA context is broken.

    After a fault in any kernel, every later CUDA call of the process fails, and the data on the GPU
    are lost. Only a new process helps, and Dask then computes again what the old one had.
    """

    name = "mgsolve-caretaker"
    idempotent = True

    def __init__(self, share: float = DEVICE_TARGET) -> None:
        self._share = share

    def setup(self, worker: Worker) -> None:
        self._worker, self._memory, self._last_task = worker, None, time.monotonic()
        self._leaving = False
        complete = _has_essential_hooks(worker)
        # A heartbeat may be waiting within its loop over the old dict, so that one must not change.
        worker.metrics = {**worker.metrics, GPU_METRIC: _gpu_name}
        if complete and hooks.has_device_limit(worker):
            from mgsolve.runtime.device_memory import DeviceMemory

            self._memory = DeviceMemory(worker, self._share)
            worker.stream_handlers[PREFETCH] = self._memory.prefetch
            worker.metrics[PREFETCH] = lambda _: True
        worker.handlers[UNPIN] = self._unpin
        worker.periodic_callbacks[self.name] = clock = PeriodicCallback(self._tick, _TICK)
        clock.start()

    def transition(self, key: Any, start: str, finish: str, **kwargs: Any) -> None:
        self._last_task = time.monotonic()
        if finish == "error" and (fault := driver.fault()):
            # mgsolve's task has most likely met somebody else's fault. If the worker dies before it
            # reports the error, the scheduler runs that task again. Any other task's error stands.
            ours = DeviceError.__name__ in hooks.error_text(self._worker, key)
            self._leave(fault, at_once=ours)

    def _tick(self) -> None:
        worker = self._worker
        if fault := driver.fault():
            self._leave(fault, at_once=False)
        elif self._memory:
            idle = 0 if hooks.is_executing(worker) else time.monotonic() - self._last_task
            if idle > _IDLE_DEVICE:
                self._memory.trim()
            if idle > _IDLE_HOST or hooks.host_memory_exceeds(worker, _CROWDED):
                pinned.POOL.clear()

    async def _unpin(self) -> None:
        deadline = time.monotonic() + 1  # for the results of the client that has just left to go
        while self._memory and self._memory.tier.slow and time.monotonic() < deadline:
            await asyncio.sleep(0.02)
        pinned.POOL.clear()

    def _leave(self, fault: str, at_once: bool) -> None:
        worker, first, self._leaving = self._worker, not self._leaving, True
        if first:
            logger.error("The CUDA context of %s is broken by %s.", worker.address, fault)
        if not worker.nanny:  # Nobody would restart it, and the process may be the user's own.
            worker.loop.add_callback(worker.close, reason="broken-cuda-context")
        elif at_once:
            os._exit(1)
        elif first:
            hooks.start_no_more_tasks(worker)
            worker.loop.add_callback(self._exit_when_quiet)

    async def _exit_when_quiet(self) -> None:
        """The error of the task that caused the fault must get out, or it would be run again."""
        deadline = time.monotonic() + _LAST_WORDS
        while hooks.is_executing(self._worker) and time.monotonic() < deadline:
            await asyncio.sleep(0.05)
        await asyncio.sleep(0.5)
        os._exit(1)


def _has_essential_hooks(worker: Worker) -> bool:
    """Check a worker that may have joined after ``mg.setup``, and warn its clients if it fails."""
    lacking = [entry for entry in hooks.missing(worker) if entry.essential]
    if lacking:
        message = report.describe({entry: [f"the worker {worker.address}"] for entry in lacking})
        logger.error(message)
        worker.log_event("warn", message)
    return not lacking


def _gpu_name(worker: Worker) -> str | None:
    gpu = driver.gpu_in_use()
    return str(gpu) if gpu else None
