"""Helpers for tests on clusters."""

import multiprocessing.forkserver
import os
import signal
import time
from contextlib import contextmanager
from unittest import mock

import dask
import dask.array as da
import numpy as np
from distributed import WorkerPlugin

import mgsolve as mg
from scheduler_plugins.keys import Place


@contextmanager
def quick_start():
    """Fork workers with mgsolve already imported, which saves seconds each, and poll less."""
    multiprocessing.set_forkserver_preload(["mgsolve"])
    with mock.patch.dict(os.environ, OPENBLAS_NUM_THREADS="1"):
        multiprocessing.forkserver.ensure_running()
    quiet = {"worker.profile.enabled": False, "admin.tick.interval": "500ms"}
    options = {"worker.multiprocessing-method": "forkserver", **quiet}
    with dask.config.set({f"distributed.{name}": value for name, value in options.items()}):
        yield


@contextmanager
def host_cluster(config=None, **options):
    """The client of workers without GPUs. Dask's ``config`` holds only while they start."""
    with quick_start():
        with dask.config.set({"mgsolve.device": "cpu", **(config or {})}):
            client = mg.cluster(**options)
        with client:
            yield client


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.02)
    return result


def in_grid_order(client):
    workers = client.sync(client.scheduler.identity, n_workers=-1)["workers"]
    return sorted(workers, key=lambda address: str(workers[address]["name"]))


def placed(stream):
    """The tasks with a home in a task stream, each with its Place."""
    return [(x, place) for x in stream.data if (place := Place.of(x["key"])) and place.tile]


def lazy_matrix(n, chunks, shift=0.0, xp=np):
    """Positive definite, and made on the workers. ``shift`` gives it keys of its own."""

    def fill(_, block_info=None):
        rows, columns = (xp.arange(*span) for span in block_info[None]["array-location"])
        x, y = rows[:, None] * 0.6180339887 % 1, columns * 0.6180339887 % 1
        return xp.exp(-10 * abs(x - y)) + (1 + shift) * (rows[:, None] == columns)

    return da.empty((n, n), chunks=chunks, dtype=bool).map_blocks(fill, meta=xp.empty((0, 0)))


class Countdown(WorkerPlugin):
    """Kills its own worker's process as that starts its ``count``-th task."""

    def __init__(self, count):
        self.count = count

    def transition(self, key, start, finish, **_):
        self.count -= finish == "executing"
        if self.count == 0:
            os.kill(os.getpid(), signal.SIGKILL)


def doom(client, worker, count):
    async def install(dask_worker):
        await dask_worker.plugin_add(Countdown(count), name="countdown")

    client.run(install, workers=[worker])
