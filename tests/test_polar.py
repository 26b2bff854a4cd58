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
    gaussian,
    host,
    orthogonality_ratio,
    product_ratio,
    spectral_types,
    tiles,
)


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("shape", [(1, 1), (3, 3), (20, 20), (23, 9), (4, 13)])
def test_lapacks_types(strategy, dtype, shape, side):
    a = spectral_types(*shape, dtype)
    with tiles(12 if strategy == "blocked" else "auto"):
        u, p = map(host, dask.compute(*mg.polar(a, side)))
    assert u.dtype == p.dtype == dtype
    assert product_ratio(a, *((u, p) if side == "right" else (p, u))) < THRESHOLD
    assert orthogonality_ratio(u if shape[0] >= shape[1] else adjoint(u)) < THRESHOLD
    assert_array_equal(p, adjoint(p))
    w = np.linalg.eigvalsh(p.astype(complex))
    assert (w[:, 0] >= -THRESHOLD * np.finfo(dtype).eps * w[:, -1]).all()


@pytest.mark.parametrize("chunks", [-1, (7, 3), (1, 5)])
def test_as_scipy_in_any_chunks(xp, chunks):
    a = np.arange(60).reshape(12, 5) ** 5 % 17
    found = dask.compute(*mg.polar(da.from_array(xp.asarray(a), chunks, asarray=False)))
    for ours, theirs in zip(found, scipy.linalg.polar(a), strict=True):
        assert isinstance(ours, xp.ndarray)
        assert_allclose(host(ours), theirs, atol=1e-12)


@pytest.mark.parametrize("shape", [(0, 0), (3, 0), (0, 3), (0, 2, 2)])
def test_empty(strategy, shape):
    u, p = map(host, mg.polar(np.ones(shape)))
    assert (u.shape, p.shape) == (shape, (*shape[:-2], shape[-1], shape[-1]))
    assert not p.any()


def test_bad_input(strategy):
    a = gaussian((3, 4, 4))
    a[1, 2, 3] = np.nan
    for x in mg.polar(a, errors="nan"):
        assert_array_equal(np.isnan(host(x)).any((1, 2)), [False, True, False])
    with pytest.raises(mg.LinAlgError, match="NaN"):
        mg.polar(a).p.compute()
    with pytest.raises(ValueError, match="side='up'"):
        mg.polar(a, "up")


def test_on_several_workers(client):
    a = gaussian((30, 12), "complex128")
    with tiles(8):
        assert_allclose(dask.compute(*mg.polar(a))[0], scipy.linalg.polar(a)[0], atol=1e-13)
