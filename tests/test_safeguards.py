"""Jitter, pivoted Cholesky and min_rcond, for matrices that are singular or nearly so."""

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal

import mgsolve as mg
from tests.matrices import (
    THRESHOLD,
    adjoint,
    cholesky_ratio,
    gaussian,
    host,
    ldexp,
    positive,
    tiles,
)


def test_only_a_matrix_that_fails_gets_jitter_and_no_more_than_it_needs(strategy, dtype):
    eps, a = float(np.finfo(dtype).eps), positive((6, 4, 4), dtype)
    a[1], a[2], a[3] = np.diag([3, 3, 2, 0]), np.diag([3, 3, 2, -300 * eps]), -a[3]
    a[4, 2, 1] = np.nan
    f = mg.Cholesky(da.from_array(a, (4, 4, 4)), jitter="auto", errors="nan")
    lower, added, info = map(host, dask.compute(f.L, f.jitter, f.info))
    assert info.tolist() == [0, 0, 0, 1, mg.NOT_FINITE, 0]
    assert_allclose(added, [0, 8 * eps, 800 * eps, 0, 0, 0], rtol=1e-4)
    assert (
        cholesky_ratio((a + added[:, None, None] * np.eye(4))[info == 0], lower[info == 0])
        < THRESHOLD
    )


@pytest.mark.parametrize("count", [1, 200])
@pytest.mark.parametrize("power", [0, -1030])
def test_given_amounts_are_tried_in_turn(strategy, count, power):
    a = np.tile(np.eye(3), (count, 1, 1))
    a[0, 2, 2] = -0.3
    f = mg.Cholesky(ldexp(a, power), jitter=ldexp(np.array([0.125, 0.5, 2]), power))
    assert ldexp(host(f.jitter), -power).tolist() == [0.5] + [0] * (count - 1)
    assert_allclose(ldexp(host(f.L)[0], -power // 2) ** 2, a[0] + np.eye(3) / 2)


def test_jitter_on_several_workers_and_through_a_store(client, tmp_path):
    x = np.linspace(0, 1, 24)
    a = np.exp(-((x[:, None] - x) ** 2))
    with tiles(8):
        f = mg.Cholesky(a, jitter="auto").persist()
    f.extend(np.zeros(24), 1).save(tmp_path)
    added = host(mg.load(tmp_path).jitter)
    assert 0 < added < 1e-12
    assert cholesky_ratio(a + added * np.eye(24), host(f.L)) < THRESHOLD


def test_a_failure_names_the_remedies():
    with pytest.raises(mg.LinAlgError, match=r'jitter="auto".*cholesky_pivoted.*assume_a="gen"'):
        mg.solve(-np.eye(2), np.ones(2), assume_a="pos").compute()
    for bad in "on", -1, [[1]], np.nan, True:
        with pytest.raises(ValueError, match="amounts to try"):
            mg.Cholesky(np.eye(2), jitter=bad)


@pytest.mark.parametrize("k", [0, 2, 7])
def test_pivoted_cholesky_is_lapacks(strategy, dtype, k):
    a = positive((2, 7, 7), dtype)
    lower, piv, rank = map(
        host, dask.compute(*mg.cholesky_pivoted(np.tril(a) + np.triu(a * np.nan, 1), k))
    )
    assert rank.tolist() == [k, k]
    for matrix, ours, order in zip(a, lower, piv, strict=True):
        factor, theirs, *_ = scipy.linalg.get_lapack_funcs("pstrf", dtype=dtype)(matrix, lower=1)
        assert_array_equal(order[:k], theirs[:k] - 1)
        assert sorted(order) == list(range(7))
        assert_allclose(ours[theirs - 1], np.tril(factor)[:, :k], atol=100 * np.finfo(dtype).eps)


def test_pivoted_cholesky_finds_each_rank(strategy, dtype):
    x = gaussian((4, 20, 18), dtype) * (np.arange(18) < np.array([0, 1, 5, 18])[:, None, None])
    a = x @ adjoint(x)
    with tiles(7 if strategy == "blocked" else "auto"):
        lower, _, rank = map(host, dask.compute(*mg.cholesky_pivoted(a, 20, tol=1e-3)))
    assert rank.tolist() == [0, 1, 5, 18]
    assert not (lower * (np.arange(20) >= rank[:, None, None])).any()
    assert_allclose(lower @ adjoint(lower), a, atol=2000 * np.finfo(dtype).eps)


def test_pivoted_cholesky_of_a_kernel_on_several_workers(client):
    x = np.linspace(0, 1, 30)
    a = np.exp(-((x[:, None] - x) ** 2))
    with tiles(10):
        lower, _, rank = dask.compute(*mg.cholesky_pivoted(a, 30))
    assert 8 < rank < 13
    assert_allclose(lower @ lower.T, a, atol=1e-13)


def test_pivoted_cholesky_fails_for_what_is_not_semidefinite(strategy):
    a = np.array([np.ones((2, 2)), [[1, 2], [2, 1]], [[0, 1], [1, 0]], [[1, 0], [np.nan, 1]]])
    lower, _, rank = map(host, dask.compute(*mg.cholesky_pivoted(a, 2, errors="nan")))
    assert rank.tolist() == [1, -1, -1, -1]
    assert np.isnan(lower[1:]).all()
    with pytest.raises(mg.LinAlgError, match="not positive semidefinite"):
        mg.cholesky_pivoted(a[1], 1).L.compute()
    with pytest.raises(ValueError, match="from 0 to n = 2"):
        mg.cholesky_pivoted(a, 3)


@pytest.mark.parametrize("call", ["gen", "pos", "inv"])
def test_min_rcond(strategy, call):
    a = np.stack([np.eye(6) + 0.1, scipy.linalg.hilbert(6), np.zeros((6, 6))])

    def run(**options):
        return host(
            mg.inv(a, **options)
            if call == "inv"
            else mg.solve(a, np.eye(6), assume_a=call, **options)
        )

    with pytest.raises(mg.LinAlgError, match="numerically singular") as caught:
        run(min_rcond=1e-6)
    assert caught.value.info.tolist() == [mg.ILL_CONDITIONED, 1]
    assert np.isnan(run(min_rcond=1e-6, errors="nan")).all((1, 2)).tolist() == [False, True, True]
    assert_allclose(run(min_rcond=1e-9, errors="nan")[:2], np.linalg.inv(a[:2]), rtol=1e-7)
    with pytest.raises(ValueError, match="0 or more"):
        run(min_rcond=-1)
