"""Matrices that are larger than the workers' memory."""

import heapq
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from graphlib import TopologicalSorter

import dask
import numpy as np
import pytest
from distributed import Event, get_task_stream, wait
from numpy.testing import assert_allclose, assert_array_equal

import mgsolve as mg
from mgsolve.backends import HOST
from mgsolve.errors import OutOfMemory
from mgsolve.runtime import pinned
from mgsolve.runtime.tier import DeviceTier
from scheduler_plugins.keys import Place
from scheduler_plugins.pacing import PREFETCH
from tests.clusters import host_cluster, lazy_matrix, until
from tests.matrices import THRESHOLD, assert_eigh, gaussian, solve_ratio, tiles, ungrouped

factors = pytest.mark.parametrize("factor", [mg.Cholesky, mg.LU, mg.QR])


def memory(size):
    return dask.config.set({"mgsolve.worker-memory": size})


def reloads(f, room):
    """How many tiles are read back with room for so many, if the first ready task always runs."""
    graph = f.__dask_graph__()
    inputs = {
        key: set(filter(Place.of, graph[key].dependencies)) for key in filter(Place.of, graph)
    }
    readers = Counter(source for sources in inputs.values() for source in sources)
    sorter, ready, store, count = TopologicalSorter(inputs), [], {}, 0
    sorter.prepare()
    while sorter.is_active():
        for key in sorter.get_ready():
            heapq.heappush(ready, (Place.of(key).rank, key))
        _, key = heapq.heappop(ready)
        sorter.done(key)
        for tile in [*sorted(inputs[key]), key]:
            if Place.of(tile).flops or "load" in tile[0]:
                count += store.pop(tile, tile == key) is False
                readers[tile] -= tile != key
                store |= {tile: True} if readers[tile] else {}
        while len(store) > room:
            del store[next(iter(store))]
    return count


@pytest.mark.parametrize(("factor", "tile_bytes"), [(mg.Cholesky, 8 << 8), (mg.LU, 8 << 13)])
def test_the_order_reuses_the_tiles_that_are_in_memory(factor, tile_bytes):
    a, room = lazy_matrix(512, (100, 70)), 120 if factor is mg.Cholesky else 14
    with tiles(16), ungrouped():
        roomy = factor(a)
        with memory(int(room * tile_bytes / 0.6)):
            tight = factor(a)
    assert reloads(tight, room) < 0.5 * reloads(roomy, room)
    assert_array_equal(tight.solve(np.ones(512)), roomy.solve(np.ones(512)))


@factors
def test_the_planner_narrows_tiles_to_fit_a_group(factor):
    a = lazy_matrix(16_384, 2048)
    roomy = mg.explain(factor, a)
    with memory("200MB" if factor is mg.Cholesky else "600MB"):
        assert mg.explain(factor, a).tile_size < roomy.tile_size


@pytest.fixture(scope="module")
def _tight():
    config = {"distributed.worker.memory.target": 0.01}  # Each worker spills from 10 MB.
    with host_cluster(config, n_workers=2, memory_limit="1GB") as client:
        yield client


@pytest.fixture
def client(_tight):
    with dask.config.set(scheduler=_tight), _tight.as_current(), memory("16MB"):
        yield _tight


@factors
def test_a_run_under_a_tight_limit_finishes_and_loads_its_input_late(client, factor):
    a, b = lazy_matrix(2560, 320), gaussian(2560)
    with tiles(256 if factor is mg.Cholesky else 80), get_task_stream(client) as stream:
        f = factor(a).persist()
        wait(f)
    assert all(client.run(lambda dask_worker: len(dask_worker.data.slow)).values())
    started = sorted(stream.data, key=lambda x: x["startstops"][-1]["start"])
    inputs = [i for i, x in enumerate(started) if "fill" in x["key"][0]]
    work = [i for i, x in enumerate(started) if getattr(Place.of(x["key"]), "flops", 0)]
    assert inputs[-1] > work[len(work) // 2]
    assert solve_ratio(a.compute(), f.solve(b).compute(), b) < THRESHOLD


def test_steered_programs_under_a_tight_limit(client):
    a, b = lazy_matrix(600, 200, shift=3), gaussian(600)
    with memory("3MB"), tiles(100):
        x = mg.solve(a, b, precision="mixed")
    with memory("400kB"), tiles(50):
        f = mg.Eigh(a[:90, :90])
    assert f._layout.steering.side
    assert solve_ratio(a.compute(), x.compute(), b) < 1
    assert_eigh(a[:90, :90].compute(), *dask.compute(f.eigenvalues, f.eigenvectors))


def test_held_input_is_let_go_for_others_and_when_the_job_is_cancelled(client):
    def blocked(chunk, block_id=None):
        if block_id == (0, 0):
            Event("go").wait()
        return chunk

    def states(dask_scheduler):
        return [task.state for task in dask_scheduler.tasks.values()]

    a = lazy_matrix(2560, 320, shift=1).map_blocks(blocked, meta=np.empty((0, 0)))
    with tiles(80):
        f = mg.LU(a).persist(optimize_graph=False)
    until(lambda: "no-worker" in client.run_on_scheduler(states))
    corner = a[-1:, -1:].persist(optimize_graph=False)
    until(lambda: client.run_on_scheduler(states).count("no-worker") < 64 - 8)
    del f
    Event("go").set()
    assert_allclose(corner, 3)
    del corner
    until(lambda: not client.run_on_scheduler(states))
    until(lambda: not any(client.run(lambda dask_worker: len(dask_worker.data)).values()))
    held = client.run_on_scheduler(
        lambda dask_scheduler: len(dask_scheduler.plugins["mgsolve-pacing"]._held)
    )
    assert held == 0


class Host(dict):
    writes = 0

    def __setitem__(self, key, value):
        self.writes += 1
        super().__setitem__(key, value)


def test_the_device_tier():
    host, busy, scratch = Host(), set(), [0]
    tier = DeviceTier(host, 3500, lambda: scratch[0] + 1000 * len(tier.fast), lambda: busy)
    tier.update({key: np.full(125, key) for key in range(4)})
    assert (list(tier.fast), list(host)) == ([1, 2, 3], [0])
    for key in 3 * list(range(4)):
        assert tier[key][0] == key
    assert host.writes == 4, "a value that was brought back was written out again"
    scratch[0] = 1000
    busy.add(1)
    tier.make_room(1000)
    assert list(tier.fast) == [1]
    tier[1] = np.zeros(125)
    assert 1 not in host
    assert (len(tier), sorted(tier)) == (4, [0, 1, 2, 3])
    tier.clear()
    assert host == tier.fast == {}


def test_two_allocations_do_not_count_on_the_same_room():
    def allocate(_):
        with tier.room_for(1000):
            time.sleep(0.02)
            scratch.append(1000)
            return used()

    def used():
        return sum(scratch) + 1000 * len(tier.fast)

    scratch = []
    tier = DeviceTier({}, 3500, used, set)
    tier.update({key: np.full(125, key) for key in range(3)})
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(allocate, range(3))) == [3000] * 3


def test_a_prefetched_value_is_read_once_and_never_outlives_its_key():
    class Slow(dict):
        def __getitem__(self, key):
            value = super().__getitem__(key)
            reads.append(key)
            go.wait()
            return value

    reads, go = [], threading.Event()
    tier = DeviceTier(Slow(a=np.zeros(9), b=np.zeros(9)), 3500, lambda: 0, set)
    for key in "a", "a", "b", "unknown":
        tier.prefetch(key)
    until(lambda: reads)
    tier["a"] = np.ones(9)
    go.set()
    assert (tier["b"][0], tier["a"][0], reads) == (0, 1, ["a", "b"])


def test_workers_hear_of_the_tiles_that_they_will_read(client):
    def listen(dask_worker):
        dask_worker.heard = []
        dask_worker.stream_handlers[PREFETCH] = lambda keys: dask_worker.heard.extend(keys)
        dask_worker.metrics = {**dask_worker.metrics, PREFETCH: lambda _: True}

    def known(dask_scheduler):
        return all(x.metrics.get(PREFETCH) for x in dask_scheduler.workers.values())

    client.run(listen)
    until(lambda: client.run_on_scheduler(known))
    with tiles(160):
        mg.LU(lazy_matrix(2560, 320, shift=2)).check()
    for heard in client.run(lambda dask_worker: dask_worker.heard).values():
        assert any("getrf" in key[0] for key in heard)


def test_pinned_blocks_are_used_again_once_the_last_view_is_gone():
    pool, made = pinned.Pool(), []
    pool.lock = lambda size: made.append(size) or bytearray(size)
    view = pool.take(3_000_000).data[10:]
    pool.take(3_000_001)
    assert made == [3 << 20] * 2
    del view
    both = pool.take(3_000_000), pool.take(3_000_000)
    assert len(made) == 2
    assert not np.shares_memory(*both)
    del both
    assert pool.cached_bytes == 6 << 20
    pool.clear()
    assert pool.cached_bytes == 0


def test_a_spill_takes_plain_memory_where_pinning_is_refused():
    def refuse(size):
        raise RuntimeError("cudaErrorMemoryAllocation: out of memory")

    pool = pinned.Pool()
    pool.lock = refuse
    assert pool.take(3_000_000).nbytes == 3_000_000
    assert pool.cached_bytes == 0


def test_a_small_pinned_block_does_not_cost_a_large_one(monkeypatch):
    monkeypatch.setattr(pinned, "_ALWAYS_KEPT", 0)
    pool = pinned.Pool()
    pool.lock = bytearray
    held = [pool.take(4 << 20) for _ in range(3)]
    held.clear()
    for cached in 12, 12, 12, 8, 8, 8, 8, 4:
        held.append(pool.take(1 << 20))
        assert pool.cached_bytes == cached << 20


@pytest.mark.parametrize(
    "call", [lambda a: mg.local.cholesky(a)[0], lambda a: mg.cholesky(a).compute()]
)
def test_out_of_memory_gets_one_more_try(monkeypatch, call):
    def run(work, *, wait, run=HOST.run):
        events.append("run")
        if events.count("run") <= failures:
            raise OutOfMemory("a call", "Out of memory allocating 9 bytes.", "a GPU")
        return run(work, wait=wait)

    monkeypatch.setattr(HOST, "run", run)
    monkeypatch.setattr(
        HOST, "free_caches", lambda: events.append("free") or "1 of 2 GiB were free"
    )
    events, failures = [], 1
    assert call(4 * np.eye(1)) == 2
    assert events[:3] == ["run", "free", "run"]
    events, failures = [], 2
    with pytest.raises(mg.DeviceError, match=r"9 bytes.*1 of 2 GiB.*device_memory_limit"):
        call(4 * np.eye(1))
    assert events == ["run", "free", "run"]
