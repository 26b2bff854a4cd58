"""Factors and results as Dask collections: what is computed, when, and how often."""

import pickle
from collections import Counter

import dask
import dask.array as da
import numpy as np
import pytest
from dask.core import flatten
from dask.task_spec import Alias
from numpy.testing import assert_allclose

import mgsolve as mg
from mgsolve.backends import select
from tests.matrices import gaussian, positive, tiles

A, B = positive((6, 6)), gaussian((6, 2))
factors = pytest.mark.parametrize("factor", [mg.LU, mg.Cholesky])


@pytest.fixture
def calls(monkeypatch, device):
    """Counts the back end's factorizations."""
    counts, backend = Counter(), type(select(device))

    def count(name, routine):
        def counted(*args, **kwargs):
            counts[name] += 1
            return routine(*args, **kwargs)

        monkeypatch.setattr(backend, name, counted)

    for name in "potrf", "getrf", "gesv":
        count(name, getattr(backend, name))

    def fused(self, name, *args, fused=backend.fused, **kwargs):
        results = fused(self, name, *args, **kwargs)
        counts.update([name] if results and name in ("cholesky", "lu", "solve") else [])
        return results

    monkeypatch.setattr(backend, "fused", fused)
    return counts


def all_results(f):
    own = [f.lu, f.piv, *f.slogdet()] if isinstance(f, mg.LU) else [f.L, f.logdet()]
    return [*own, f.info, f.solve(B), f.inv(), f.rcond()]


def optimized_tasks(x):
    graph = dict(x.__dask_optimize__(x.dask, list(flatten(x.__dask_keys__()))))
    return [task for task in graph.values() if not isinstance(task, Alias)]


@pytest.mark.parametrize("tile", ["auto", 2])
def test_building_computes_nothing(tile):
    def forbidden(*args, **kwargs):
        raise AssertionError("computed")

    a = da.ones((6, 6)).map_blocks(forbidden, meta=np.empty((0, 0)))
    with tiles(tile), dask.config.set(scheduler=forbidden):
        results = all_results(mg.LU(a)) + all_results(mg.Cholesky(a))
        results += [f(a) for f in (mg.cholesky, mg.inv, mg.det, mg.pinv, mg.matrix_rank)]
        results += [*mg.qr(a), *mg.eigh(a, b=a), *mg.svd(a[:, :2]), *mg.lstsq(a, a)]
        results += mg.lstsq(a[:, :2], a, nan_policy="omit")
        results += [f(a, a) for f in (mg.solve, mg.solve_triangular)]
        assert mg.explain(mg.LU, a).task_count
    assert all(isinstance(x, da.Array) for x in results)


@factors
@pytest.mark.parametrize("keep", [dask.persist, dask.compute])
def test_a_kept_factor_is_not_factored_again(strategy, calls, factor, keep):
    wanted = dask.compute(*all_results(factor(A)))
    once = calls.copy()
    assert once.total() == (3 if strategy == "blocked" else 1)
    calls.clear()
    f = keep({"nested": factor(A)})[0]["nested"]
    assert type(f) is factor
    f.check()
    for found, expected in zip(all_results(f), wanted, strict=True):
        assert_allclose(found.compute(), expected)
    assert calls == once


@factors
def test_a_computed_factor_pickles(strategy, factor):
    f = pickle.loads(pickle.dumps(dask.compute(factor(A))[0]))
    assert_allclose(f.solve(B), np.linalg.solve(A, B))


@pytest.mark.parametrize("solve", [mg.solve, lambda a, b: mg.Cholesky(a).solve(b)])
@pytest.mark.parametrize(("shape", "chunks"), [((8, 6, 2), (2, 6, 2)), ((6, 8), (6, 2))])
def test_one_factor_serves_a_stack_of_sides(strategy, calls, solve, shape, chunks):
    b = gaussian(shape)
    x = solve(da.from_array(A) + 0, da.from_array(b, chunks)) + 0
    assert_allclose(x, np.linalg.solve(A, b))
    assert calls.total() == (3 if strategy == "blocked" else 1)


@pytest.mark.parametrize("tile", ["auto", 2, 3, 4])
@pytest.mark.parametrize("upper", [False, True])
def test_cholesky_never_computes_the_chunks_that_it_does_not_read(tile, upper):
    def guard(chunk, block_id=None):
        i, j = block_id
        assert i <= j if upper else i >= j
        return chunk

    a = da.from_array(A, 2).map_blocks(guard, meta=np.empty((0, 0)))
    with tiles(tile):
        f = mg.Cholesky(a, upper)
    lower, rcond = dask.compute(f.L, f.rcond())
    assert_allclose(lower, np.linalg.cholesky(A))
    assert rcond == pytest.approx(mg.LU(A).rcond().compute())


@pytest.mark.parametrize(
    "call",
    [mg.cholesky, mg.inv, mg.det, lambda a: mg.solve(a, a + 1), lambda a: mg.LU(a).solve(a + 1)],
)
def test_a_batched_call_fuses_into_one_task_a_chunk(call):
    a = da.full((40, 1, 1), 2.0, chunks=(10, 1, 1))
    x = call(a * 2) + 1
    assert len(optimized_tasks(x)) <= (4 if call in (mg.cholesky, mg.inv, mg.det) else 8)
    assert np.isfinite(x.compute()).all()


@factors
@pytest.mark.parametrize("tile", ["auto", 2])
def test_names_are_deterministic_and_tell_calls_apart(factor, tile):
    def names(a=A, errors="raise", device="cpu"):
        with tiles(tile), dask.config.set({"mgsolve.device": device}):
            x = factor(a, errors=errors).solve(B)
        return x.name, frozenset(x.dask)

    assert names() == names()
    variants = names(), names(a=2 * A), names(errors="nan"), names(device="auto")
    assert len({name for name, _ in variants}) == 4


def test_similar_results_do_not_share_keys(strategy):
    a, b = gaussian((5, 5), "complex128"), gaussian(5)
    f = mg.LU(a)
    results = [f.solve(b, trans) for trans in "NTC"]
    results += [mg.solve_triangular(a, b, unit_diagonal=unit) for unit in (False, True)]
    used = a, a.T, a.conj().T, np.triu(a), np.triu(a, 1) + np.eye(5)
    for x, matrix in zip(dask.compute(*results), used, strict=True):
        assert_allclose(matrix @ x, b)


@pytest.mark.parametrize("scheduler", ["threads", "synchronous"])
def test_local_schedulers(strategy, scheduler):
    with dask.config.set(scheduler=scheduler):
        assert_allclose(mg.LU(A).persist().solve(B), np.linalg.solve(A, B))


def test_factors_are_immutable():
    f = mg.LU(A)
    with pytest.raises(AttributeError, match="immutable"):
        f.errors = "nan"
    with pytest.raises(AttributeError, match="immutable"):
        del f._store


def test_later_changes_to_a_numpy_input_do_not_reach_the_graph():
    a = A.copy()
    x = mg.inv(a)
    a[:] = 0
    assert_allclose(x, np.linalg.inv(A))


def test_a_list_of_dask_arrays_is_a_stack():
    assert_allclose(mg.det([da.eye(2), 3 * da.eye(2)]), [1, 9])
