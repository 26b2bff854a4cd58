"""Stacks of small matrices at every size, where a GPU has a kernel of its own for each."""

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
    assert_eigh,
    assert_qr,
    assert_svd,
    cholesky_ratio,
    gaussian,
    host,
    lapack_types,
    lu_ratio,
    op,
    positive,
    solve_ratio,
    spectral_types,
)
from tests.test_known_cases import LAYOUTS

every_size = pytest.mark.parametrize("n", [*range(1, 34), 47, 64, 90, 128, 150])


def local(xp, name, *arrays):
    """Its results, from a stack of two copies, because a few matrices would go to the libraries."""
    found = getattr(mg.local, name)(*(xp.asarray(np.concatenate([x, x])) for x in arrays))
    return [host(x)[len(arrays[0]) :] for x in found]


def sound(xp, name, *arrays):
    *found, info = local(xp, name, *arrays)
    assert not info.any()
    return found


def assert_orthogonal_factorizations(xp, a):
    assert_qr(a, *sound(xp, "qr", a))
    assert_svd(a, *sound(xp, "svd", a))


@every_size
def test_cholesky(xp, dtype, n):
    a = lapack_types(n, dtype, definite=True)
    given = np.where(np.tri(n, dtype=bool), a, np.nan)
    broken = np.stack([a[2]] * 5)
    for matrix, k in zip(broken, (0, n // 2, n - 1), strict=False):
        matrix[k, k] = -1
    broken[3, -1, 0], broken[4, -1, -1] = np.nan, np.inf
    lower, info = local(xp, "cholesky", np.concatenate([broken, given]))
    assert info.tolist() == [1, n // 2 + 1, n, mg.NOT_FINITE, mg.NOT_FINITE] + [0] * len(a)
    assert np.isnan(lower[:5]).all()
    assert cholesky_ratio(a, lower[5:]) < THRESHOLD


@every_size
def test_lu_and_solve(xp, dtype, n):
    a = np.concatenate([gaussian((2, n, n), dtype), lapack_types(n, dtype, definite=False)])
    singular = np.stack([a[0]] * 4)
    singular[0, :, 0] = singular[1, :, n // 2] = singular[2, :, -1] = singular[3] = 0
    both, codes = np.concatenate([a, singular]), [0] * len(a) + [1, n // 2 + 1, n, 1]
    lu, piv, info = local(xp, "lu", both)
    assert info.tolist() == codes
    assert lu_ratio(both, lu, piv) < THRESHOLD
    if dtype.char in "dD":  # In single precision a near tie may go either way.
        assert_array_equal(piv[:2], [scipy.linalg.lu_factor(x)[1] for x in a[:2]])
    b = both @ gaussian((n, 1), dtype)
    x, info = local(xp, "solve", both, b)
    assert info.tolist() == codes
    assert solve_ratio(a, x[: len(a)], b[: len(a)]) < THRESHOLD
    assert np.isnan(x[len(a) :]).all()


@every_size
def test_solves_from_a_factor(device, dtype, n):
    general, definite = (np.tile(lapack_types(n, dtype, x), (2, 1, 1)) for x in (False, True))
    f, g = mg.LU(general).persist(), mg.Cholesky(definite)
    for trans in "NTC":
        b = op(general, trans) @ gaussian((n, 9), dtype)
        assert solve_ratio(op(general, trans), f.solve(b, trans).compute(), b) < THRESHOLD
    b = definite @ gaussian((n, 2), dtype)
    assert solve_ratio(definite, g.solve(b).compute(), b) < THRESHOLD


@every_size
def test_eigh(xp, dtype, n):
    a = spectral_types(n, n, dtype, hermitian=True)
    assert_eigh(a, *sound(xp, "eigh", np.where(np.tri(n, dtype=bool), a, np.nan)))


@every_size
def test_qr_and_svd(xp, dtype, n):
    assert_orthogonal_factorizations(xp, spectral_types(n, n, dtype))


@pytest.mark.parametrize(
    "shape", [(1, 9), (9, 1), (5, 3), (2, 30), (40, 7), (300, 4), (33, 70), (512, 20)]
)
def test_rectangles(xp, dtype, shape):
    assert_orthogonal_factorizations(xp, spectral_types(*shape, dtype))


@pytest.mark.parametrize("n", [2, 3, 4, 9, 30])
def test_the_iterations_converge_on_awkward_matrices(xp, dtype, n):
    rng, shape, real = np.random.default_rng(n), (4000 // n**2 + 20, n, n), np.finfo(dtype)
    a, eye = gaussian(shape, np.result_type(dtype, float)), np.eye(n)
    band, decades = np.tri(n, k=1) - np.tri(n, k=-2), 0.45 * np.log10(float(real.max))
    sizes, grades = (10 ** rng.uniform(-decades, 0, x) for x in (shape, (len(a), n, 1)))
    kinds = [rng.integers(-1, 2, shape), rng.integers(-2, 3, shape) * band, a * sizes]
    kinds += [a * band * sizes, a * np.triu(band) * sizes, a * (band - eye) * sizes]
    kinds += [a * grades * grades.swapaxes(1, 2), a * (rng.random(shape) < 1.5 / n)]
    kinds += [eye + 5 * float(real.eps) * a, a[..., :1] * np.ones(n)]
    a = np.concatenate(kinds).astype(dtype)
    assert_orthogonal_factorizations(xp, a)
    a = np.tril(a, -1) + adjoint(np.tril(a, -1)) + a.real * eye.astype(dtype)
    assert_eigh(a, *sound(xp, "eigh", a))


def test_small_values_keep_their_digits(xp):
    block = np.array([[2.0, 1], [1, 2]])
    a = scipy.linalg.block_diag(block, 1e-40 * block)[None]
    wanted = [1e-40, 3e-40, 1, 3]
    assert_allclose(sound(xp, "eigh", a)[0], [wanted], rtol=1e-14)
    assert_allclose(sound(xp, "svd", a)[1], [wanted[::-1]], rtol=1e-14)


@pytest.mark.gpu
def test_subnormal_numbers_are_not_flushed(cupy):
    tiny = np.float32(2.0**-140)
    a = np.array([[[4, 0], [0, 9]]], "f4") * tiny
    assert_array_equal(sound(cupy, "cholesky", a)[0], np.sqrt(a))
    assert_array_equal(sound(cupy, "solve", a, a[..., :1])[0], [[[1], [0]]])
    assert_array_equal(sound(cupy, "eigh", a)[0], [[4 * tiny, 9 * tiny]])
    assert_array_equal(sound(cupy, "svd", a)[1], [[9 * tiny, 4 * tiny]])


@pytest.mark.gpu
@pytest.mark.parametrize("n", [3, 12, 47])
def test_equal_rows_cancel_exactly(cupy, dtype, n):
    a = gaussian((50, n, n), dtype)
    a[:, -1] = a[:, 0]
    assert (local(cupy, "lu", a)[-1] == n).all()


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("n", [3, 12, 47])
def test_any_layout_gives_the_same_bits_and_stays_unchanged(xp, layout, n):
    a, b = positive((2, 35, n, n)), gaussian((2, 35, n, 1))
    given = [LAYOUTS[layout](xp, xp.asarray(x)) for x in (a, b)]
    before = [x.copy() for x in given]
    for name in mg.local.__all__:
        call, count = getattr(mg.local, name), 2 if name == "solve" else 1
        clean = map(xp.ascontiguousarray, given[:count])
        for found, wanted in zip(call(*given[:count]), call(*clean), strict=True):
            assert_array_equal(host(found), host(wanted))
    assert all((x == y).all() for x, y in zip(given, before, strict=True))


@pytest.mark.parametrize("n", [3, 12, 47, 128])
def test_failures_leave_their_neighbours_alone(xp, n):
    a = positive((70, n, n))
    spoiled, failed = a.copy(), np.arange(70) % 9 == 0
    spoiled[failed, -1, 0] = np.resize([np.nan, np.inf, -np.inf], failed.sum())
    for name in "cholesky", "lu", "qr", "eigh", "svd":
        *found, info = local(xp, name, spoiled)
        assert_array_equal(info, failed * mg.NOT_FINITE)
        for ours, clean in zip(found, sound(xp, name, a), strict=True):
            assert_array_equal(ours[~failed], clean[~failed])
            assert ours.dtype.kind == "i" or np.isnan(ours[failed]).all()


@pytest.mark.parametrize("shape", [(3, 3), (12, 12), (47, 47), (40, 7), (3, 5)])
def test_the_lazy_functions_agree_with_numpy(device, shape):
    a, b = gaussian((6, *shape), "complex128"), gaussian((6, shape[0], 2), seed=1)
    lazy = da.from_array(a, (3, -1, -1))
    pairs = [*zip(mg.qr(lazy), np.linalg.qr(a), strict=True)]
    pairs += zip(mg.qr(lazy, "raw"), np.linalg.qr(a, "raw"), strict=True)
    pairs += [
        (mg.svdvals(lazy), np.linalg.svdvals(a)),
        (mg.lstsq(lazy, b).x, np.linalg.pinv(a) @ b),
    ]
    if shape[0] == shape[1]:
        pairs += zip(mg.slogdet(lazy), np.linalg.slogdet(a), strict=True)
        pairs += [(mg.inv(lazy), np.linalg.inv(a)), (mg.eigvalsh(lazy), np.linalg.eigvalsh(a))]
        pairs += [(mg.solve(lazy, b), np.linalg.solve(a, b))]
    for ours, theirs in pairs:
        assert_allclose(ours.compute(), theirs, rtol=1e-10, atol=1e-12, strict=True)
    assert_svd(a, *dask.compute(*mg.svd(lazy, full_matrices=False)))
