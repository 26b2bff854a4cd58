"""lstsq, pinv and matrix_rank."""

import dask
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mgsolve as mg
from tests.matrices import gaussian, public_file, public_matrix, tiles

SHAPES = [(13, 2), (7, 4), (4, 4), (4, 7), (2, 13)]


def of_rank(shape, rank, dtype="float64"):
    """Small integers, so that the rank is exact in every dtype."""
    *batch, m, n = shape
    left, right = gaussian((*batch, m, rank), dtype), gaussian((*batch, rank, n), dtype, 1)
    return (4 * left).round() @ (4 * right).round()


def test_known_answers(strategy):
    x, residuals, rank, _ = dask.compute(*mg.lstsq(np.ones((4, 2)), [0, 1, 2, 3]))
    assert_allclose(x, [0.75, 0.75])
    assert rank == 1
    assert_allclose(residuals, [5])
    assert_allclose(mg.lstsq([[1, 1]], [2]).x, [1, 1])


@pytest.mark.parametrize("shape", [*SHAPES, (0, 2), (3, 0)])
@pytest.mark.parametrize("k", [(), (3,)])
def test_lstsq_is_numpys(strategy, dtype, shape, k):
    a, b = gaussian(shape, dtype), gaussian((shape[0], *k), dtype, 1)
    lazy = mg.lstsq(a, b)
    for x, ours, theirs in zip(lazy, dask.compute(*lazy), np.linalg.lstsq(a, b), strict=True):
        assert (x.shape, x.dtype) == (ours.shape, ours.dtype)
        assert_allclose(ours, theirs, atol=1e3 * np.finfo(dtype).eps, strict=True)


@pytest.mark.parametrize("shape", SHAPES)
def test_rank_deficient_stacks_get_the_least_norm(strategy, dtype, shape):
    rank = min(shape) // 2
    a, b = of_rank((3, *shape), rank, dtype), gaussian((2, 1, shape[0], 2), dtype, 2)
    a[1] = 0
    inverse, close = np.linalg.pinv(a, 1e-5), 1e3 * np.finfo(dtype).eps
    fit, f = mg.lstsq(a, b), mg.SVD(a)
    assert_allclose(fit.x, inverse @ b, atol=close)
    assert_allclose(f.solve(b), inverse @ b, atol=close)
    assert_allclose(mg.pinv(a, rtol=None), inverse, atol=close)
    for ranks in fit.rank, f.rank(), mg.matrix_rank(a):
        assert_array_equal(ranks, [rank, 0, rank])
    if shape[0] > shape[1]:
        assert_allclose(fit.residuals, (abs(b - a @ inverse @ b) ** 2).sum(-2), close)


@pytest.mark.parametrize(("n", "k"), [(1, 1), (7, 3), (40, 30)])
def test_a_long_problem_is_compressed_on_the_way_in(device, dtype, n, k):
    """Long enough for the GPU's streaming kernel, with columns of any size and a dependent one."""
    a, b = gaussian((30_011, n + 2), dtype), gaussian((30_011, k + 1), dtype, 1)
    a[:, 0], a[:, 1], b[20_000, k] = 1, 1, np.nan
    b[:, :k] += a.sum(1, keepdims=True)
    eps, tiny = np.finfo(dtype).eps, np.finfo(dtype).tiny
    wanted, _, _, values = np.linalg.lstsq(a, b[:, :k], 30_011 * eps)
    for scale in 1, tiny**0.7, tiny**-0.7:
        with tiles(10_000):
            assert mg.explain(mg.lstsq, a, b).strategy == "tree"
            fit = mg.lstsq(da.from_array(a * scale, (7000, 5)), b * scale)
        x, residuals, rank, s = dask.compute(*fit)
        assert rank == n + 1
        assert_allclose(x[:, :k], wanted, atol=100 * eps)
        assert np.isnan(x[:, k]).all()
        assert_allclose(s / scale, values, atol=100 * eps * values[0])
        if scale == 1:
            assert_allclose(
                residuals[:k], (abs(b[:, :k] - a @ wanted) ** 2).sum(0, float), 100 * eps
            )
    a[12_345, 1] = np.inf
    with tiles(10_000), pytest.raises(mg.LinAlgError, match="NaN or inf"):
        mg.lstsq(a, b).x.compute()
    with tiles(10_000):
        x, residuals, rank, s = dask.compute(*mg.lstsq(a, b[:, 0], errors="nan"))
    assert np.isnan([*x, *residuals, *s]).all()
    assert rank == -1


def test_cutoffs_are_numpys(one_call):
    a = np.stack([np.diag([10, 1e-3, 1e-9, 1e-16])] * 2)
    each = np.array([1e-2, 1e-6])
    for options in {}, {"rcond": 1e-6}, {"rtol": None}, {"rcond": each}, {"hermitian": True}:
        assert_allclose(mg.pinv(a, **options), np.linalg.pinv(a, **options))
    for options in {}, {"tol": 1e-2}, {"tol": each}, {"rtol": 5e-4}, {"rtol": list(each)}:
        assert_array_equal(mg.matrix_rank(a, **options), np.linalg.matrix_rank(a, **options))
    for rcond in None, -1, 1e-6, 1e-20:
        wanted = np.linalg.lstsq(a[0], np.ones(4), rcond)
        assert_allclose(mg.lstsq(a[0], np.ones(4), rcond).x, wanted[0])


def test_the_rank_of_a_vector_and_of_a_failure(strategy):
    assert [mg.matrix_rank(x).compute() for x in ([0, 2], [0, 0], 3)] == [1, 0, 1]
    a = np.stack([np.eye(2), np.full((2, 2), np.nan)])
    assert_array_equal(mg.matrix_rank(a, errors="nan"), [2, -1])
    with pytest.raises(mg.LinAlgError):
        mg.matrix_rank(a).compute()


@pytest.mark.parametrize("chunks", [-1, 40])
def test_gent113_gets_numpys_solution(device, chunks):
    a, b = public_matrix("gent113"), gaussian(113)
    x, _, rank, _ = dask.compute(*mg.lstsq(da.from_array(a, chunks), b))
    assert rank == 107
    assert_allclose(x, np.linalg.lstsq(a, b)[0], atol=1e-10)


@pytest.mark.parametrize(("name", "digits"), [("Longley", 10), ("Wampler1", 8)])
@pytest.mark.parametrize("tile", ["auto", 3, 7])
def test_nists_certified_coefficients(device, name, digits, tile):
    lines = public_file(f"{name}.dat").read_text("ascii").splitlines()
    certified = [float(line.split()[1]) for line in lines[30:45] if line.strip().startswith("B")]
    y, *columns = np.loadtxt(lines[60:], unpack=True)
    a = np.column_stack([y**0, *columns]) if name == "Longley" else np.vander(*columns, 6, True)
    with tiles(tile):
        x = mg.lstsq(da.from_array(a, (5, 4)), da.from_array(y, 6)).x
    assert_allclose(x, certified, 10.0**-digits)


def each_without_its_gaps(a, b):
    fits = [np.linalg.lstsq(a[~np.isnan(y)], y[~np.isnan(y)]) for y in b.T]
    return np.stack([fit[0] for fit in fits], -1), np.array([fit[2] for fit in fits])


def gappy(m, k):
    b = gaussian((m, k))
    b[np.random.default_rng(0).random((m, k)) < 0.3] = np.nan
    b[:, 0], b[1:, 1], b[:, 2] = np.nan, np.nan, 1
    return b


@pytest.mark.parametrize("shape", [(12, 3), (3, 5)])
def test_omit_drops_rows_for_each_column_alone(strategy, shape):
    a, b = gaussian(shape, seed=1), gappy(shape[0], 10)
    wanted, ranks = each_without_its_gaps(a, b)
    lazy = mg.lstsq(da.from_array(a, 2), da.from_array(b, (5, 4)), nan_policy="omit")
    x, residuals, rank, s = dask.compute(*lazy)
    assert [y.shape for y in lazy] == [x.shape, residuals.shape, (10,), (10, 3)]
    assert_allclose(x, wanted, atol=1e-12)
    assert_array_equal(rank, ranks)
    assert_allclose(s[2], np.linalg.svdvals(a))
    misfit = np.nansum((b - a @ x) ** 2, 0)
    assert_allclose(residuals, misfit if shape[0] > shape[1] else [], atol=1e-12)
    one = dask.compute(*mg.lstsq(a, b[:, 5], nan_policy="omit"))
    assert_allclose(one[0], wanted[:, 5])
    assert (one[2].shape, one[3].shape) == ((), (3,))


@pytest.mark.parametrize(("ours", "theirs"), [("c16", "f4"), ("f4", "c16"), ("i2", "i8")])
def test_omit_promotes_dtypes(device, ours, theirs):
    a, b = (9 * gaussian((6, 2), ours)).astype(ours), np.arange(6, dtype=theirs)
    assert_allclose(mg.lstsq(a, b, nan_policy="omit").x, np.linalg.lstsq(a, b)[0], strict=True)


def test_a_gappy_cube_stays_batched(device, xp):
    a, cube = np.vander(np.linspace(0, 1, 12), 3), gappy(12, 20).reshape(12, 4, 5)
    pixels = da.moveaxis(da.from_array(xp.asarray(cube), (4, 2, 5)), 0, -1)[..., None]
    assert mg.explain(mg.lstsq, a, pixels, nan_policy="omit").strategy == "batched"
    fit = mg.lstsq(a, pixels, nan_policy="omit")
    x, rank = dask.compute(fit.x, fit.rank)
    wanted, ranks = each_without_its_gaps(a, cube.reshape(12, 20))
    assert xp.allclose(x, xp.asarray(wanted.T.reshape(4, 5, 3, 1)))
    assert rank.tolist() == ranks.reshape(4, 5, 1).tolist()


def test_without_omit_a_gap_spoils_only_its_column(strategy):
    b = np.ones((9, 3))
    b[8, 1] = np.nan
    assert np.isnan(mg.lstsq(gaussian((9, 2)), b).x.compute()).mean(0).tolist() == [0, 1, 0]
