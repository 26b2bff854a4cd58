"""Factors in single precision, whose solves are refined to double."""

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import get_task_stream, wait
from numpy.testing import assert_allclose, assert_array_equal

import mgsolve as mg
from tests.clusters import doom, in_grid_order, placed, until
from tests.matrices import adjoint, gaussian, host, norm, op, positive, solve_ratio, tiles

N = 60
kinds = pytest.mark.parametrize("kind", ["pos", "gen"])
doubles = pytest.mark.parametrize("dtype", ["float64", "complex128"])
FACTORS = {"pos": mg.Cholesky, "gen": mg.LU}


@pytest.fixture(autouse=True)
def _larger_tiles(request):
    blocked = (
        "strategy" in request.fixturenames and request.getfixturevalue("strategy") == "blocked"
    )
    with tiles(16 if blocked else "auto"):
        yield


def conditioned(kind, condition, dtype="float64", n=N):
    u, v = (np.linalg.qr(gaussian((n, n), dtype, seed)).Q for seed in (1, 2))
    a = (u * np.geomspace(1, 1 / condition, n)) @ adjoint(u if kind == "pos" else v)
    return (a + adjoint(a)) / 2 if kind == "pos" else a


def mixed(kind, a, **options):
    return FACTORS[kind](a, precision="mixed", **options)


def assert_as_accurate(kind, a, x, b):
    """Twice the error of the solve in double precision, or a single rounding."""
    full = host(mg.solve(a, b, assume_a=kind))
    assert x.dtype == full.dtype
    assert solve_ratio(a, x, b) <= max(2 * solve_ratio(a, full, b), 0.5)


@kinds
@doubles
@pytest.mark.parametrize("power", [1, 3, 5, 7, 9, 12, 15])
def test_the_accuracy_holds_at_any_condition(strategy, kind, dtype, power):
    a, b = conditioned(kind, 10.0**power, dtype), gaussian((N, 2), dtype, 3)
    assert_as_accurate(kind, a, host(mg.solve(a, b, assume_a=kind, precision="mixed")), b)
    x, steps, error, fell_back = map(host, dask.compute(*mixed(kind, a).refine(b)))
    assert_as_accurate(kind, a, x, b)
    assert (error < 2 * np.finfo(float).eps).all()
    if power <= 5:
        assert not fell_back.any()
        assert ((steps > 1) & (steps < 20)).all()
    if power >= 12:
        assert fell_back.all()
        assert_array_equal(steps, 0)  # The factor itself has given up, and is not tried again.


@kinds
@pytest.mark.parametrize("scale", ["huge", "tiny", "graded", "graded the other way"])
def test_entries_outside_the_range_of_float32(strategy, kind, scale):
    a, b = conditioned(kind, 100), gaussian(N)
    graded = np.geomspace(1e-60, 1e60, N)
    rows = {"huge": 1e140, "tiny": 1e-140, "graded": graded}.get(scale, 1) * np.ones(N)
    columns = graded[::-1] if scale == "graded the other way" else rows
    rows = columns if kind == "pos" else np.ones(N) if scale == "graded the other way" else rows
    columns = np.ones(N) if (kind, scale) == ("gen", "graded") else columns
    scaled = a * rows[:, None] * columns
    result = mixed(kind, scaled).refine(b * rows)
    assert_as_accurate(kind, scaled, host(result.x), b * rows)
    if (kind, scale) != ("gen", "graded the other way"):
        assert not host(result.fell_back)
        assert_allclose(host(result.x) * columns, np.linalg.solve(a, b), rtol=1e-9)


@doubles
@pytest.mark.parametrize("trans", "NTC")
def test_transposed_solves(strategy, dtype, trans):
    a = gaussian((N, N), dtype) * np.geomspace(1, 1e3, N)
    b = gaussian((3, N, 2), "complex128")
    result = mixed("gen", a).refine(b, trans)
    assert solve_ratio(op(a, trans), host(result.x), b) < 1
    assert_array_equal(host(result.fell_back), np.zeros((3, 2), bool), strict=True)


@doubles
@pytest.mark.parametrize("lower", [True, False])
def test_one_triangle_in_any_chunks(strategy, xp, dtype, lower):
    a, b = positive((N, N), dtype), gaussian(N)
    junk = np.where(np.tri(N, dtype=bool) if lower else np.tri(N, dtype=bool).T, a, np.nan)
    given = xp.asarray(junk)
    for chunks in (7, 25), 16, -1:
        lazy = da.from_array(given, chunks, asarray=False)
        x = mg.solve(lazy, b, assume_a="pos", lower=lower, precision="mixed").compute()
        assert isinstance(x, xp.ndarray)
        assert_as_accurate("pos", a, host(x), b)
    assert_array_equal(host(given), junk)


@kinds
def test_each_column_fares_alone(strategy, kind):
    a, b = positive((N, N)), gaussian((N, 300)) * np.geomspace(1e-200, 1e200, 300)
    b[:, 1], b[3, 2] = 0, np.nan
    with tiles(300 if strategy == "blocked" else "auto"):
        x, steps, error, fell_back = map(host, dask.compute(*mixed(kind, a).refine(b)))
    assert (np.isnan(x).all(0) == (np.arange(300) == 2)).all()
    assert not x[:, 1].any()
    assert not fell_back.any()
    assert steps.dtype == np.int32
    assert_allclose(x[:, 3:] / b[0, 3:], np.linalg.solve(a, b[:, 3:] / b[0, 3:]), atol=1e-11)
    assert (error[3:] < 2e-16).all()


@kinds
def test_failures_have_the_codes_of_double_precision(strategy, kind):
    a = np.stack([positive((N, N))] * 3)
    a[1, 20], a[1, :, 20], a[2, 9, 9] = 0, 0, np.inf
    f, b = mixed(kind, a, errors="nan"), gaussian(N)
    assert_array_equal(host(f.info), [0, 21, mg.NOT_FINITE])
    assert_array_equal(np.isnan(host(f.solve(b))).all(-1), [False, True, True])
    assert_array_equal(host(f.refine(b).steps)[1:], -1)
    for matrix, code in (a[1], 21), (a[2], mg.NOT_FINITE):
        with pytest.raises(mg.LinAlgError) as caught:
            mg.solve(matrix, b, assume_a=kind, precision="mixed").compute()
        assert caught.value.info == code


@pytest.mark.parametrize("seed", range(8))
def test_a_matrix_that_is_barely_not_definite_is_found_out(device, seed):
    u = np.linalg.qr(gaussian((N, N), seed=seed)).Q
    a = (u * [-1e-10, *np.ones(N - 1)]) @ u.T
    assert host(mixed("pos", a).info) == host(mg.Cholesky(a).info) > 0


@kinds
def test_inverse_condition_and_a_gathered_factor(strategy, kind):
    a = conditioned(kind, 1e3, "complex128")
    (f,) = dask.compute(mixed(kind, a))
    assert_allclose(host(f.inv()) @ a, np.eye(N), atol=1e-12)
    assert 0.999 < host(f.rcond()) * norm(a) * norm(np.linalg.inv(a)) < 3


@kinds
@pytest.mark.parametrize("shape", [(0, 0), (1, 1), (0, 3, 3), (5, 3, 3)])
def test_single_precision_input_and_small_stacks(strategy, kind, dtype, shape):
    a, b = positive(shape, dtype), gaussian((shape[-1], 2), dtype)
    for x in mg.solve(a, b, assume_a=kind, precision="mixed"), mixed(kind, a).solve(b):
        assert x.dtype == host(x).dtype == dtype
        assert solve_ratio(a, host(x), b) < 3


def test_what_a_rough_factor_cannot_answer():
    a = positive((4, 4))
    chol, lu = mixed("pos", a), mixed("gen", a)
    asks = chol.logdet, lu.slogdet, lambda: chol.L, lambda: lu.lu, lambda: lu.piv
    for ask in *asks, lambda: chol.solve_lower(a):
        with pytest.raises(ValueError, match=r'too rough.*precision="full"'):
            ask()
    with pytest.raises(ValueError, match='precision="mixed"'):
        mg.LU(a).refine(a)
    with pytest.raises(ValueError, match="precision='half' is not an option"):
        mg.solve(a, a, precision="half")
    with pytest.raises(np.linalg.LinAlgError, match="square"):
        mixed("gen", a[:3])


def kernels(stream):
    return [x["key"][0] for x in stream.data if isinstance(x["key"], tuple)]


@kinds
def test_across_workers_a_step_is_a_few_tasks(client, kind):
    a, b = conditioned(kind, 1e3, n=128), gaussian(128)
    with tiles(16), get_task_stream(client) as stream:
        f = mixed(kind, a).persist()
        wait(f)
    updates = [x for x in stream.data if any(k in x["key"][0] for k in ("gemm", "eliminate"))]
    assert len({x["worker"] for x in updates}) == 4
    work = sum(max(place.flops, 0) for _, place in placed(stream))
    assert work < 1.1 * 128**3 / (3 if kind == "pos" else 1.5), (
        "it factored in double precision too"
    )
    with get_task_stream(client) as stream:
        x, steps, _, fell_back = dask.compute(*f.refine(b))
    assert not fell_back
    assert sum("sweep" in name for name in kernels(stream)) <= 8 * steps
    assert len(stream.data) < 60 + 20 * steps
    assert solve_ratio(a, x, b) < 0.5
    del f
    until(lambda: not client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)))


@kinds
def test_falling_back_across_workers(client, kind):
    a, b = conditioned(kind, 1e13), gaussian(N)
    with tiles(20):
        x = mg.solve(a, b, assume_a=kind, precision="mixed")
    assert solve_ratio(a, x.compute(), b) < 2
    assert solve_ratio(a, x.compute(scheduler="synchronous"), b) < 2


def test_a_lost_worker_costs_no_accuracy(client):
    a, b = conditioned("gen", 1e3), gaussian(N)
    before = in_grid_order(client)
    doom(client, before[0], 25)
    with tiles(10):
        assert solve_ratio(a, mg.solve(a, b, precision="mixed").compute(), b) < 0.5
    assert before[0] not in client.nthreads()
    client.wait_for_workers(4)
