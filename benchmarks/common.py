"""What the benchmarks share: one dask-cuda worker, resident input, timing and true memory use."""

import gc
import statistics
import threading
import time
from contextlib import contextmanager
from functools import partial

import dask
from dask.base import unpack_collections
from distributed import wait

import mgsolve as mg

REPEATS = 3


@contextmanager
def one_worker(**options):
    with mg.cluster(n_workers=1, **options) as client:
        (entry,) = mg.devices(client)
        if entry.problem:
            raise SystemExit(f"This benchmark needs a GPU: {entry.problem}")
        print(f"{entry.gpu.name}, one dask-cuda worker, float64", flush=True)
        yield client


def resident(collection):
    (kept,) = dask.persist(collection)
    for future in wait(unpack_collections(kept)[0]).done:  # `wait` finds nothing in a named tuple.
        if future.status == "error":
            raise future.exception()
    return kept


def timed(call):
    """The seconds that ``call`` takes, and its result."""
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def median_time(client, keep, call, repeats=REPEATS, warm_ups=1, synchronize=False):
    """The median seconds from the call to its persisted result, and the last run's result.

    Dask's own tasks end before their GPU work does. With ``synchronize`` the time includes it.
    """

    def finished():
        result = resident(call())
        if synchronize:
            client.run(_synchronize)
        return result

    seconds = []
    for _ in range(warm_ups + repeats):
        result = None
        settle(client, keep)
        taken, result = timed(finished)
        seconds.append(taken)
    return statistics.median(seconds[warm_ups:]), result


def settle(client, keep, empty_pool=False):
    """Wait until the worker holds nothing but ``keep``, so that no run reuses another's results."""
    gc.collect()
    wanted = {future.key for future in client.futures_of(keep)}
    while any(keys - wanted for keys in client.run(_stored_keys).values()):
        time.sleep(0.02)
    while client.run_on_scheduler(_pending, wanted):
        time.sleep(0.02)
    if empty_pool:
        client.run(_empty_pool)


def _stored_keys(dask_worker):
    return set(dask_worker.data)


def _pending(wanted, dask_scheduler):
    return any(
        task.state != "released" for key, task in dask_scheduler.tasks.items() if key not in wanted
    )


def _synchronize():
    import cupy

    cupy.cuda.Device().synchronize()


def _empty_pool():
    import cupy

    gc.collect()
    cupy.get_default_memory_pool().free_all_blocks()


def peak_in_use(client, keep, call):
    """The most bytes that arrays take at once during the call, beyond those that it is given."""
    settle(client, keep)
    client.run(_watch_allocations)
    resident(call())
    return max(client.run(_stop_watching).values())


def _watch_allocations(dask_worker):
    import cupy

    allocate, used = cupy.cuda.get_allocator(), cupy.get_default_memory_pool().used_bytes
    seen = [used()]
    dask_worker.watched = allocate, seen

    def watched(nbytes):
        block = allocate(nbytes)
        seen.append(used())
        return block

    cupy.cuda.set_allocator(watched)


def _stop_watching(dask_worker):
    import cupy

    allocate, seen = dask_worker.watched
    cupy.cuda.set_allocator(allocate)
    return max(seen) - seen[0]


class PeakMemory:
    """The card's highest use within a block, over its use at the start, sampled through NVML."""

    def __init__(self, uuid, interval=0.01):
        import pynvml

        pynvml.nvmlInit()
        self._read = partial(pynvml.nvmlDeviceGetMemoryInfo, pynvml.nvmlDeviceGetHandleByUUID(uuid))
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._watch)
        self._interval, self.bytes = interval, 0

    def __enter__(self):
        self._base = self._used()
        self._thread.start()
        return self

    def __exit__(self, *exception):
        self._done.set()
        self._thread.join()

    def _used(self):
        return self._read().used

    def _watch(self):
        while not self._done.wait(self._interval):
            self.bytes = max(self.bytes, self._used() - self._base)
        self.bytes = max(self.bytes, self._used() - self._base)
