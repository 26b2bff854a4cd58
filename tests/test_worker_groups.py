"""On several workers a step is a task or two for each, and a quick job stays on one GPU."""

from dataclasses import replace

import dask.array as da
import numpy as np
import pytest
from distributed import get_task_stream, wait
from numpy.testing import assert_allclose, assert_array_equal

import mgsolve as mg
from scheduler_plugins.keys import flops
from tests.clusters import lazy_matrix, placed
from tests.matrices import gaussian, host, positive, tiles, ungrouped
from tests.test_groups import H100, everything, own_tasks

factors = pytest.mark.parametrize("factor", [mg.Cholesky, mg.LU, mg.QR])


@pytest.mark.parametrize("workers", [2, 6])
@pytest.mark.parametrize("steps", ["short", "long", "with no memory to spare"])
@pytest.mark.parametrize("kind", ["real", "subnormal", "stack with failures"])
def test_groups_give_the_bits_of_single_tasks(monkeypatch, planned_for, xp, workers, steps, kind):
    planned_for(replace(H100, workers=workers))
    if steps == "long":
        monkeypatch.setattr("mgsolve.plan.grouping._LONG_STEP_SECONDS", 0)
    if steps == "with no memory to spare":
        monkeypatch.setattr("mgsolve.plan.layout.Layout.spare_bytes", 0)
    a, b = positive((23, 23)), gaussian((23, 5))
    if kind == "subnormal":
        a, b = a * 1e-315, b * 1e-315
    if kind == "stack with failures":
        a = np.stack([a, -a, a * np.nan]).astype(complex)
    given = da.from_array(xp.asarray(a), 10), xp.asarray(b.astype(a.dtype))
    with tiles(4):
        found = everything(*given)
        with ungrouped():
            wanted = everything(*given)
    for x, y in zip(found, wanted, strict=True):
        assert_array_equal(x, y)
    assert_array_equal(host(given[0]), a)


@factors
@pytest.mark.parametrize("workers", [2, 4, 8])
def test_the_tasks_grow_with_the_steps_and_not_with_the_tiles(planned_for, factor, workers):
    planned_for(replace(H100, workers=workers))
    count = 40
    a, b = da.empty((2 * count, 2 * count), chunks=2), da.empty(2 * count, chunks=2)
    with tiles(2):
        f = factor(a)
    working = [task for task in own_tasks(f, a) if flops(task)]
    panel = workers if factor is mg.Cholesky else 0  # The workers share a column of square tiles.
    assert len(working) <= count * (workers + panel + 1)
    assert len(own_tasks(f, a)) <= len(working) + count + 4 * workers + 4
    assert sum(flops(x) > 0 for x in own_tasks(f.solve(b), f, b)) <= 2 * count * workers


def test_a_task_makes_no_more_tiles_than_its_worker_has_room_for(planned_for):
    a = da.empty((100_000, 100_000), chunks=5000)

    def counts(memory):
        planned_for(replace(H100, workers=4, memory=memory, resident=int(0.8 * memory)))
        plan = mg.explain(mg.LU, a)
        assert plan.peak_bytes <= 0.8 * memory
        return plan.task_count

    assert counts(60 << 30) > 1.3 * counts(200 << 30)


@factors
def test_a_quick_job_stays_on_one_of_several_gpus(planned_for, factor):
    def plan(n, **fields):
        planned_for(replace(H100, workers=8, **fields))
        return mg.explain(factor, da.empty((n, n), chunks=4096))

    assert (plan(20_000).workers, plan(20_000).task_count) == (1, 1)
    assert "1 of 8, which finishes sooner alone" in repr(plan(20_000))
    assert plan(50_000).workers == 8
    assert plan(20_000, compute_capability=(8, 9)).workers == 8
    assert plan(20_000, memory=6 << 30, resident=5 << 30).workers == 8
    with tiles(2000):
        assert plan(20_000).workers == 8


def test_over_tcp_a_job_stays_on_one_gpu_for_as_long_as_it_fits(monkeypatch, planned_for):
    monkeypatch.setattr("mgsolve.plan.limits._warn_of_tcp", lambda: None)
    planned_for(replace(H100, workers=2, slow_links=True))
    plans = [mg.explain(mg.Cholesky, da.empty((n, n), chunks=8192)) for n in (50_000, 110_000)]
    assert [x.workers for x in plans] == [1, 2]


@pytest.mark.parametrize("kind", ["gen", "pos"])
def test_a_refinement_submits_groups_too(client, kind):
    a, b, count = positive((96, 96)), gaussian(96), 24
    with tiles(96 // count), get_task_stream(client) as stream:
        x = mg.solve(a, b, assume_a=kind, precision="mixed").compute()
    assert_allclose(a @ x, b, atol=1e-13)
    work = [place.flops for _, place in placed(stream) if place.flops > 0]
    assert sum(work) == pytest.approx(96**3 * {"gen": 2, "pos": 1}[kind] / 3, rel=0.05)
    assert len(work) <= (count + 1) * (2 * 4 + 1) * {"gen": 0.5, "pos": 1}[kind]


class TestAJobForOneWorker:
    @pytest.fixture(autouse=True)
    def _planned_for_one(self, planned_for):
        planned_for(H100)

    def test_makes_its_input_where_it_runs(self, client):
        places = set()
        for shift in range(4):
            with tiles(10), get_task_stream(client) as stream:
                x = mg.solve(lazy_matrix(60, 20, shift), np.ones(60)).compute()
            assert_allclose(lazy_matrix(60, 60, shift).compute(scheduler="sync") @ x, 1)
            (worker,) = {task["worker"] for task in stream.data}
            places.add(worker)
        assert len(places) == 4

    def test_runs_where_its_input_lies(self, client):
        for worker in client.nthreads():
            wait(a := client.persist(lazy_matrix(600, 300, hash(worker) % 999), workers=worker))
            with tiles(300):
                wait(f := mg.Cholesky(a).persist())
            assert list(client.who_has(client.futures_of(f)).values()) == [(worker,)]
