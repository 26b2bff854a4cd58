"""QR, eigh and SVD where cuSOLVER has limits or faults."""

from concurrent.futures import ThreadPoolExecutor

import dask
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mgsolve as mg
from tests.matrices import assert_eigh, assert_svd, gaussian, positive, spectral_types, tridiagonal

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize(("count", "n", "dtype"), [(2_200_000, 2, "c8"), (10_000_000, 3, "f8")])
def test_eigh_of_millions(cupy, count, n, dtype):
    a = cupy.tile(cupy.asarray(tridiagonal(n), dtype), (count, 1, 1))
    w, v = dask.compute(*mg.eigh(da.from_array(a, -1, name=False)))
    assert (w == w[0]).all()
    assert (v == v[0]).all()
    assert_eigh(a[0].get(), w[0].get(), v[0].get())


@pytest.mark.parametrize("count", [65_535, 65_536, 524_281])
def test_batches_at_the_grid_limits(cupy, count):
    a = cupy.tile(2 * cupy.eye(12), (count, 1, 1))
    for values in mg.local.eigh(a)[0], mg.local.svd(a)[1], mg.local.qr(a)[1].diagonal(0, 1, 2):
        assert (values == 2).all()


def test_low_rank_and_the_call_after_it(cupy):
    w, _, info = mg.local.eigh(cupy.ones((512, 512), "f4"))
    assert info == 0
    assert_allclose(w.get(), [0] * 511 + [512], atol=60 * 512 * np.finfo("f4").eps)
    assert_allclose(mg.local.eigh(cupy.eye(512, dtype="f4"))[0].get(), 1)


@pytest.mark.parametrize(("count", "n"), [(512, 40), (16, 260)])
def test_a_dirty_workspace(cupy, count, n):
    a = positive((count, n, n), "complex64")
    held = cupy.asarray(a)
    mg.Context.current().release()
    cupy.get_default_memory_pool().free_all_blocks()
    cupy.full(1 << 27, np.nan)
    assert_eigh(a, *(x.get() for x in mg.local.eigh(held)[:2]))


@pytest.mark.parametrize("chunks", [-1, 10_000])
def test_a_tall_matrix_of_ones(cupy, chunks):
    a = da.from_array(cupy.ones((100_000, 100)), chunks, name=False)
    u, s, vh = (x.get() for x in dask.compute(*mg.svd(a, full_matrices=False)))
    assert_allclose(s, [1e7**0.5] + [0] * 99, atol=1e-8)
    assert_svd(np.ones(a.shape), u, s, vh)


def test_more_rows_than_ormqr_takes(cupy):
    a = cupy.random.default_rng(0).standard_normal((20_000_000, 4))
    q, r, info = mg.local.qr(a)
    assert info == 0
    assert abs(q @ r - a).max() < 1e-12
    assert abs(q.T @ q - cupy.eye(4)).max() < 1e-12


def test_four_threads_repeat_one_qr(cupy):
    a = cupy.asarray(gaussian((500, 300)))
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: mg.local.qr(a)[0].get(), range(40)))
    assert_array_equal(results, [mg.local.qr(a)[0].get()] * 40)


def test_the_polar_svd_is_kept_only_where_it_is_accurate(cupy, monkeypatch):
    from mgsolve.backends.cuda.libraries import spectral

    slow, retried = spectral._qr_iteration_svd, []
    monkeypatch.setattr(
        spectral, "_qr_iteration_svd", lambda *x: retried.append(len(x[1])) or slow(*x)
    )
    a = np.stack([gaussian((600, 600)), *spectral_types(600, 600, "float64")[[1, 4]]])
    assert_svd(a, *(x.get() for x in mg.local.svd(cupy.asarray(a))[:3]))
    assert retried == [2]


def test_a_result_that_stays_wrong_gets_a_code(cupy, monkeypatch):
    from mgsolve.backends.cuda.libraries import spectral

    def spoiled(*arguments, solve=spectral._large_heevd):
        v, w, vh, codes = solve(*arguments)
        w[-1, 0] -= 0.01
        return v, w, vh, codes

    monkeypatch.setattr(spectral, "_large_heevd", spoiled)
    a = positive((2, 300, 300))
    assert mg.local.eigh(cupy.asarray(a))[2].tolist() == [0, 300]
    with pytest.raises(mg.LinAlgError, match="did not converge"):
        mg.eigvalsh(a).compute()
