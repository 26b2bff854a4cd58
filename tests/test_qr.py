"""QR by each strategy."""

import dask
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose

import mgsolve as mg
from tests.matrices import SIZES, adjoint, assert_qr, gaussian, op, spectral_types, tiles

# Shape, tile size and the strategy that they lead to.
CASES = [
    ((7, 4), "auto", "batched"),
    ((4, 7), "auto", "batched"),
    ((7, 5), 2, "blocked"),
    ((5, 5), 2, "blocked"),
    ((5, 8), 2, "blocked"),
    ((11, 3), 3, "tree"),
    ((37, 2), 2, "tree"),
]


@pytest.fixture(params=CASES, ids=str)
def a(request, device):
    shape, tile, strategy = request.param
    matrix = gaussian((2, *shape), "complex128")
    with tiles(tile):
        assert mg.explain(mg.QR, matrix).strategy == strategy
        yield matrix


@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize("form", ["square", "tall", "wide", "skinny"])
def test_lapacks_ratios(strategy, dtype, form, n):
    shape = {"square": (n, n), "tall": (n + 3, n), "wide": (n, n + 3), "skinny": (4 * n, n)}[form]
    a = spectral_types(*shape, dtype)
    with tiles("auto" if strategy == "batched" else max(n if form == "skinny" else n // 3, 1)):
        f = mg.QR(a)
    info, q, r = dask.compute(f.info, f.Q(), f.R)
    assert not info.any()
    assert q.dtype == r.dtype == dtype
    assert_qr(a, q, r)


def test_every_mode_is_numpys(a):
    k = min(a.shape[-2:])
    for mode in "reduced", "raw":
        for ours, theirs in zip(dask.compute(*mg.qr(a, mode)), np.linalg.qr(a, mode), strict=True):
            assert_allclose(ours, theirs, atol=1e-13, strict=True)
    assert_allclose(mg.qr(a, "r"), np.linalg.qr(a, "r"), atol=1e-13)
    result = mg.qr(a, "complete")
    q, r = dask.compute(result.Q, result.R)
    assert (q.shape[-1], r.shape) == (a.shape[-2], a.shape)
    assert_qr(a, q, r)
    assert_allclose(q[..., :k], np.linalg.qr(a).Q, atol=1e-13)


@pytest.mark.parametrize("a", CASES[:-1], ids=str, indirect=True)
def test_apply_q_from_either_side(a):
    f = mg.QR(a).persist()
    q, c = f.Q("complete").compute(), gaussian((3, 1, a.shape[-2], 2), "complex128", 1)
    vector = c[0, 0, :, 0]
    for trans in "NTC":
        assert_allclose(f.apply_q(c, trans=trans), op(q, trans) @ c)
        assert_allclose(f.apply_q(adjoint(c), "right", trans), adjoint(c) @ op(q, trans))
        assert_allclose(f.apply_q(vector, "left", trans), op(q, trans) @ vector)
        assert_allclose(f.apply_q(vector, "right", trans), vector @ op(q, trans))


@pytest.mark.parametrize("a", [x for x in CASES if x[0][0] >= x[0][1]], ids=str, indirect=True)
def test_solve_is_least_squares_and_fails_on_a_zero_pivot(a):
    b = gaussian((a.shape[-2], 3))
    assert_allclose(mg.QR(a).solve(b), np.linalg.pinv(a) @ b)
    a[1, :, 1] = 0
    f = mg.QR(a)
    f.check()
    with pytest.raises(mg.LinAlgError, match=r"mg\.lstsq") as caught:
        f.solve(b).compute()
    assert (caught.value.indices, caught.value.info.tolist()) == ([(1,)], [2])


def test_conjugation(strategy):
    a = np.array([[1, 1j, 0, 1], [1j, 2, 1, 0]])
    q, r = mg.qr(da.from_array(a, 2))
    assert_allclose(q @ r, a, atol=1e-15)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_panels_of_several_blocks_of_reflectors(device, dtype):
    n = 1100 if device == "gpu" else 300
    a = spectral_types(n + 50, n, dtype)[[0, 1, 7, 8, 10]]
    assert_qr(a, *dask.compute(*mg.qr(a)))


def test_a_tree_of_three_levels(device):
    a = gaussian((150, 2))
    with tiles(2):
        assert_qr(a, *dask.compute(*mg.qr(a)))


def test_the_tree_follows_the_inputs_chunks():
    a = da.ones((10_000_000, 100), chunks=(1_000_000, 30))
    with dask.config.set({"mgsolve.device": "gpu", "mgsolve.worker-memory": "80GB"}):
        assert mg.explain(mg.QR, a).strategy == "tree"
        assert mg.qr(a).Q.chunks == ((2_000_000,) * 5, (100,))


@pytest.mark.parametrize("chunks", [7, 333, 999])
def test_a_tree_that_small_workers_call_for(chunks):
    a = gaussian((1000, 4))
    with dask.config.set({"mgsolve.worker-memory": "300kB"}):
        lazy = da.from_array(a, chunks)
        assert mg.explain(mg.qr, lazy).strategy == "tree"
        assert_qr(a, *dask.compute(*mg.qr(lazy)))
