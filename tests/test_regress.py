"""mg.regress, and the least squares by columns that it shares with lstsq."""

import dask
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mgsolve as mg
from tests.matrices import adjoint, assert_scaled, gaussian, host, ldexp, public_file, tiles


def computed(*arguments, **options):
    lazy = mg.regress(*arguments, **options)
    found = [host(x) for x in dask.compute(*lazy)]
    assert [(x.shape, x.dtype) for x in lazy] == [(x.shape, x.dtype) for x in found]
    return type(lazy)(*found)


def reference(a, b, weights=1.0):
    """The results for one design, a column at a time, from NumPy's pseudo-inverse."""
    columns, n = [], a.shape[1]
    a, b = (x.astype(np.result_type(a.dtype, b.dtype, float)) for x in (a, b))
    for y, w in zip(b.T, np.broadcast_to(weights, b.shape).astype(float).T, strict=True):
        kept = ~np.isnan(y) & (w != 0)
        design, y = a[kept] * np.sqrt(w[kept, None]), y[kept] * np.sqrt(w[kept])
        rank, inverse = np.linalg.matrix_rank(design) if len(y) else 0, np.linalg.pinv(design)
        x = inverse @ y * (1 if rank == n else np.nan)
        squares = (abs(y - design @ x) ** 2).sum() if rank == n else np.nan
        covariance = inverse @ adjoint(inverse) * (squares / (len(y) - n) if len(y) > n else np.nan)
        columns.append((x, np.sqrt(covariance.diagonal().real), covariance, squares, rank, len(y)))
    x, stderr, *rest = map(np.array, zip(*columns, strict=True))
    return x.T, stderr.T, *rest


def assert_fit(found, wanted, close=1e-10):
    for ours, theirs in zip(found, wanted, strict=True):
        assert_allclose(ours, theirs, close, close * np.nanmedian(abs(theirs)))


def gappy(m, k, dtype="float64"):
    b, rng = gaussian((m, k), dtype, 2), np.random.default_rng(m)
    b[rng.random((m, k)) < 1 / 6] = np.nan
    b[:, 0], b[1:, 1] = np.nan, np.nan
    weights = rng.uniform(0.1, 10, (m, k)) * (rng.random((m, k)) > 0.1)
    return b, weights.astype(np.finfo(dtype).dtype)


@pytest.mark.parametrize(("m", "n"), [(9, 1), (41, 4), (50, 8), (70, 13), (90, 27), (150, 70)])
def test_each_column_has_its_own_rows_and_weights(device, dtype, m, n):
    a, (b, weights) = gaussian((m, n), dtype), gappy(m, 37, dtype)
    close = max(2 * np.finfo(dtype).eps, 1e-10)
    found = computed(a, b, weights=weights)
    assert (found.coefficients.dtype, found.stderr.dtype) == (dtype, np.finfo(dtype).dtype)
    assert_fit(found, reference(a, b, weights), close)
    assert_array_equal(found.covariance, adjoint(found.covariance))


@pytest.mark.parametrize("tile", ["auto", 5])
def test_agreement_with_statsmodels(device, tile):
    sm = pytest.importorskip("statsmodels.api")
    a, (b, weights) = np.vander(np.linspace(0, 3, 40), 4), gappy(40, 6)
    with tiles(tile):
        found = computed(da.from_array(a, 7), da.from_array(b, (9, 4)), weights=weights)
    for j in range(2, 6):
        y = np.where(weights[:, j] == 0, np.nan, b[:, j])
        theirs = sm.WLS(y, a, weights[:, j], missing="drop").fit()
        ours = *(x[:, j] for x in found[:2]), *(x[j] for x in found[2:])
        wanted = theirs.params, theirs.bse, theirs.cov_params(), theirs.ssr
        assert_fit(ours, (*wanted, theirs.model.rank, theirs.nobs))


@pytest.mark.parametrize("tile", ["auto", 7])
@pytest.mark.parametrize("copies", [(), (3,)])
def test_nists_certified_standard_deviations_for_longley(device, tile, copies):
    lines = public_file("Longley.dat").read_text("ascii").splitlines()
    certified = np.array([x.split()[1:] for x in lines[30:45] if x.strip().startswith("B")], float)
    y, *columns = np.loadtxt(lines[60:], unpack=True)
    with tiles(tile):
        found = computed(np.column_stack([y**0, *columns]), np.tile(y, (*copies, 1)).T)
    for ours, theirs in zip(found[:2], certified.T, strict=True):
        assert_allclose(ours.T, np.tile(theirs, (*copies, 1)), 1e-10)


@pytest.mark.parametrize("time_first", [True, False])
@pytest.mark.parametrize("chunks", [-1, (11, 2, 9)])
def test_a_cube_with_time_first_or_last(xp, time_first, chunks):
    a, (b, weights) = gaussian((30, 3)), gappy(30, 45)

    def pixels(x):
        cube = x.reshape(30, 5, 9)
        cube = xp.asarray(
            cube if time_first else np.moveaxis(np.moveaxis(cube, 0, -1).copy(), -1, 0)
        )
        return da.moveaxis(da.from_array(cube, chunks), 0, -1)[..., None]

    assert mg.explain(mg.regress, a, pixels(b)).strategy == "batched"
    x, stderr, *rest = computed(a, pixels(b), weights=pixels(weights))
    assert x.shape == (5, 9, 3, 1)
    found = (
        x.reshape(45, 3).T,
        stderr.reshape(45, 3).T,
        *(y.reshape(45, *y.shape[3:]) for y in rest),
    )
    assert_fit(found, reference(a, b, weights))


@pytest.mark.parametrize("shape", [(), (20, 1), (1, 5), (5,), (3, 1, 1), (3, 20, 5)])
def test_weights_broadcast_to_b_and_b_to_a_stack(strategy, shape):
    a, b = gaussian((2, 1, 20, 2)), np.stack([gappy(20, 5)[0] + i for i in range(3)])
    weights = np.random.default_rng(0).integers(1, 5, shape)
    found = computed(a, da.from_array(b, (2, 8, 3)), weights=weights)
    for i, j in np.ndindex(2, 3):
        own = np.broadcast_to(weights, b.shape)[j]
        assert_fit([x[i, j] for x in found], reference(a[i, 0], b[j], own))


@pytest.mark.parametrize("layout", ["C", "F", "columns"])
@pytest.mark.parametrize(("m", "n"), [(13, 3), (400, 11)])
def test_a_design_for_each_problem(xp, layout, m, n):
    a, b = gaussian((37, m, n)), gaussian((37, m, 2), seed=1)
    a[3, :, 0], a[4] = a[3, :, 1], 0
    given = (
        xp.asarray(a.mT.copy()).swapaxes(1, 2)
        if layout == "columns"
        else xp.asarray(a, order=layout)
    )
    given = da.from_array(given, -1)
    found, fit = computed(given, b), [host(x) for x in mg.lstsq(given, b)]
    for i in range(37):
        if i not in (3, 4):
            assert_fit([x[i] for x in found], reference(a[i], b[i]))
        x, _, rank, s = np.linalg.lstsq(a[i], b[i])
        for ours, theirs in zip(fit, (x, ((b[i] - a[i] @ x) ** 2).sum(0), rank, s), strict=True):
            assert_allclose(ours[i], theirs, 1e-11, 1e-12)
    assert found.rank[3:5].tolist() == [[n - 1] * 2, [0, 0]]
    assert np.isnan(found.coefficients[3:5]).all()


def test_a_stack_fails_by_its_matrices_and_a_gap_spoils_only_its_column(device):
    a, b = gaussian((2, 3, 9, 2)), gaussian((3, 9, 2))
    a[1, 0, 8, 1], b[2, 4, 1] = np.inf, np.nan
    with pytest.raises(mg.LinAlgError, match=r"matrix at \(1, 0\) holds NaN"):
        mg.lstsq(a, b).x.compute()
    x, _, rank, _ = dask.compute(*mg.lstsq(a, b, errors="nan"))
    assert np.isnan(x).mean(2).tolist() == [[[0, 0], [0, 0], [0, 1]], [[1, 1], [0, 0], [0, 1]]]
    assert rank.tolist() == [[2, 2, 2], [-1, 2, 2]]


@pytest.mark.parametrize("n", [3, 12, 70])
@pytest.mark.parametrize("tile", ["auto", 400, 9000])
def test_one_tall_problem_chunked_along_its_rows(device, n, tile):
    a, (b, weights) = gaussian((20_011, n)), gappy(20_011, 3)
    b[:3000] = np.nan
    lazy = [da.from_array(x, 3000) for x in (a, b[:, 2], weights[:, 2])]
    with tiles(tile):
        assert tile == "auto" or mg.explain(mg.regress, *lazy[:2]).strategy == "tree"
        found = computed(*lazy[:2], weights=lazy[2])
        x, _, rank, s = dask.compute(*mg.lstsq(lazy[0], b, nan_policy="omit"))
    x_and_stderr, rest = (wanted := reference(a, b[:, 2:], weights[:, 2:]))[:2], wanted[2:]
    assert_fit(found, [*(y[:, 0] for y in x_and_stderr), *(y[0] for y in rest)])
    theirs = np.linalg.lstsq(a[~np.isnan(b[:, 2])], b[~np.isnan(b[:, 2]), 2])
    assert_allclose(x, np.outer(theirs[0], [0, 0, 1]), atol=1e-13)
    assert_allclose(s, np.outer([0, 0, 1], theirs[3]), 1e-13)
    assert rank.tolist() == [0, 0, n]


def test_too_little_data_gives_nan_and_raises_nothing(strategy):
    a, b = np.column_stack([np.ones(8), np.arange(8) // 2]), np.full((8, 5), np.nan)
    b[0, 1], b[:2, 2], b[1:3, 3], b[:, 4] = 1, 1, [1, 3], 0
    x, stderr, covariance, residuals, rank, count = computed(a, b)
    assert (rank.tolist(), count.tolist()) == ([0, 1, 1, 2, 2], [0, 1, 2, 2, 8])
    assert_allclose(x.T, [[np.nan] * 2] * 3 + [[1, 2], [0, 0]], atol=1e-14)
    assert_allclose(residuals, [np.nan] * 3 + [0, 0], atol=1e-28)
    assert_array_equal(stderr.T, [[np.nan] * 2] * 4 + [[0, 0]])
    assert np.isnan(covariance).mean((1, 2)).tolist() == [1, 1, 1, 1, 0]


@pytest.mark.parametrize(
    "shapes", [((0, 2), (0, 3)), ((4, 2), (4, 0)), ((0, 4, 2), (4, 1)), ((2, 5), (2, 3))]
)
def test_empty_and_wide_problems(device, shapes):
    a, b = map(gaussian, shapes)
    found = computed(a, b)
    assert found.coefficients.shape == (*a.shape[:-2], a.shape[-1], b.shape[-1])
    assert np.isnan(found.coefficients).all()
    assert (found.count == a.shape[-2]).all()


def test_rcond_decides_the_rank(device):
    a, b = gaussian((20, 2)) * [1, 1e-8], gaussian((20, 3))
    assert [computed(a, b, rcond=x).rank[0] for x in (None, 1e-10, 1e-6)] == [2, 2, 1]


@pytest.mark.parametrize("bad", [-1, np.nan, np.inf])
def test_a_bad_weight_fails_its_column_alone(strategy, bad):
    a, b, weights = gaussian((12, 2)), gaussian((12, 4), seed=1), np.ones((12, 4))
    b[3, 0], weights[3, 0], weights[9, 2] = np.nan, bad, bad  # The first is in a gap, and not read.
    lazy = da.from_array(b, (12, 2))
    for result in mg.regress(a, lazy, weights=weights):
        with pytest.raises(mg.LinAlgError, match=r"column at \(2,\) has a weight.*row 10 "):
            result.compute()
    found, wanted = computed(a, lazy, weights=weights, errors="nan"), reference(a, b)
    wanted[0][:, 2] = wanted[1][:, 2] = wanted[2][2] = wanted[3][2] = np.nan
    wanted[4][2] = wanted[5][2] = -1
    assert_fit(found, wanted)


def test_nan_and_inf_fail_only_the_columns_that_use_their_rows(strategy):
    a, b = gaussian((12, 2)), gaussian((12, 4), seed=1)
    a[5, 1], b[5, :3], b[7, 1] = np.nan, np.nan, np.inf
    weights = np.ones((12, 4))
    b[5, 2], weights[5, 2] = 1, 0
    with pytest.raises(mg.LinAlgError, match="NaN or inf") as caught:
        mg.regress(a, b, weights=weights).stderr.compute()
    assert caught.value.indices[0] == (1,)
    assert computed(a, b, weights=weights, errors="nan").count.tolist() == [11, -1, 11, -1]


@pytest.mark.parametrize(
    ("of_a", "of_b", "of_weights"),
    [
        (1010, 1010, 0),
        (-1060, -1060, 0),
        (0, 500, 0),
        (-400, 0, 0),
        (0, 0, 1010),
        (0, 0, -1060),
        (600, 600, 1000),
    ],
)
def test_any_scale(strategy, of_a, of_b, of_weights):
    a, (b, weights) = (8 * gaussian((20, 3))).round(), gappy(20, 5)
    b, weights = (8 * b[:, 2:]).round(), np.ceil(weights[:, 2:])
    found = computed(ldexp(a, of_a), ldexp(b, of_b), weights=ldexp(weights, of_weights))
    powers = of_b - of_a, of_b - of_a, 2 * (of_b - of_a)
    for ours, theirs, power in zip(found, reference(a, b, weights), powers, strict=False):
        assert_scaled(ours, theirs, power, "float64")


def test_a_rare_slow_column_leaves_the_others_as_they_are(device, monkeypatch):
    from mgsolve.kernels import regression

    def gesvd(r, gesvd=regression.gesvd, **options):
        counts.append(len(r))
        return gesvd(r, **options)

    counts, a, (b, _) = [], gaussian((30, 3)), gappy(30, 50)
    monkeypatch.setattr(regression, "gesvd", gesvd)
    mg.lstsq(a, b[:, 1:], nan_policy="omit").x.compute()
    assert counts == [1]


def test_only_what_is_asked_for_is_computed():
    a, (b, _) = gaussian((30, 3)), gappy(30, 50)

    def solving_layers(*arrays):
        return {name for x in arrays for name in x.dask.layers if name.startswith("regression")}

    *fit, s = mg.lstsq(a, b, nan_policy="omit")
    x, stderr, covariance, *rest = mg.regress(a, b)
    assert [len(solving_layers(*y)) for y in (fit, (*fit, s))] == [1, 2]
    assert [len(solving_layers(x, *y)) for y in ((stderr, *rest), [covariance])] == [1, 2]


def test_a_filtered_batch_of_unknown_length(device):
    a, b = gaussian((10, 2)), gaussian((6, 10, 1))
    keep, weights = da.from_array(np.arange(6) != 1, 3), np.ones((6, 10, 1))
    lazy = da.from_array(b, (3, 10, 1))[keep]
    assert_allclose(mg.regress(a, lazy).coefficients, np.linalg.pinv(a) @ np.delete(b, 1, 0))
    weights[4, 0] = -1
    with pytest.raises(mg.LinAlgError, match=r"column at \(3, 0\)"):
        mg.regress(a, lazy, weights=da.from_array(weights, (3, 10, 1))[keep]).rank.compute()


@pytest.mark.parametrize(
    ("weights", "error", "words"),
    [
        (np.ones(6), ValueError, r"weights\[..., None\]"),
        (np.ones((2, 6, 3)), ValueError, "do not broadcast"),
        (np.ones((6, 1), complex), TypeError, "pass real numbers"),
    ],
)
def test_weights_that_do_not_fit_are_refused(weights, error, words):
    with pytest.raises(error, match=words):
        mg.regress(np.ones((6, 2)), np.ones((6, 3)), weights=weights)


def test_on_a_cluster(client):
    a, (b, weights) = gaussian((900, 3)), gappy(900, 8)
    for tile in "auto", 20:
        with tiles(tile):
            found = computed(a, da.from_array(b, (100, 3)), weights=weights)
        assert_fit(found, reference(a, b, weights))
