import dask
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mgsolve as mg
from tests.matrices import (
    THRESHOLD,
    adjoint,
    gaussian,
    host,
    orthogonality_ratio,
    spectral_types,
    tiles,
)


def check(a, k, result, tol):
    u, s, vh, residuals = map(host, dask.compute(*result))
    eps, a = np.finfo(u.dtype).eps, a.astype(complex)
    assert (u.shape, vh.shape) == (result.U.shape, result.Vh.shape)
    wanted = np.linalg.svdvals(a)[..., :k]
    largest = np.where(wanted[..., :1] == 0, 1, wanted[..., :1])
    assert_allclose(s / largest, wanted / largest, atol=tol + 50 * eps)
    defects = a @ adjoint(vh) - u * s[..., None, :], adjoint(a) @ u - adjoint(vh) * s[..., None, :]
    true = np.maximum(*(np.linalg.norm(x / largest[..., None], axis=-2) for x in defects))
    assert_allclose(residuals, true, atol=50 * eps)
    assert (residuals <= tol).all()
    assert max(orthogonality_ratio(u), orthogonality_ratio(adjoint(vh))) < THRESHOLD


@pytest.mark.parametrize(("m", "n", "k"), [(70, 50, 5), (30, 80, 3), (9, 4, 4), (1, 1, 1)])
def test_lapacks_types(strategy, dtype, m, n, k):
    a = spectral_types(m, n, dtype)
    with tiles(32 if strategy == "blocked" else "auto"):
        check(a, k, mg.svd_truncated(a, k), np.finfo(dtype).eps ** 0.5)


@pytest.mark.parametrize("chunks", [(100, 50), (7, 200), ((1, 0, 299), (30, 170))])
def test_a_flat_spectrum_in_any_chunks(xp, chunks):
    a = (gaussian((300, 200)) * 100).astype(int if chunks[0] == 7 else float)
    check(
        a,
        6,
        mg.svd_truncated(da.from_array(xp.asarray(a), chunks, asarray=False), 6, tol=1e-11),
        1e-11,
    )


def test_the_seed():
    a = gaussian((80, 60))
    u = [mg.svd_truncated(a, 2, tol=1e-3, seed=seed).U.compute() for seed in (0, 0, 1, None)]
    assert [np.array_equal(u[0], x) for x in u] == [True, True, False, False]


def test_a_missed_tolerance_is_a_failure(strategy):
    a = gaussian((2, 80, 60))
    a[1, 3, 3] = np.inf
    with tiles(50 if strategy == "blocked" else "auto"):
        with pytest.raises(mg.LinAlgError, match="3 singular triplets that miss") as caught:
            mg.svd_truncated(a, 3, tol=1e-20).S.compute()
        assert_array_equal(caught.value.info, [3, mg.NOT_FINITE])
        assert np.isnan(host(mg.svd_truncated(a[0], 3, tol=1e-20, errors="nan").U)).all()
        assert_array_equal(np.isnan(host(mg.svd_truncated(a, 3, errors="nan").S)).any(-1), [0, 1])


@pytest.mark.parametrize(
    "bad", [{"k": 0}, {"k": 5}, {"k": 1.0}, {"tol": 0}, {"tol": np.nan}, {"seed": -1}]
)
def test_bad_options(bad):
    with pytest.raises(ValueError, match=f"{next(iter(bad))}=.* is not an option"):
        mg.svd_truncated(np.ones((4, 6)), **{"k": 1} | bad)


def test_on_several_workers_the_chunks_stay_where_they_are(client):
    a = gaussian((1200, 40)) * 0.3 ** np.arange(40) @ gaussian((40, 800))
    lazy = da.from_array(a, (600, 400)).map_blocks(np.copy).persist()
    check(a, 2, mg.svd_truncated(lazy, 2), 1.5e-8)
    assert mg.ledger()[-1].bytes_moved < a.nbytes / 2
