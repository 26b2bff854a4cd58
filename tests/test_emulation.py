"""Factorizations, solves and products that are emulated in int8, beside the native ones."""

import gc
import weakref
from unittest import mock

import dask
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mgsolve as mg
from mgsolve.backends import HOST
from mgsolve.capacity import Capacity
from mgsolve.kernels import cholesky_qr, gathering
from tests import matrices
from tests.emulation import emulating, natively, on_backend, precisely
from tests.matrices import THRESHOLD, adjoint, gaussian, host, positive, tiles, ungrouped

N = 200
DECADES = np.random.default_rng(0).permutation(np.geomspace(1e-6, 1e6, N))
POWERS = 2.0 ** np.random.default_rng(1).integers(-40, 41, N)
KERNEL = 1e-80 ** ((np.arange(N)[:, None] - np.arange(N)) / N) ** 2 + np.eye(N)
SPARSE = gaussian((N, N)) * (np.random.default_rng(2).random((N, N)) < 0.03) + np.eye(N)
G, H = gaussian((2, N, N))


@pytest.fixture(params=[48, "auto"], ids=["tiles", "one tile"])
def done(request, device):
    with tiles(request.param), emulating() as products:
        yield products


def both(call):
    """The call's results when emulated, and then natively."""
    found = dask.compute(call())[0]
    with natively():
        return found, dask.compute(call())[0]


def lu_of(a):
    f = mg.LU(a)
    return f.lu, f.piv


def test_lapacks_ratios_for_cholesky(done, dtype):
    for a in matrices.lapack_types(130, dtype, definite=True):
        f, b = mg.Cholesky(a), gaussian((130, 40), dtype) * abs(a).max()
        lower, x, inverse = dask.compute(f.L, f.solve(b), f.inv())
        assert matrices.cholesky_ratio(a, lower) < THRESHOLD
        assert matrices.solve_ratio(a, x, b) < THRESHOLD
        assert matrices.inverse_ratio(a, inverse) < THRESHOLD
    assert len(done) > 20


def test_lapacks_ratios_for_lu(done, dtype):
    for a in matrices.lapack_types(130, dtype, definite=False):
        f, b = mg.LU(a), gaussian((130, 40), dtype) * abs(a).max()
        lu, piv, x, y, inverse = dask.compute(f.lu, f.piv, f.solve(b), f.solve(b, "C"), f.inv())
        assert matrices.lu_ratio(a, lu, piv) < THRESHOLD
        assert matrices.solve_ratio(a, x, b) < THRESHOLD
        assert matrices.solve_ratio(adjoint(a), y, b) < THRESHOLD
        assert matrices.inverse_ratio(a, inverse) < THRESHOLD
    assert len(done) > 20


@pytest.mark.parametrize("shape", [(130, 100), (70, 130)])
def test_lapacks_ratios_for_qr(done, dtype, shape):
    for a in matrices.spectral_types(*shape, dtype):
        f = mg.QR(a)
        matrices.assert_qr(a, *dask.compute(f.Q(), f.R))
    assert len(done) > 5


@pytest.mark.parametrize("triangular", [False, True])
def test_a_panel_by_cholesky_qr_has_lapacks_reflectors(device, dtype, triangular):
    a = (
        np.triu(gaussian((700, 300), dtype), -700 * (not triangular))
        + 40 * np.eye(700, 300, dtype=dtype) * triangular
    )
    with (
        tiles(300),
        emulating(),
        mock.patch.object(cholesky_qr, "factor", wraps=cholesky_qr.factor) as spy,
    ):
        found = dask.compute(*mg.qr(a, "raw"))
    for ours, theirs in zip(found, np.linalg.qr(a, "raw"), strict=True):
        assert_allclose(ours, theirs, atol=2000 * np.finfo(dtype).eps)
    assert spy.called
    assert (
        on_backend(lambda backend, a: cholesky_qr.factor(backend.copy(a)) is None, a) == triangular
    )


@pytest.mark.parametrize("dtype", ["float64", "complex64"])
def test_polar_and_the_divided_eigh_and_svd(device, dtype):
    a = gaussian((100, 100), dtype)
    with tiles(40), emulating() as done:
        u, p = dask.compute(*mg.polar(a))
        assert max(matrices.product_ratio(a, u, p), matrices.orthogonality_ratio(u)) < THRESHOLD
        counts = [len(done)]
        matrices.assert_eigh(a + adjoint(a), *dask.compute(*mg.eigh(a + adjoint(a))))
        counts += [len(done)]
        matrices.assert_svd(a, *dask.compute(*mg.svd(a)))
    assert 0 < counts[0] < counts[1] < len(done)


@pytest.mark.parametrize("trans", "NTC")
@pytest.mark.parametrize("lower", [True, False])
def test_triangular_solves(done, trans, lower):
    a, b = np.linalg.cholesky(positive((N, N), "D"), upper=not lower), gaussian((N, 50), "D")
    x = host(mg.solve_triangular(a, b, trans, lower))
    assert matrices.solve_ratio(matrices.op(a, trans), x, b) < THRESHOLD
    assert done


@pytest.mark.parametrize("scaled", [False, True])
def test_backward_errors_are_within_twice_the_native_ones(done, scaled):
    d = DECADES if scaled else np.ones(N)
    a, g = d[:, None] * positive((N, N)) * d, G * d

    def error(a, left, right, scale):
        return np.linalg.norm((a - precisely(left) @ precisely(right)) / scale)

    ours, theirs = both(lambda: mg.Cholesky(a).L)
    assert error(a, ours, ours.T, np.outer(d, d)) < 2 * error(a, theirs, theirs.T, np.outer(d, d))
    ours, theirs = both(lambda: ((f := mg.QR(g)).Q(), f.R))
    assert error(g, *ours, d) < 2 * error(g, *theirs, d)
    assert done


HARD = {
    "plain": (G, H, True),
    "rows and columns": (DECADES[:, None] * G, H * DECADES, True),
    "inner dimension": (G * POWERS, H / POWERS[:, None], True),
    "both sides of one": (DECADES[:, None] * G * DECADES[::-1], H, False),
    "kernel": (KERNEL, KERNEL, False),
    "sparse": (SPARSE, SPARSE.T, False),
}


def componentwise(c, a, b):
    bound = abs(a) @ abs(b)
    return (abs(c - precisely(a) @ precisely(b)) / np.where(bound == 0, 1e-300, bound)).max()


@pytest.mark.parametrize("case", HARD)
def test_componentwise_errors_of_products(done, case):
    a, b, emulated = HARD[case]
    ours, theirs = both(lambda: mg.matmul(a, b))
    assert componentwise(ours, a, b) <= 10 * componentwise(theirs, a, b)
    assert done or not emulated


@pytest.mark.parametrize("case", HARD)
def test_componentwise_errors_of_lu_and_of_a_triangular_solve(done, case):
    a, b, emulated = HARD[case]

    def error(lu, piv):
        swapped = a.copy()
        for i, j in enumerate(piv):
            swapped[[i, j]] = swapped[[j, i]]
        return componentwise(swapped, np.tril(lu, -1) + np.eye(N), np.triu(lu))

    ours, theirs = both(lambda: lu_of(a))
    assert error(*ours) <= 10 * error(*theirs)
    assert done or not emulated
    triangle = np.tril(a, -1) + np.diag(abs(a).sum(1))
    ours, theirs = both(lambda: mg.solve_triangular(triangle, b, lower=True))
    assert componentwise(b, triangle, ours) <= 10 * componentwise(b, triangle, theirs)


@pytest.mark.parametrize("factor", [mg.Cholesky, mg.LU])
def test_codes_mean_what_they_meant(done, factor):
    a = positive((N, N))
    a[170], a[:, 170] = 0, 0
    assert both(lambda: factor(a).info) == (171, 171)
    assert done
    a[150, 20] = np.inf
    assert both(lambda: factor(a).info) == (mg.NOT_FINITE, mg.NOT_FINITE)


@pytest.mark.parametrize(
    "call",
    [
        lambda a: mg.Cholesky(a).L,
        lambda a: mg.LU(a).lu,
        lambda a: mg.QR(a).R,
        lambda a: mg.matmul(a, a),
    ],
)
def test_a_tile_has_the_same_bits_whichever_task_makes_it(device, call):
    a = positive((N, N)) + 50 * (G + G.T) / N
    with tiles(32), emulating() as done:
        grouped = host(call(a))
        with ungrouped():
            assert_array_equal(host(call(a)), grouped)
    assert done


def test_a_panel_is_split_once_for_all_of_its_updates(monkeypatch):
    split, entries = HOST.int8.split, []
    monkeypatch.setattr(
        HOST.int8,
        "split",
        lambda parts, *rest: entries.append(sum(x.size for x in parts)) or split(parts, *rest),
    )
    with tiles(32), emulating(32):
        mg.LU(gaussian((256, 256))).persist()
    assert 0.9 * 7 * 32 * 256 <= sum(entries) <= 7 * 32 * 256


@pytest.mark.parametrize("call", [mg.Cholesky, mg.LU, mg.QR, lambda a: mg.matmul(a, a)])
def test_residues_go_after_their_last_product_without_the_garbage_collector(monkeypatch, call):
    def split(*arguments, split=HOST.int8.split):
        made.append(weakref.ref(residues := split(*arguments)))
        held.append(sum(x() is not None for x in made))
        return residues

    made, held = [], []
    monkeypatch.setattr(HOST.int8, "split", split)
    gc.disable()
    try:
        with tiles(32), emulating(32):
            call(positive((256, 256))).persist()
        assert all(x() is None for x in made)
    finally:
        gc.enable()
    assert max(held) < len(made) / 3


@pytest.mark.parametrize("depth", [1, 2, 4, 8])
def test_gathered_updates_bring_each_step_once_to_each_later_column(depth):
    count, received = 13, {}
    for k in range(count):
        assert received.get(k, []) == list(range(k))
        steps, columns = gathering.due(k, count, depth)
        for j in columns:
            received.setdefault(j, []).extend(steps)


def test_on_several_workers(planned_for):
    a = positive((N, N))
    planned_for(Capacity(4, 1, False, None))
    with tiles(32), emulating() as done:
        for call, wanted in (mg.cholesky, np.linalg.cholesky), (mg.inv, np.linalg.inv):
            done.clear()
            assert_allclose(call(a), wanted(a), atol=1e-13)
            assert done
        assert_allclose(mg.matmul(a, G), a @ G, atol=1e-10)


def gpu(capability=(9, 0), limit=64 << 30, workers=1):
    return Capacity(workers, 2, True, 80 << 30, limit, compute_capability=capability)


def square(n, dtype=float):
    return da.ones((n, n), chunks=8192, dtype=dtype)


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("call", [mg.Cholesky, mg.LU, mg.QR, lambda a: mg.matmul(a, a)])
def test_the_planner_emulates_what_is_large(planned_for, call, workers):
    planned_for(gpu(workers=workers))
    plan = mg.explain(call, square(49152))
    assert plan.emulation
    assert "emulated in int8" in repr(plan)
    assert not mg.explain(call, square(3000)).emulation
    with natively():
        native = mg.explain(call, square(49152))
    assert not native.emulation
    assert plan.peak_bytes - native.peak_bytes <= square(49152).nbytes


@pytest.mark.parametrize(
    ("capability", "dtype", "emulated"),
    [
        ((7, 0), "d", False),
        ((8, 9), "d", True),
        ((8, 9), "f", False),
        ((9, 0), "F", True),
        ((0, 0), "d", False),
    ],
)
def test_the_planner_goes_by_the_architecture(planned_for, capability, dtype, emulated):
    planned_for(gpu(capability))
    assert mg.explain(mg.Cholesky, square(40_000, dtype)).emulation == emulated


@pytest.mark.parametrize("factor", [mg.Cholesky, mg.LU])
def test_residues_never_push_a_plan_past_its_limit(planned_for, factor):
    for limit in range(12 << 30, 48 << 30, 3 << 30):
        planned_for(gpu(limit=limit))
        plan = mg.explain(factor, square(49152))
        assert plan.peak_bytes <= limit or not plan.emulation
    assert plan.emulation


def test_qr_is_not_emulated_where_three_panels_of_residues_exceed_the_matrix(planned_for):
    planned_for(gpu())
    for n in range(20_000, 40_000, 2000):
        plan = mg.explain(mg.QR, square(n))
        assert not plan.emulation or 3 * 15 * plan.tile_size * n <= square(n).nbytes
    assert plan.emulation


def test_the_host_and_mixed_precision_emulate_nothing(planned_for):
    assert not mg.explain(mg.Cholesky, square(20_000)).emulation
    planned_for(gpu())
    assert not mg.explain(mg.Cholesky, square(49152), precision="mixed").emulation


def test_a_wrong_setting_is_refused():
    with (
        dask.config.set({"mgsolve.emulation": "on"}),
        pytest.raises(ValueError, match="'auto', 'off'"),
    ):
        mg.cholesky(np.eye(2))
