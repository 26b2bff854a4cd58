"""LAPACK's acceptance ratios, over its matrix types and on public matrices."""

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.linalg

import mgsolve as mg
from tests.matrices import (
    SIZES,
    THRESHOLD,
    adjoint,
    cholesky_ratio,
    gaussian,
    inverse_ratio,
    lapack_types,
    lu_ratio,
    norm,
    op,
    public_matrix,
    solve_ratio,
    tiles,
)


@pytest.fixture(params=["batched", "blocked", "alone"])
def inputs(request, device, n):
    """Split a stack as the strategy needs. Alone, each matrix goes to the unbatched routines."""
    with tiles("auto" if request.param == "batched" else max(n // 3, 1)):
        if request.param == "alone":
            with tiles(max(n // 2, 1)):
                yield lambda a: da.from_array(a, (1, -1, -1))
        else:
            yield da.from_array


def assert_estimates(rcond, a):
    """The estimate is a true upper bound, as far as the inverse can be trusted, and a close one."""
    if a.size == 0:
        assert (rcond == 1).all()
        return
    wide = a.astype(np.result_type(a.dtype, float))
    wide /= norm(wide)[..., None, None]
    ratio = rcond * norm(np.linalg.inv(wide))
    trusted = rcond > 1e3 * np.finfo(a.dtype).eps
    assert (ratio[trusted] > 0.99).all()
    assert ((ratio > 1 / THRESHOLD) & (ratio < THRESHOLD)).all()


@pytest.mark.parametrize("n", SIZES)
def test_cholesky(inputs, dtype, n):
    a = lapack_types(n, dtype, definite=True)
    b = a @ gaussian((n, 2), dtype)
    f = mg.Cholesky(inputs(a))
    info, lower, x, inverse, rcond = dask.compute(f.info, f.L, f.solve(b), f.inv(), f.rcond())
    assert not info.any()
    assert lower.dtype == x.dtype == inverse.dtype == dtype
    assert cholesky_ratio(a, lower) < THRESHOLD
    assert solve_ratio(a, x, b) < THRESHOLD
    assert inverse_ratio(a, inverse) < THRESHOLD
    assert_estimates(rcond, a)


@pytest.mark.parametrize("n", SIZES)
def test_lu(inputs, dtype, n):
    a = lapack_types(n, dtype, definite=False)
    f = mg.LU(inputs(a))
    info, lu, piv, inverse, rcond = dask.compute(f.info, f.lu, f.piv, f.inv(), f.rcond())
    assert not info.any()
    assert lu_ratio(a, lu, piv) < THRESHOLD
    assert inverse_ratio(a, inverse) < THRESHOLD
    assert_estimates(rcond, a)
    for trans in "NTC":
        b = op(a, trans) @ gaussian((n, 2), dtype)
        assert solve_ratio(op(a, trans), f.solve(b, trans).compute(), b) < THRESHOLD
    b = a @ gaussian((n, 2), dtype)
    assert solve_ratio(a, mg.solve(inputs(a), b).compute(), b) < THRESHOLD


@pytest.mark.parametrize("n", SIZES[1:])
def test_zero_columns_give_lapacks_info_and_a_valid_lu(inputs, dtype, n):
    a = np.stack([lapack_types(n, dtype, definite=False)[2]] * 5)
    a[0, :, 0] = a[1, :, n // 2] = a[2, :, -1] = a[3, :, n // 2 :] = a[4] = 0
    f = mg.LU(inputs(a))
    info, lu, piv, rcond = dask.compute(f.info, f.lu, f.piv, f.rcond())
    assert info.tolist() == [1, n // 2 + 1, n, n // 2 + 1, 1]
    assert lu_ratio(a, lu, piv) < THRESHOLD
    assert not rcond.any()


@pytest.mark.parametrize("shape", [(9, 4), (4, 9), (1, 5), (5, 1), (6, 3), (3, 6), (0, 3), (3, 0)])
@pytest.mark.parametrize("batch", [(), (3,)])
def test_rectangular_lu_is_scipys(strategy, batch, shape):
    a = gaussian((*batch, *shape), "complex128")
    f = mg.LU(a)
    lu, piv = dask.compute(f.lu, f.piv)
    assert (lu.shape, piv.shape) == (a.shape, (*batch, min(shape)))
    for index in np.ndindex(batch):
        expected = scipy.linalg.lu_factor(a[index])
        np.testing.assert_allclose(lu[index], expected[0], atol=1e-13)
        np.testing.assert_array_equal(piv[index], expected[1])


@pytest.mark.parametrize("trans", "NTC")
@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize("unit", [False, True])
def test_solve_triangular_reads_only_its_triangle(strategy, dtype, trans, lower, unit):
    a, b = gaussian((2, 7, 7), dtype) + 4 * np.eye(7, dtype=dtype), gaussian((7, 3), dtype, 1)
    read = np.tri(7, k=-unit, dtype=bool)
    read = read if lower else read.T
    x = mg.solve_triangular(np.where(read, a, np.nan), b, trans, lower, unit).compute()
    assert solve_ratio(op(a * read + unit * np.eye(7), trans), x, b) < THRESHOLD


@pytest.mark.parametrize("trans", "NTC")
def test_solve_lower(strategy, dtype, trans):
    f, b = mg.Cholesky(lapack_types(5, dtype, definite=True)[2]), gaussian(5, dtype)
    lower, x = dask.compute(f.L, f.solve_lower(b, trans))
    assert solve_ratio(op(lower, trans), x, b) < THRESHOLD


def test_determinants_are_numpys(strategy, dtype):
    a = gaussian((4, 7, 7), dtype)
    square = a @ adjoint(a) + np.eye(7, dtype=dtype)
    found = dask.compute(*mg.slogdet(a), mg.det(a), mg.Cholesky(square).logdet())
    wanted = *np.linalg.slogdet(a), np.linalg.det(a), np.linalg.slogdet(square).logabsdet
    for ours, theirs in zip(found, wanted, strict=True):
        assert ours.dtype == theirs.dtype
        np.testing.assert_allclose(ours, theirs, 1e3 * np.finfo(dtype).eps)


@pytest.mark.parametrize("tile", ["auto", "ragged"])
@pytest.mark.parametrize("name", ["west0067", "494_bus", "young1c"])
def test_public_matrices(device, name, tile):
    a = public_matrix(name)
    b = gaussian(len(a), a.dtype)
    with tiles(len(a) // 5 if tile == "ragged" else tile):
        f = mg.LU(a)
        lu, piv, x, inverse, rcond = dask.compute(f.lu, f.piv, f.solve(b), f.inv(), f.rcond())
        if name == "494_bus":
            g = mg.Cholesky(a)
            assert cholesky_ratio(a, g.L.compute()) < THRESHOLD
            assert solve_ratio(a, g.solve(b).compute(), b) < THRESHOLD
            assert g.rcond().compute() == pytest.approx(rcond)
    assert lu_ratio(a, lu, piv) < THRESHOLD
    assert solve_ratio(a, x, b) < THRESHOLD
    assert inverse_ratio(a, inverse) < THRESHOLD
    gecon = scipy.linalg.get_lapack_funcs("gecon", (a,))
    assert rcond == pytest.approx(gecon(lu, norm(a))[0])


@pytest.mark.parametrize("tile", ["auto", 20])
def test_the_singular_public_matrix_is_not_passed_off_as_sound(device, tile):
    a = public_matrix("gent113")
    with tiles(tile):
        f = mg.LU(a)
        lu, piv, rcond, info = dask.compute(f.lu, f.piv, f.rcond(), f.info)
    assert lu_ratio(a, lu, piv) < THRESHOLD
    assert rcond < np.finfo(float).eps
    # Which of its dependent columns cancels exactly is a matter of rounding.
    assert info == next(iter(np.flatnonzero(np.diag(lu) == 0) + 1), 0)
