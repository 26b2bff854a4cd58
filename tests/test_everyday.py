"""The algorithms that serve one large matrix: inverses, rcond and the SVD by the polar factor."""

from dataclasses import replace

import dask
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import mgsolve as mg
from mgsolve.backends import HOST, select
from tests.matrices import (
    THRESHOLD,
    assert_svd,
    gaussian,
    host,
    inverse_ratio,
    lapack_types,
    positive,
    spectral_types,
    tiles,
    ungrouped,
)
from tests.test_groups import H100


def inverse(a, definite):
    return (mg.Cholesky(a) if definite else mg.LU(a)).inv()


@pytest.mark.parametrize("definite", [False, True])
def test_the_inverse_of_one_tile_in_blocks(monkeypatch, one_call, dtype, definite):
    monkeypatch.setattr("mgsolve.factors.solvable.inverse_edges", lambda _: (0, 8, 16, 21))
    a = lapack_types(21, dtype, definite)
    assert inverse_ratio(a, host(inverse(a, definite))) < THRESHOLD


@pytest.mark.parametrize(("definite", "cubes"), [(False, 4 / 3), (True, 2 / 3)])
def test_a_large_inverse_takes_about_lapacks_flops(monkeypatch, definite, cubes):
    counts, n = [], 2048

    def count(name, flops):
        monkeypatch.setattr(HOST, name, lambda *x, **_: counts.append(flops(*x)))

    f = (mg.Cholesky if definite else mg.LU)(np.eye(n)).persist()
    count("trsm", lambda a, b: len(a) * b.size)
    count("gemm", lambda c, a, b, out: 2 * a.size * c.shape[1])
    count("herk", lambda c, a: c.size * a.shape[1])
    f.inv().compute()
    assert cubes <= sum(counts) / n**3 < cubes + 0.15


@pytest.mark.parametrize("factor", [mg.Cholesky, mg.LU])
def test_rcond_stops_once_it_repeats_itself(monkeypatch, factor):
    calls, trsm = [], HOST.trsm
    monkeypatch.setattr(HOST, "trsm", lambda *x, **y: calls.append(1) or trsm(*x, **y))

    def estimate():
        with tiles(10):
            f = factor(positive((30, 30))).persist()
        calls.clear()
        return f.rcond().compute(), len(calls)

    early, few = estimate()
    with ungrouped():
        late, many = estimate()
    assert early == late
    assert few <= many * 6 / 9


@pytest.mark.parametrize("shape", [(40, 40), (55, 40)])
def test_the_svd_by_the_polar_factor_at_any_rank(monkeypatch, one_call, device, dtype, shape):
    backend = type(select(device))
    monkeypatch.setattr(backend, "qdwh_order", 1)
    monkeypatch.setattr(backend, "fused", lambda *_, **__: None)
    monkeypatch.delattr(backend, "gesvd")
    stack = spectral_types(*shape, dtype)
    for a in stack, *stack:
        u, s, vh = map(host, dask.compute(*mg.svd(a, full_matrices=False)))
        assert_svd(a, u, s, vh)
        assert (abs(host(mg.svdvals(a)) - s) <= 40 * np.finfo(dtype).eps * s[..., :1]).all()
    stack[1, 2, 3] = np.nan
    assert_array_equal(np.flatnonzero(host(mg.SVD(stack).info)), [1])


@pytest.mark.gpu
def test_a_large_matrix_of_low_rank(cupy, dtype):
    a = gaussian((2100, 70), dtype) @ gaussian((70, 2100), dtype, seed=1)
    assert_svd(a, *dask.compute(*mg.svd(a)))
    assert mg.matrix_rank(a).compute() == 70


@pytest.mark.parametrize(("n", "kept"), [(9000, 4096), (14_000, 4096), (19_000, 8192)])
def test_a_lone_gpu_takes_a_quick_job_as_one_tile_if_it_has_room(planned_for, n, kept):
    """A factor that is kept has tiles all the same, and wider ones where it is emulated."""
    a, b = da.empty((n, n), chunks=4096), da.empty(n)

    def tile_sizes(workers):
        planned_for(workers)
        plans = (mg.explain(mg.solve, a, b, assume_a=kind) for kind in ("gen", "pos"))
        return [x.tile_size for x in (*plans, mg.explain(mg.Cholesky, a))]

    assert tile_sizes(H100) == [n, n, kept]
    assert max(tile_sizes(replace(H100, memory=5 * a.nbytes, resident=4 * a.nbytes))) < n
    assert max(tile_sizes(replace(H100, compute_capability=(8, 9)))) < n
