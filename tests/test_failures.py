"""A numerical failure is data, and never passes for a result."""

import pickle

import dask
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import get_lapack_funcs

import mgsolve as mg
from tests.matrices import gaussian, positive, tiles

ONE_BAD = np.stack([np.eye(2), np.ones((2, 2)), 2 * np.eye(2)])

RESULTS = {
    "L": lambda a, errors: mg.Cholesky(a, errors=errors).L,
    "cholesky solve": lambda a, errors: mg.Cholesky(a, errors=errors).solve(np.ones(5)),
    "solve_lower": lambda a, errors: mg.Cholesky(a, errors=errors).solve_lower(np.ones(5)),
    "logdet": lambda a, errors: mg.Cholesky(a, errors=errors).logdet(),
    "cholesky inv": lambda a, errors: mg.Cholesky(a, errors=errors).inv(),
    "cholesky rcond": lambda a, errors: mg.Cholesky(a, errors=errors).rcond(),
    "lu": lambda a, errors: mg.LU(a, errors=errors).lu,
    "lu solve": lambda a, errors: mg.LU(a, errors=errors).solve(np.ones(5), "T"),
    "lu rcond": lambda a, errors: mg.LU(a, errors=errors).rcond(),
    "solve": lambda a, errors: mg.solve(a, np.ones(5), errors=errors),
    "triangular": lambda a, errors: mg.solve_triangular(a, np.ones(5), errors=errors),
    "inv": lambda a, errors: mg.inv(a, errors=errors),
    "det": lambda a, errors: mg.det(a, errors=errors),
    "sign": lambda a, errors: mg.slogdet(a, errors=errors).sign,
    "logabsdet": lambda a, errors: mg.slogdet(a, errors=errors).logabsdet,
    "Q": lambda a, errors: mg.qr(a[..., 1:], "complete", errors=errors).Q,
    "R": lambda a, errors: mg.qr(a[..., 4:], "complete", errors=errors).R,
    "tau": lambda a, errors: mg.qr(a, "raw", errors=errors)[1],
    "apply_q": lambda a, errors: mg.QR(a, errors=errors).apply_q(np.ones(5)),
    "qr solve": lambda a, errors: mg.QR(a, errors=errors).solve(np.ones(5)),
    "eigenvectors": lambda a, errors: abs(mg.eigh(a, errors=errors).eigenvectors),
    "eigvalsh": lambda a, errors: mg.eigvalsh(a, errors=errors),
    "eigvalsh of b": lambda a, errors: mg.eigvalsh(np.eye(5), b=a, errors=errors),
    "U": lambda a, errors: abs(mg.svd(a[..., 3:], errors=errors).U),
    "Vh": lambda a, errors: abs(mg.svd(a[..., 3:, :], errors=errors).Vh),
    "svdvals": lambda a, errors: mg.svdvals(a, errors=errors),
    "lstsq": lambda a, errors: mg.lstsq(a[..., 4:], np.ones(5), errors=errors).x,
    "residuals": lambda a, errors: mg.lstsq(a[..., 2:], np.ones(5), errors=errors).residuals,
    "pinv": lambda a, errors: mg.pinv(a, errors=errors),
}


def test_one_bad_matrix_leaves_the_others(strategy):
    f = mg.LU(ONE_BAD, errors="nan")
    x, info = dask.compute(f.solve([2, 4]), f.info)
    assert_array_equal(info, np.array([0, 2, 0], np.int32), strict=True)
    assert_array_equal(x, [[2, 4], [np.nan, np.nan], [1, 2]])


def test_a_singular_lu_is_still_a_factorization(strategy):
    f = mg.LU(ONE_BAD)
    assert_array_equal(f.lu[1], [[1, 1], [1, 0]])
    assert_array_equal(f.piv[1], [0, 1])
    assert_allclose(mg.det(ONE_BAD), [1, 0, 4])
    assert [x[1] for x in dask.compute(*f.slogdet())] == [0, -np.inf]
    assert_allclose(f.rcond(), [1, 0, 1])
    for result in f.solve([1, 1]), f.inv(), mg.solve(ONE_BAD, [1, 1]):
        with pytest.raises(mg.LinAlgError, match=r"at \(1,\) is singular: pivot 2"):
            result.compute()


def test_the_index_counts_through_the_whole_matrix(strategy):
    assert mg.Cholesky(np.diag([1, 1, 1, -1])).info.compute() == 4


@pytest.mark.parametrize("k", range(7))
@pytest.mark.parametrize("tile", ["auto", 3])
def test_info_is_lapacks_wherever_the_failure_is_planted(device, dtype, tile, k):
    definite, general = positive((7, 7), dtype), gaussian((7, 7), dtype)
    definite[k, k] = definite[-1, -1] = -1
    general[:, k] = general[:, -1] = 0
    potrf, getrf, trtrs = get_lapack_funcs(("potrf", "getrf", "trtrs"), dtype=dtype)
    with tiles(tile):
        assert mg.Cholesky(definite).info.compute() == potrf(definite, lower=True)[1] == k + 1
        assert mg.LU(general).info.compute() == getrf(general)[2] == k + 1
        with pytest.raises(mg.LinAlgError, match="diagonal entry") as caught:
            mg.solve_triangular(general, np.ones(7, dtype)).compute()
    assert caught.value.info.tolist() == [trtrs(general, np.ones(7, dtype))[1]]


@pytest.mark.parametrize("bad", [np.nan, np.inf, complex(0, -np.inf)])
def test_not_finite_anywhere_that_is_read(strategy, bad):
    a = np.stack([positive((5, 5), "complex128" if isinstance(bad, complex) else "float64")] * 26)
    a[:25][np.arange(25), *np.divmod(np.arange(25), 5)] += bad
    read = np.tri(5, k=-isinstance(bad, complex), dtype=int)
    assert mg.LU(a).info.compute().tolist() == [mg.NOT_FINITE] * 25 + [0]
    assert mg.Cholesky(a).info.compute().tolist() == [*(read.ravel() * mg.NOT_FINITE), 0]


@pytest.mark.parametrize("n", [4, 700])
def test_a_matrix_of_nothing_but_nan(device, n):
    a = np.full((n, n), np.nan)
    with tiles(n // 2):
        assert mg.LU(a).info.compute() == mg.Cholesky(a).info.compute() == mg.NOT_FINITE
    assert np.isnan(mg.solve(a, np.ones(n), errors="nan").compute()).all()


def test_not_finite_outranks_an_earlier_failure(strategy):
    a = np.diag([0, 1, 1, np.nan])
    assert mg.LU(a).info.compute() == mg.Cholesky(a).info.compute() == mg.NOT_FINITE


def test_finite_input_that_overflows_is_not_called_not_finite(strategy):
    a = np.array([[1e-300, 0, 0], [0, 1, 0], [1e300, 0, 1]])
    assert mg.Cholesky(a).info.compute() == 3
    assert mg.LU(np.tri(3) * 1.7e308).info.compute() == 0


@pytest.mark.parametrize("name", RESULTS)
def test_every_result_is_gated(strategy, name):
    good = positive((2, 3, 5, 5))
    a = good.copy()
    a[1, 2, 4, 4] = np.nan
    lazy = da.from_array(a, (1, 2, 5, 5))
    result = RESULTS[name](lazy, "raise")
    with pytest.raises(mg.LinAlgError, match="holds NaN or inf") as caught:
        result[(1, 2, 0, -1)[: result.ndim]].compute()
    assert (caught.value.indices, caught.value.info.tolist()) == ([(1, 2)], [mg.NOT_FINITE])
    found, wanted = dask.compute(RESULTS[name](lazy, "nan"), RESULTS[name](good, "raise"))
    wanted[1, 2] = np.nan
    assert_allclose(found, wanted, atol=1e-15)


def test_pivots_are_gated_too(strategy):
    a = np.array([[1, np.nan, 0], [2, 1, 1], [5, 0, 1]])
    with pytest.raises(mg.LinAlgError):
        mg.LU(a).piv.compute()
    assert mg.LU(a, errors="nan").piv.compute().tolist() == [0, 1, 2]


def test_a_failure_marks_all_the_sides_that_it_was_broadcast_over(strategy):
    x = mg.solve(ONE_BAD, np.ones((4, 1, 2, 3)), errors="nan").compute()
    assert_array_equal(np.isnan(x).mean((0, 2, 3)), [0, 1, 0])


def test_nan_in_b_stays_in_its_own_column(strategy):
    b = np.ones((5, 3))
    b[2, 1] = np.nan
    assert np.isnan(mg.solve(positive((5, 5)), b).compute()).mean(0).tolist() == [0, 1, 0]


def test_the_error_is_numpys_and_pickles():
    with pytest.raises(np.linalg.LinAlgError) as caught:
        mg.cholesky(-np.eye(2)).compute()
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), copy.indices, copy.info.tolist()) == (mg.LinAlgError, [()], [1])
    assert str(copy) == str(caught.value)
    assert 'errors="nan"' in str(copy)


def test_device_error_pickles():
    copy = pickle.loads(pickle.dumps(mg.DeviceError("xpotrf", "INVALID_VALUE (3)", "H100")))
    assert (copy.call, copy.status, copy.gpu) == ("xpotrf", "INVALID_VALUE (3)", "H100")
    assert str(copy) == "xpotrf failed on H100: INVALID_VALUE (3)"


def test_report_and_check_cover_the_whole_batch(strategy):
    a = np.tile(np.eye(2), (3, 20, 1, 1))
    a[2, 1, 1, 1], a[0, 19, 0, 0], a[1, 0, 1, 0], a[1, 18, 1, 1] = -1, 0, np.inf, 0
    f = mg.Cholesky(da.from_array(a, (2, 1, 2, 2)), errors="nan")
    report = f.report()
    assert report.counts == {mg.NOT_FINITE: 1, 0: 56, 1: 1, 2: 2}
    assert (report.indices, report.info) == ([(0, 19), (1, 0), (1, 18), (2, 1)], [1, -1, 2, 2])
    assert "4 of 60 matrices failed" in repr(report)
    with pytest.raises(mg.LinAlgError, match="3 more") as caught:
        f.check()
    assert caught.value.indices == report.indices
    mg.Cholesky(a[0, :19]).check()


def test_a_report_of_very_many_failures_stays_small():
    report = mg.LU(da.zeros((5000, 1, 1), chunks=(700, 1, 1))).report()
    assert report.counts == {1: 5000}
    assert report.indices == [(i,) for i in range(1000)]
