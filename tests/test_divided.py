"""eigh and the SVD by spectral divide and conquer."""

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.linalg
from distributed import get_task_stream, wait
from numpy.testing import assert_allclose, assert_array_equal

import mgsolve as mg
from mgsolve.algorithms import pblas
from mgsolve.algorithms.spectral import qdwh, qdwh_eig, split
from tests.clusters import doom, in_grid_order, until
from tests.matrices import (
    adjoint,
    assert_eigh,
    assert_svd,
    gaussian,
    host,
    positive,
    spectral_types,
    tiles,
)

# Where each stands in spectral_types.
TYPES = {
    "even": 0,
    "geometric": 1,
    "cluster": 2,
    "half rank": 4,
    "tiny": 7,
    "huge": 8,
    "zero": 9,
    "identity": 11,
}


def results(arrays):
    return [host(x) for x in dask.compute(*arrays)]


def hermitian(n, dtype="float64", seed=0):
    a = gaussian((n, n), dtype, seed)
    return a + adjoint(a)


@pytest.mark.parametrize(("n", "tile"), [(2, 1), (5, 2), (23, 9), (50, 32)])
def test_eigh_of_lapacks_types(device, dtype, n, tile):
    a = spectral_types(n, n, dtype, hermitian=True)
    with tiles(tile):
        assert mg.explain(mg.eigh, a).strategy == "steered"
        assert_eigh(a, *results(mg.eigh(np.tril(a))))


@pytest.mark.parametrize(("m", "n", "tile"), [(3, 3, 2), (21, 21, 12), (40, 14, 8), (14, 19, 8)])
def test_svd_of_lapacks_types(device, dtype, m, n, tile):
    a = spectral_types(m, n, dtype)
    with tiles(tile):
        assert_svd(a, *results(mg.svd(a)))


def test_values_alone_and_the_hermitian_svd(device, dtype):
    a, tolerance = hermitian(20, dtype), {"atol": 400 * np.finfo(dtype).eps}
    with tiles(8):
        assert_allclose(host(mg.eigvalsh(a, "U")), np.linalg.eigvalsh(a), **tolerance)
        assert_allclose(host(mg.svdvals(a[:, :13])), np.linalg.svdvals(a[:, :13]), **tolerance)
        assert_svd(a, *results(mg.svd(np.tril(a), hermitian=True)))


@pytest.mark.parametrize("values", [range(-5, 7), [-1] * 3 + [0] * 6 + [1] * 3])
@pytest.mark.parametrize("rotated", [False, True])
def test_a_shift_that_lands_on_an_eigenvalue(device, monkeypatch, values, rotated):
    def on_the_median(A, *_):
        w = np.linalg.eigvalsh(host(pblas.regrid(A, (0, 12), (0, 12))[0, 0]).reshape(12, 12))
        shifts.append(w[6])
        return float(w[6]), float(abs(w - w[6]).max())

    shifts, q = [], np.linalg.qr(gaussian((12, 12))).Q if rotated else np.eye(12)
    monkeypatch.setattr(split, "choose_shift", on_the_median)
    a = (q * values) @ q.T
    with tiles(10):
        assert_eigh(a, *results(mg.eigh(a)))
    assert len(shifts) == 1


def test_a_split_that_leaves_too_much_out_is_refused(monkeypatch):
    def wrong(X, orthogonalize=qdwh.orthogonalize, **options):
        X[0, 0] = X[0, 0] + 1e-9 * hermitian(6)
        return orthogonalize(X, **options)

    monkeypatch.setattr(qdwh, "orthogonalize", wrong)
    with tiles(6), pytest.raises(mg.LinAlgError, match="did not converge"):
        mg.eigvalsh(hermitian(10)).compute()


@pytest.mark.parametrize("subset", [(0, 2), (17, 25), (39, 39)])
def test_a_subset_skips_the_halves_that_it_does_not_need(device, monkeypatch, subset):
    def counted(A, *rest, base_case=qdwh_eig._base_case):
        orders.append(A.rows[-1])
        return base_case(A, *rest)

    a, b, orders = hermitian(40, "complex128"), positive((40, 40), "complex128", 1), []
    monkeypatch.setattr(qdwh_eig, "_base_case", counted)
    with tiles(10):
        w, v = results(mg.eigh(a, b=b, subset_by_index=subset))
    assert 0 < sum(orders) < 30
    assert_allclose(w, scipy.linalg.eigvalsh(a, b, subset_by_index=subset), atol=1e-14)
    assert_allclose(a @ v, b @ v * w, atol=1e-13)
    assert_allclose(adjoint(v) @ b @ v, np.eye(len(w)), atol=1e-13)


def test_failures(device):
    a, b = np.stack([hermitian(7)] * 4), np.stack([np.eye(7)] * 4)
    a[1, 5, 2], b[2, 4, 4], b[3, 6, 0] = np.inf, -1, np.nan
    with tiles(4):
        f, g = mg.Eigh(a, b=b, errors="nan"), mg.SVD(a, errors="nan")
    info, v, codes, u = results([f.info, f.eigenvectors, g.info, g.U])
    assert_array_equal(info, [0, -1, 12, -1])
    assert_array_equal(codes, [0, -1, 0, 0])
    assert_array_equal(np.isnan(v).any((1, 2)), info != 0)
    assert_array_equal(np.isnan(u).any((1, 2)), codes != 0)


@pytest.mark.parametrize("shape", [(30, 12), (12, 30), (12, 12)])
@pytest.mark.parametrize("rank", [7, 12])
def test_least_squares(device, shape, rank):
    a = gaussian((shape[0], rank), "complex128") @ gaussian((rank, shape[1]), seed=1)
    b = gaussian((shape[0], 2))
    with tiles(5):
        x, residuals, found, _, inverse = results([*mg.lstsq(a, b, 1e-12), mg.pinv(a, 1e-12)])
        assert host(mg.matrix_rank(a)) == found == rank
    assert_allclose(inverse, np.linalg.pinv(a, 1e-12), atol=1e-11, strict=True)
    assert_allclose(x, inverse @ b, atol=1e-11, strict=True)
    squares = (abs(b - a @ x) ** 2).sum(0) if shape[0] > shape[1] else np.empty(0)
    assert_allclose(residuals, squares, strict=True)


def test_the_planner_keeps_the_single_call_whenever_it_fits():
    a = da.from_array(hermitian(150), 50)
    assert mg.explain(mg.eigh, a).strategy == "single"
    with dask.config.set({"mgsolve.worker-memory": "1MB"}):
        for given in a, a.rechunk(-1):
            assert mg.explain(mg.eigh, given).strategy == "steered"
        assert_eigh(a.compute(), *results(mg.eigh(a)))
        assert_svd(a.compute(), *results(mg.svd(a)))


@pytest.mark.parametrize("kind", TYPES)
def test_on_several_workers(client, kind):
    index = TYPES[kind]
    dtype = "dDfF"[index % 4]
    a, general = (
        spectral_types(12, 12, dtype, hermitian=True)[index],
        spectral_types(13, 8, dtype)[index],
    )
    with tiles(9):
        eigh = mg.eigh(a)
    with tiles(7):
        found = results([*eigh, *mg.svd(general)])
    assert_eigh(a, *found[:2])
    assert_svd(general, *found[2:])


def test_the_halves_go_to_different_workers_and_no_matrix_to_the_client(client):
    a = hermitian(40)
    with tiles(28), get_task_stream(client) as stream:
        f = mg.Eigh(da.from_array(a, 15))
        assert not client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.tasks)
        wait(f := f.persist())
    leaves = [x["worker"] for x in stream.data if "heevd" in x["key"][0]]
    assert len(leaves) == len(set(leaves)) == 2
    assert max(x["nbytes"] for x in stream.data if "to-host" in x["key"][0]) < 1000
    assert mg.ledger()[-1].flops > 10 * 40**3
    assert_eigh(a, *results([f.eigenvalues, f.eigenvectors]))


@pytest.mark.parametrize("victim", ["the driver's", "another"])
def test_a_lost_worker_is_survived(client, victim):
    def drives(dask_worker):
        return bool(dask_worker.state.long_running)

    a = hermitian(16, seed=len(victim))
    with tiles(11):
        found = client.compute(list(mg.eigh(a)))
    driver = until(lambda: [x for x, yes in client.run(drives).items() if yes])[0]
    target = (
        driver
        if victim == "the driver's"
        else next(x for x in in_grid_order(client)[::-1] if x != driver)
    )
    doom(client, target, 12)
    assert_eigh(a, *client.gather(found))
    assert target not in client.nthreads()
    client.wait_for_workers(4)


def test_cancelling_stops_the_driver(client):
    def busy(dask_worker):
        return len(dask_worker.state.long_running) + len(dask_worker.data)

    with tiles(8):
        f = mg.Eigh(hermitian(200)).persist()
    until(lambda: any(client.run(lambda dask_worker: len(dask_worker.state.long_running)).values()))
    del f
    until(lambda: not any(client.run(busy).values()))
