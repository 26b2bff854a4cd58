"""On a lone worker, calls are grouped into a few tasks that give the same bits."""

import threading
import time
import weakref
from dataclasses import replace

import dask
import dask.array as da
import numpy as np
import pytest
from dask.sizeof import sizeof
from distributed import wait
from numpy.testing import assert_allclose, assert_array_equal

import mgsolve as mg
from mgsolve.backends import HOST, select
from mgsolve.capacity import Capacity
from mgsolve.errors import OutOfMemory
from mgsolve.plan import grouping
from scheduler_plugins.keys import flops
from tests.clusters import doom, host_cluster, lazy_matrix, until
from tests.matrices import gaussian, host, positive, tiles, ungrouped

N = 24
A, B = positive((N, N)), gaussian(N)
H100 = Capacity(1, 2, True, 80 << 30, 64 << 30, compute_capability=(9, 0))
factors = pytest.mark.parametrize("factor", [mg.Cholesky, mg.LU, mg.QR])


@pytest.fixture
def limits(monkeypatch):
    """Changes the limits on a group. Calls cost nothing, so that tiny ones get their threads."""
    usual = grouping._alone

    def change(**fields):
        def changed(*arguments):
            return replace(usual(*arguments), call_flops=0, **fields)

        monkeypatch.setattr(grouping, "_alone", changed)

    return change


def own_tasks(result, *given):
    theirs = {key for x in given for key in x.__dask_graph__()}
    return [task for key, task in dict(result.__dask_graph__()).items() if key not in theirs]


def everything(a, b):
    options = {"errors": "nan"}
    cholesky, lu, qr = (factor(a, **options) for factor in (mg.Cholesky, mg.LU, mg.QR))
    found = [cholesky.L, cholesky.logdet(), lu.lu, lu.piv, qr.R, qr.Q(), lu.solve(b, "C")]
    found += [x for f in (cholesky, lu) for x in (f.info, f.solve(b), f.inv(), f.rcond())]
    found += [mg.solve(a, b[:, :5], assume_a=kind, **options) for kind in ("gen", "pos")]
    found += [qr.solve(b), mg.solve_triangular(a, b, **options)]
    return [host(x) for x in dask.compute(*found)]


@pytest.mark.parametrize(
    "fields",
    [{}, {"threads": 3}, {"flops": 4000}, {"entries": 1000, "threads": 2}, {"flops": 1}],
    ids=["one group", "threads", "short groups", "small groups", "no groups"],
)
@pytest.mark.parametrize("kind", ["real", "complex", "subnormal", "stack with failures"])
def test_groups_give_the_bits_of_single_tasks(xp, limits, fields, kind):
    a, b = positive((N, N), "complex64" if kind == "complex" else "float64"), gaussian((N, 7))
    if kind == "subnormal":
        a, b = a * 1e-315, b * 1e-315
    if kind == "stack with failures":
        a = np.stack([a, -a, a * np.nan])
    given = da.from_array(xp.asarray(a), 10), xp.asarray(b.astype(a.dtype))
    with tiles(5):
        with ungrouped():
            wanted = everything(*given)
        limits(**fields)
        found = everything(*given)
    for x, y in zip(found, wanted, strict=True):
        assert_array_equal(x, y)
    assert_array_equal(host(given[0]), a)


@pytest.mark.parametrize("tile", [3, 8, 24])
def test_a_call_is_one_task_whatever_the_tile_size(tile):
    a, b = da.from_array(A, 7), da.from_array(B, 5)
    with tiles(tile):
        once = [mg.solve(a, b), mg.solve(a, b, assume_a="pos"), mg.Cholesky(a), mg.LU(a), mg.QR(a)]
    assert [len(own_tasks(x, a, b)) for x in once] == [1] * 5
    for f in once[2:4]:
        assert [len(own_tasks(x, f, b)) for x in (f.solve(b), f.rcond())] == [1, 1]


@pytest.mark.parametrize("solve", [mg.solve, lambda a, b: mg.Cholesky(a).solve(b)])
def test_a_vector_costs_whole_matrices_no_further_layers(solve):
    a, b = da.from_array(np.stack([A, 2 * A]), (1, N, N)), da.from_array(B)
    x = solve(a, b)
    assert len(own_tasks(x, a, b)) == len(own_tasks(solve(a, column := b[:, None]), a, column))
    assert_allclose(x, np.linalg.solve([A, 2 * A], B))


def test_independent_columns_of_a_result_can_be_dropped(monkeypatch):
    with tiles(6):
        x = mg.Cholesky(A).persist().solve(A)
    widths, trsm = [], HOST.trsm
    monkeypatch.setattr(
        HOST, "trsm", lambda a, b, **x: widths.append(b.shape[1]) or trsm(a, b, **x)
    )
    assert_allclose(x[:, :6], np.eye(N)[:, :6], atol=1e-14)
    assert widths == [6] * 8


@factors
def test_several_groups_keep_only_the_finished_tiles(limits, factor):
    a = da.from_array(positive((600, 600)), 200)

    def kept():
        with tiles(50):
            f = factor(a).persist()
        return len(f.__dask_keys__()), sum(map(sizeof, dict(f.__dask_graph__()).values()))

    limits(flops=np.inf)
    count, size = kept()
    limits(flops=600**3 / 6)
    assert count == 1 < kept()[0]
    assert kept()[1] < 1.05 * size
    assert size > 600**2 * 8 / 2


@pytest.mark.parametrize(("factor", "cubes"), [(mg.Cholesky, 1 / 3), (mg.LU, 2 / 3)])
@pytest.mark.parametrize(("capability", "rate"), [((9, 0), 50e12), ((8, 9), 1e12)])
@pytest.mark.parametrize("n", [20_000, 60_000])
def test_a_task_takes_at_most_two_seconds_of_its_card(
    planned_for, factor, cubes, capability, rate, n
):
    planned_for(replace(H100, memory=180 << 30, resident=144 << 30, compute_capability=capability))
    a = da.empty((n, n), chunks=5000)
    work = list(map(flops, own_tasks(factor(a), a)))
    assert sum(work) == pytest.approx(cubes * n**3, rel=1e-6)
    if n == 20_000 or rate > 1e12:
        assert max(work) < 2 * rate
        assert len(work) < 2 * sum(work) / rate + 1
    else:  # A column takes longer than that, so each call is a task.
        assert len(work) > 50


def test_input_that_could_not_be_held_at_once_is_not_read_by_one_task(planned_for):
    planned_for(replace(H100, threads=4))
    by_columns, by_rows = (da.empty((40_000, 40_000), chunks=x) for x in [(-1, 3072), (3072, -1)])
    assert 1 < len(own_tasks(mg.LU(by_columns), by_columns)) < 5
    assert len(own_tasks(mg.LU(by_rows), by_rows)) > 100


def test_work_out_of_core_keeps_a_task_for_each_call(planned_for):
    planned_for(replace(H100, resident=1 << 30))
    a = da.empty((20_000, 20_000), chunks=5000)
    assert len(own_tasks(mg.LU(a), a)) > 50


def test_a_replaced_column_is_freed_at_once(monkeypatch, limits):
    alive, counts, permute = [], [], HOST.permute

    def watched(*arguments, **options):
        alive.append(weakref.ref(out := permute(*arguments, **options)))
        counts.append(sum(x() is not None for x in alive))
        return out

    monkeypatch.setattr(HOST, "permute", watched)
    limits(threads=2)
    with tiles(3):
        mg.LU(A).check()
    assert len(counts) == 8 * 7 // 2
    assert max(counts) <= 7 + 2


def test_threads_share_the_calls_and_stop_at_an_error(monkeypatch, limits):
    callers, meeting = [], threading.Barrier(2, timeout=30)

    def failing(*arguments, **options):
        callers.append(threading.get_ident())
        meeting.wait()
        raise ZeroDivisionError("planted")

    monkeypatch.setattr(HOST, "permute", failing)
    limits(threads=2)
    with tiles(3), pytest.raises(ZeroDivisionError, match="planted"):
        mg.LU(A).check()
    assert len(set(callers)) == len(callers) == 2


@pytest.mark.parametrize("threads", [1, 2])
def test_a_group_gets_a_second_chance_at_memory(monkeypatch, device, limits, threads):
    backend, faults = type(select(device)), [OutOfMemory("cudaMalloc", "no room", "a GPU")]

    def herk(*arguments, herk=backend.herk):
        if faults:
            raise faults.pop()
        herk(*arguments)

    monkeypatch.setattr(backend, "herk", herk)
    limits(threads=threads)
    with tiles(5):
        assert_allclose(mg.solve(A, B, assume_a="pos"), np.linalg.solve(A, B))
    assert not faults


@pytest.mark.gpu
def test_helpers_wait_for_the_callers_stream(cupy, limits):
    def late(chunk):
        ballast = cupy.ones((4096, 4096))
        return chunk + 0 * (ballast @ ballast)[0, 0]

    a = da.from_array(cupy.asarray(A), 12).map_blocks(late, meta=cupy.empty((0, 0)))
    limits(threads=2)
    with tiles(4), cupy.cuda.Stream(non_blocking=True):
        assert_allclose(host(mg.solve(a, B)), np.linalg.solve(A, B))


@pytest.fixture
def lone():
    with (
        host_cluster(n_workers=1, memory_limit="1GB") as client,
        dask.config.set(scheduler="distributed"),
    ):
        yield client


def test_the_ledger_and_the_spans_know_a_solve_that_is_one_task(lone):
    a = dask.persist(lazy_matrix(60, 30))[0]
    with tiles(10):
        wait(x := mg.solve(a, np.ones(60)).persist())
        wait(y := (2 * mg.solve(a, np.ones(60), assume_a="pos")).persist())
    assert_allclose(2 * x, y)
    found = [(x.name.partition("-")[0], x.tasks, x.done, x.flops) for x in mg.ledger()]
    assert found == [
        ("lu", 1, 1, pytest.approx(2 / 3 * 60**3, rel=0.1)),
        ("cholesky", 1, 1, pytest.approx(60**3 / 3, rel=0.1)),
    ]
    tags = lone.run_on_scheduler(
        lambda dask_scheduler: list(dask_scheduler.extensions["spans"].spans_search_by_tag)
    )
    assert {"mgsolve.lu", "mgsolve.cholesky"} <= set(tags)


def test_a_lone_worker_that_is_killed_between_groups_loses_nothing(lone, limits):
    limits(flops=60**3 / 10)
    (first,) = lone.nthreads()
    with tiles(5):
        f = mg.LU(lazy_matrix(60, 60))
    wanted = f.solve(np.ones(60)).compute(scheduler="synchronous")
    assert len(f.__dask_keys__()) > 6
    doom(lone, first, 5)
    f = f.persist()
    assert_array_equal(f.solve(np.ones(60)).compute(), wanted)
    assert mg.ledger()[-1].failures[0].worker == first


def test_a_job_can_be_cancelled_between_groups(lone, limits):
    def slow_down():
        getrf = HOST.getrf
        HOST.getrf = lambda *arguments: time.sleep(0.2) or getrf(*arguments)

    lone.run(slow_down)
    limits(flops=60**3 / 10)
    with tiles(5):
        f = mg.LU(lazy_matrix(60, 60)).persist()
    until(lambda: any(x.flops for x in mg.ledger()))
    del f
    until(lambda: not lone.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)))
    (entry,) = mg.ledger()
    assert 0 < entry.done < entry.tasks
