"""Workers that die, join or break cost time, and not the answer."""

import os
import signal

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Event, get_task_stream, wait
from numpy.testing import assert_array_equal

import mgsolve as mg
from mgsolve.backends.cuda.runtime import driver
from scheduler_plugins.keys import Place
from tests.clusters import doom, host_cluster, in_grid_order, lazy_matrix, placed, until
from tests.matrices import gaussian, tiles

N = 96
B = gaussian((N, 2))
MATRICES = {mg.Cholesky: lazy_matrix(N, 20), mg.LU: gaussian((N, N)), mg.QR: gaussian((N, N))}


@pytest.fixture(scope="module")
def _three_workers():
    with host_cluster(n_workers=3, silence_logs=50) as client:
        yield client


@pytest.fixture
def client(_three_workers):
    _three_workers.wait_for_workers(3)
    with dask.config.set(scheduler=_three_workers), _three_workers.as_current(), tiles(12):
        yield _three_workers
    until(lambda: not any(_three_workers.has_what().values()))


def test_a_killed_worker_changes_nothing(client, kill_seed):
    rng, factor = np.random.default_rng(kill_seed), list(MATRICES)[kill_seed % 3]
    moment = ("factoring", "solving", "holding")[(kill_seed + kill_seed // 3) % 3]
    wanted = factor(MATRICES[factor]).solve(B).compute()
    until(lambda: not any(client.has_what().values()))
    victim = in_grid_order(client)[rng.integers(3)]
    if moment == "factoring":
        doom(client, victim, rng.integers(2, 12))
    f = factor(MATRICES[factor]).persist()
    wait(f)
    if moment == "solving":
        doom(client, victim, rng.integers(1, 3))
    if moment == "holding":
        os.kill(client.run(os.getpid)[victim], signal.SIGKILL)
    assert_array_equal(f.solve(B).compute(), wanted)
    assert victim not in client.nthreads()
    assert victim in [failure.worker for failure in mg.ledger()[-1].failures]
    client.cancel(client.futures_of(f))


def test_a_worker_that_joins_gets_work_and_solves_stay_with_the_factor(client):
    def held_up(chunk):
        Event("joined").wait()
        return chunk

    old, early = set(client.nthreads()), mg.LU(2 * MATRICES[mg.LU]).persist()
    wait(early)
    with get_task_stream(client) as stream:
        f = mg.LU(da.from_array(MATRICES[mg.LU], -1).map_blocks(held_up, meta=B[:0, :0])).persist()
        client.cluster.scale(4)
        client.wait_for_workers(4)
        Event("joined").set()
        wait(f)
    workers = in_grid_order(client)
    assert all(x["worker"] == workers[place.column % 4] for x, place in placed(stream))
    assert {x["worker"] for x, _ in placed(stream)} > old

    homes = {
        Place.of(key).tile: x for key, (x,) in client.who_has(client.futures_of(early)).items()
    }
    with get_task_stream(client) as stream:
        x = early.solve(B).compute()
    assert all(task["worker"] == homes[place.tile] for task, place in placed(stream))
    client.cluster.scale(3)
    until(lambda: len(client.nthreads()) == 3)
    assert_array_equal(f.solve(B).compute(), 2 * x)
    client.cancel(client.futures_of([f, early]))


@pytest.mark.parametrize("culprit", ["ours", "theirs", "nobody"])
def test_a_worker_with_a_broken_context_is_replaced(client, culprit):
    """The fault is simulated here. ``tests/gpu`` has a real one."""

    def break_context():
        def fail(*_, **__):
            raise mg.DeviceError("a call", "an illegal address")

        def fault():
            return "an illegal address" if culprit == "nobody" or failed else ""

        failed = []
        driver.fault = fault
        mg.backends.HOST.run = lambda *_, **__: failed.append(1) or fail()
        if culprit == "theirs":
            failed.append(1)
            raise RuntimeError("my own kernel")

    victim, a = in_grid_order(client)[0], MATRICES[mg.LU]
    wanted = mg.solve(a, B).compute()
    until(lambda: not any(client.has_what().values()))
    if culprit == "theirs":
        with pytest.raises(RuntimeError, match="my own kernel"):
            client.submit(break_context, workers=[victim]).result()
    else:
        client.run(break_context, workers=[victim])
    if culprit == "nobody":
        until(lambda: victim not in client.nthreads())
    assert_array_equal(mg.solve(a, B).compute(), wanted)
    until(lambda: victim not in client.nthreads())


def test_the_only_worker_is_killed_and_is_slow_to_restart():
    a = MATRICES[mg.LU]
    with tiles(12), dask.config.set({"distributed.deploy.lost-worker-timeout": "10ms"}):
        wanted = mg.solve(a, B).compute()
        with mg.cluster(n_workers=1, silence_logs=50) as client:
            doom(client, *client.nthreads(), 25)
            assert_array_equal(client.compute(mg.solve(a, B)).result(timeout=60), wanted)
