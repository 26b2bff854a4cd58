"""What the planner chooses, and what it refuses."""

import tracemalloc
from dataclasses import replace

import dask
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose

import mgsolve as mg
from mgsolve.capacity import Capacity
from mgsolve.flow.tasks import TaskWriter
from mgsolve.plan.planner import watch
from tests.matrices import gaussian, positive, solve_ratio, tiles, ungrouped


def memory(size):
    return dask.config.set({"mgsolve.worker-memory": size})


def test_whole_matrices_are_batched():
    found = mg.explain(mg.LU, da.ones((1000, 4, 4), chunks=(100, 4, 4)))
    assert (found.strategy, found.tile_size, found.task_count) == ("batched", None, 10)
    assert found.peak_bytes == 1000 * 16 * 8


def test_split_matrices_are_blocked_and_retiled():
    found = mg.explain(mg.Cholesky, da.ones((8192, 8192), chunks=100))
    assert (found.strategy, found.tile_size, found.device) == ("blocked", 1024, "cpu")
    assert 0.5 < found.peak_bytes / (8192**2 * 8) < 1.2
    assert "blocked" in repr(found)


@pytest.mark.parametrize("factor", [mg.LU, mg.Cholesky])
def test_a_huge_matrix_keeps_few_tiles_that_fit(factor):
    a = da.ones((500_000, 500_000), chunks=10_000)
    with memory("80GB"), dask.config.set({"mgsolve.device": "gpu"}):
        found = mg.explain(factor, a)
    height = 500_000 if factor is mg.LU else found.tile_size
    assert 3 * height * found.tile_size * 8 < 80e9 / 2
    assert found.task_count < 50_000


def test_explain_takes_functions_and_their_options():
    with tiles(2):
        found = mg.explain(mg.solve, da.eye(6), da.ones(6), assume_a="pos")
        assert (found.tile_size, found.task_count) == (2, 1)
        assert mg.explain(mg.cholesky, da.eye(6)).task_count == 1 + 3 * 3


@pytest.mark.parametrize("across", [1, 2, 5, 12])
@pytest.mark.parametrize("factor", [mg.LU, mg.Cholesky])
@pytest.mark.parametrize("count", [1, 4])
@pytest.mark.parametrize("resident", [None, 1], ids=["in memory", "out of core"])
def test_the_count_behind_refusals_is_the_graphs(workers, factor, across, count, resident):
    workers(workers=count, resident=resident)
    a = da.ones((2 * across, 2 * across), chunks=2)
    b = da.ones((2 * across, 1), chunks=2)
    with tiles(2), watch() as layouts:
        f = factor(a)
    x = f.solve(b)
    found = len(f.__dask_graph__()) - len(a.dask), len(x.dask.layers[x.name])
    if count == 1 and not resident:  # The count is of the calls, which a lone worker has in groups.
        assert found == (1, 1)
    elif resident:
        assert found == (layouts[0].factor_tasks, layouts[0].solve_tasks)
    else:
        assert found[0] <= layouts[0].factor_tasks
        assert found[1] <= layouts[0].solve_tasks
        with tiles(2), ungrouped():  # A panel then joins the update before it, and that is all.
            x = (f := factor(a)).solve(b)
        assert len(f.__dask_graph__()) - len(a.dask) == layouts[0].factor_tasks - (across - 1)
        assert len(x.dask.layers[x.name]) == layouts[0].solve_tasks


@pytest.mark.parametrize(
    ("settings", "chunks", "message"),
    [
        ({"worker-memory": "1GB"}, -1, "One task would need.*Rechunk"),
        (
            {"worker-memory": "1GB", "tile-size": 20_000},
            5000,
            "One task would need.*tile-size lower",
        ),
        ({"tile-size": 10}, 5000, "past the limit of 200,000.*tile-size higher"),
        ({"max-tasks": 10}, 5000, "past the limit of 10.*mgsolve.max-tasks"),
    ],
)
@pytest.mark.parametrize("factor", [mg.LU, mg.Cholesky])
def test_refusal_comes_before_any_graph(monkeypatch, factor, settings, chunks, message):
    monkeypatch.delattr(TaskWriter, "__init__")
    a = da.ones((20_000, 20_000), chunks=chunks)
    options = {f"mgsolve.{name}": value for name, value in settings.items()}
    with dask.config.set(options), pytest.raises(ValueError, match=message):
        factor(a)


def test_methods_are_refused_too():
    with tiles(1):
        f = mg.Cholesky(da.eye(12))
    for call in f.inv, f.rcond, lambda: f.solve(np.ones((12, 12))):
        with dask.config.set({"mgsolve.max-tasks": 1000}), pytest.raises(ValueError, match="limit"):
            call()


@pytest.mark.parametrize("chunks", [-1, 100_000])
def test_a_huge_square_of_singular_vectors_is_refused_with_the_remedy(chunks):
    with memory("8GB"), pytest.raises(ValueError, match="full_matrices=False"):
        mg.svd(da.ones((10**7, 10), chunks=chunks))


def test_small_workers_get_small_tasks_and_the_same_answer():
    a, b = positive((6, 100, 100)), gaussian((40, 1, 100, 5))
    with memory("400kB"):
        x = mg.solve(da.from_array(a, (6, 50, 50)), b)
        y = mg.solve(a[0], da.from_array(b, (40, 1, 1, 5)))
    assert max(x.chunks[1]) == 1
    assert len(x.chunks[0]) > 1
    assert len(y.chunks[0]) > 1
    assert solve_ratio(a, x.compute(), b) < 30
    assert solve_ratio(a[0], y.compute(), b) < 30


def ones(*shape, chunks=-1):
    return da.ones(shape, chunks=chunks)


@pytest.mark.parametrize(
    ("tile", "call"),
    [
        ("auto", lambda: mg.lstsq(ones(2000, 2000), ones(2000, 10**7), nan_policy="omit")),
        ("auto", lambda: mg.lstsq(ones(2000, 2000), ones(2000, 400_000), nan_policy="omit")),
        ("auto", lambda: mg.svd(ones(10**9, 1, chunks=10**8))),
        ("auto", lambda: mg.cholesky(ones(10**5, 10**5, chunks=10))),
        ("auto", lambda: mg.solve(ones(2000, 2000), ones(2000, 10**7, chunks=(1, -1)))),
        (2, lambda: mg.qr(ones(10**8, 2))),
        (2, lambda: mg.lstsq(ones(10**8, 2), ones(10**8))),
        (2, lambda: mg.polar(ones(10**8, 2))),
        (2, lambda: mg.LU(ones(2, 10**8))),
        (2, lambda: mg.solve(ones(2, 2), ones(2, 10**9))),
        (2, lambda: mg.eigh(ones(10**8, 4, 4))),
    ],
)
def test_too_many_tiles_are_refused_before_they_are_listed(tile, call):
    tracemalloc.start()
    try:
        with memory("80GB"), tiles(tile), pytest.raises(ValueError, match="past the limit"):
            call()
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


def test_the_limit_counts_the_cuts_of_right_hand_sides():
    with tiles(2):
        f = mg.LU(np.eye(4))
    with dask.config.set({"mgsolve.max-tasks": 100}):
        f.solve(ones(4, 28, chunks=(4, 2)))
        with pytest.raises(ValueError, match="limit of 100"):
            f.solve(ones(4, 28, chunks=(1, 28)))


def test_the_limit_counts_the_cuts_of_a_mixed_solve():
    with tiles(2), watch() as layouts:
        mg.solve(ones(10, 10), ones(10), precision="mixed")
    with tiles(2), dask.config.set({"mgsolve.max-tasks": layouts[0].factor_tasks}):
        mg.solve(ones(10, 10, chunks=2), ones(10), precision="mixed")
        with pytest.raises(ValueError, match="limit"):
            mg.solve(ones(10, 10), ones(10), precision="mixed")


@pytest.fixture
def workers(planned_for):
    """Changes what the planner hears of a lone host worker."""

    def change(**fields):
        planned_for(replace(Capacity(1, 1, False, None), **fields))

    return change


@pytest.mark.parametrize("factor", [mg.Cholesky, mg.LU, mg.QR])
def test_without_a_cluster_a_long_build_of_what_cannot_run_is_refused(workers, factor):
    workers(memory=16 * 10**9 if factor is mg.Cholesky else 128 * 10**9)
    with pytest.raises(ValueError, match=r"no cluster.*mgsolve.worker-memory"):
        factor(ones(10**6, 10**6, chunks=10_000))
    workers(memory=8 * 10**9)
    assert mg.explain(factor, ones(50_000, 50_000, chunks=10_000)).peak_bytes > 8 * 10**9


@pytest.mark.parametrize("batch", [(), (2,)])
@pytest.mark.parametrize(("chunks", "tile"), [(-1, "auto"), (4, "auto"), (-1, 5), (-1, 64)])
def test_beyond_the_largest_order_a_spectrum_is_divided(device, workers, batch, chunks, tile):
    workers(largest_order=4, memory=10**9 if batch else None)
    a = positive((*batch, 7, 7))
    with tiles(tile), watch() as layouts:
        w, s = mg.eigvalsh(da.from_array(a, chunks)), mg.svdvals(da.from_array(a, chunks))
        mg.eigvalsh(a[..., :4, :4])
        mg.LU(a)
    assert [x.division and x.division[1] for x in layouts] == [4, 4, None, None]
    assert_allclose(w, np.linalg.eigvalsh(a))
    assert_allclose(s, np.linalg.svdvals(a))


def test_a_batch_of_unknown_size_beyond_the_largest_order_is_refused(workers):
    workers(largest_order=4)
    a = ones(3, 7, 7)
    with pytest.raises(ValueError, match=r"cuSOLVER, which stops at n = 4.*compute_chunk_sizes"):
        mg.eigh(a[a[:, 0, 0] > 0])
    assert mg.eigvalsh(a[:0]).compute().shape == (0, 7)


def test_the_limit_counts_the_cuts_of_one_pass_least_squares():
    with tiles(2), dask.config.set({"mgsolve.max-tasks": 200}):
        mg.lstsq(ones(40, 2, chunks=2), ones(40, 30, chunks=(2, 30)))
        with pytest.raises(ValueError, match="limit of 200"):
            mg.lstsq(ones(40, 2, chunks=2), ones(40, 30, chunks=(40, 1)))
