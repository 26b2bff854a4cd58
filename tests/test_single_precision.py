"""The default cut-offs and tolerances hold in single precision, at any length."""

import dask
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mgsolve as mg
from tests.matrices import gaussian, tiles

singles = pytest.mark.parametrize("dtype", ["float32", "complex64"])


def in_chunks(a, rows):
    return da.from_array(a, (*a.shape[:-2], rows, -1)[: a.ndim] if a.ndim > 1 else rows, name=False)


@pytest.fixture(scope="module")
def ten_million():
    a = np.random.default_rng(0).standard_normal((10**7, 3), np.float32)
    return a, a @ np.float32([1, 2, 3])


@pytest.mark.parametrize("rows", [-1, 10**6])
def test_ten_million_rows(device, ten_million, rows):
    a, b = (in_chunks(x, rows) for x in ten_million)
    x, _, rank, s = dask.compute(*mg.lstsq(a, b))
    assert_allclose(x, np.float32([1, 2, 3]), 1e-6, strict=True)
    assert (rank, s.dtype) == (3, np.float32)
    f = mg.SVD(a)
    x, *ranks = dask.compute(f.solve(b), f.rank(), mg.matrix_rank(a))
    assert_allclose(x, [1, 2, 3], 1e-5)
    assert ranks == [3, 3]


def test_a_dependent_column_among_ten_million_rows_is_still_found(device, ten_million):
    a = in_chunks(ten_million[0], 10**6)[:, [0, 1, 0]] + 1
    assert mg.matrix_rank(a).compute() == 2


@singles
@pytest.mark.parametrize(("shape", "rows"), [((), -1), ((), 30_000), ((2,), -1), ((2,), 70_000)])
def test_a_long_matrix_with_one_large_column(device, dtype, shape, rows):
    a = gaussian((*shape, 200_000, 3), dtype) * np.float32([1, 100, 1])
    b, wanted = a @ np.float32([[1], [2], [3]]), np.broadcast_to([[1], [2], [3]], (*shape, 3, 1))
    gaps, lazy = b.copy(), in_chunks(a, rows)
    gaps[..., ::7, :] = np.nan
    f = mg.SVD(lazy)
    fits = mg.lstsq(lazy, b), mg.lstsq(lazy, gaps, nan_policy="omit")
    for x, rank in *((fit.x, fit.rank) for fit in fits), (f.solve(b), f.rank()):
        x, rank = dask.compute(x, rank)
        assert x.dtype == dtype
        assert_allclose(x, wanted, 1e-4)
        assert_array_equal(rank, 3)
    assert_allclose(mg.pinv(lazy).compute().astype(complex) @ b, wanted, 1e-4)
    assert_array_equal(mg.SVD(lazy.swapaxes(-1, -2)).rank(), 3)


@singles
@pytest.mark.parametrize("tile", ["auto", 64])
def test_pinv_of_whole_numbers_of_half_rank(device, dtype, tile):
    left, right = ((3 * gaussian((200, 4, 2), dtype, seed)).round() for seed in (0, 1))
    a = left @ right.mT
    with tiles(tile):
        found = mg.pinv(a).compute()
    assert_allclose(found, np.linalg.pinv(a), atol=1e-6, strict=True)


@singles
def test_small_values_that_numpy_keeps_are_kept(one_call, dtype):
    a, b = np.diag([1, 1e-4, 1e-9, 0]).astype(dtype), np.ones(4, dtype)
    for options in {}, {"hermitian": True}, {"rtol": None}, {"rcond": np.array(1e-15)}:
        assert_allclose(
            mg.pinv(a, **options), np.linalg.pinv(a, **options), 1e-6, 1e-3, strict=True
        )
    for rcond in None, -1:
        found, wanted = mg.lstsq(a, b, rcond), np.linalg.lstsq(a, b, rcond)
        assert_allclose(found.x, wanted[0], 1e-6, 1e-3, strict=True)
        assert found.rank.compute() == wanted[2] == 3


@pytest.mark.parametrize(("dtype", "mean"), [("f4", 288), ("c8", 288), ("f8", 1e9)])
@pytest.mark.parametrize(("count", "chunks"), [((), -1), ((), 150), ((2,), -1)])
def test_truncated_values_beside_a_large_mean(device, dtype, mean, count, chunks):
    a = gaussian((*count, 400, 300), dtype) + np.dtype(dtype).type(mean)
    wanted, lazy = np.linalg.svdvals(a.astype(complex))[..., :3], da.from_array(a, chunks)
    rounding = np.finfo(dtype).eps * wanted.max()
    assert_allclose(mg.svd_truncated(lazy, 3).S, wanted, 10 * np.finfo(dtype).eps, rounding)
    loose = mg.svd_truncated(lazy, 3, tol=1e-2).residuals.compute()
    assert 100 * np.finfo(dtype).eps < loose.max() <= 1e-2


def test_zero_and_one_are_taken_literally(one_call):
    a = np.diag([1, 1e-30])
    assert [mg.lstsq(a, [1, 1], rcond).rank.compute() for rcond in (0, None, 1)] == [2, 1, 0]
