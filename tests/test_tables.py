"""Tall input with an unknown number of rows, as a filter or a DataFrame gives it."""

import dask
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mgsolve as mg
from tests.matrices import assert_qr, assert_svd, gaussian, host

ROWS = {
    "one chunk": (30,),
    "even": (12, 12, 12),
    "empty and short": (0, 2, 0, 1, 25, 3, 0),
    "square": (1, 1, 2),
    "a deep tree": (3,) * 150,
}


def table(x, rows, xp=np):
    """``x`` through a filter that leaves these numbers of rows in its chunks."""
    ends = np.cumsum(rows)
    padded, keep = np.insert(x, ends, 7, axis=0), np.insert(np.ones(len(x), bool), ends, False)
    sizes = tuple(size + 1 for size in rows)
    lazy = da.from_array(xp.asarray(padded), (sizes, *(3,) * (x.ndim - 1)), asarray=False)
    return lazy[da.from_array(xp.asarray(keep), (sizes,), asarray=False)]


def computed(results):
    return [host(x) for x in dask.compute(*results)]


def assert_same(found, wanted, dtype=float):
    tolerance = 1000 * np.finfo(dtype).eps
    for ours, theirs in zip(computed(found), computed(wanted), strict=True):
        assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance, strict=True)


@pytest.mark.parametrize("rows", ROWS.values(), ids=ROWS)
def test_qr_and_the_svd(xp, dtype, rows):
    a = gaussian((sum(rows), 4), dtype)
    lazy = table(a, rows, xp)
    q, r, alone = computed([*mg.qr(lazy), mg.qr(lazy, "r")])
    assert_qr(a, q, r)
    u, s, vh, values = computed([*mg.svd(lazy, full_matrices=False), mg.svdvals(lazy)])
    assert_svd(a, u, s, vh)
    assert_same([r, alone, values], [np.linalg.qr(a).R, r, s], dtype)
    assert q.dtype == u.dtype == dtype


@pytest.mark.parametrize("rows", [x for name, x in ROWS.items() if name != "square"])
@pytest.mark.parametrize("columns", [(), (5,)])
def test_lstsq_and_regress(xp, rows, columns):
    m = sum(rows)
    a, b, w = gaussian((m, 4)), gaussian((m, *columns), seed=1), abs(gaussian((m, *columns)))
    lazy_a, lazy_b, lazy_w = (table(x, rows, xp) for x in (a, b, w))
    assert_same(mg.lstsq(lazy_a, lazy_b), mg.lstsq(a, b))
    b[3] = np.nan
    lazy_b = table(b, rows, xp)
    assert_same(mg.lstsq(lazy_a, lazy_b, nan_policy="omit"), mg.lstsq(a, b, nan_policy="omit"))
    assert_same(mg.regress(lazy_a, lazy_b, weights=lazy_w), mg.regress(a, b, weights=w))
    assert_same(mg.regress(lazy_a, lazy_b, weights=2), mg.regress(a, b, weights=2))


def test_a_deficient_rank_gets_the_solution_of_least_norm(device):
    a, b = gaussian((36, 2)) @ gaussian((2, 4)), gaussian(36, seed=1)
    fit, wanted = mg.lstsq(table(a, ROWS["even"]), table(b, ROWS["even"])), np.linalg.lstsq(a, b)
    assert host(fit.rank) == 2
    assert_allclose(host(fit.x), wanted[0])


@pytest.mark.parametrize("scale", [1e-305, 1e305])
def test_extreme_scales(device, scale):
    a = gaussian((36, 4))
    assert_allclose(host(mg.svdvals(table(a * scale, ROWS["even"]))), np.linalg.svdvals(a) * scale)


def test_a_dataframe_with_columns_of_several_dtypes():
    dd, pd = pytest.importorskip("dask.dataframe"), pytest.importorskip("pandas")
    x = gaussian((60, 3))
    frame = pd.DataFrame({"one": 1, "x": x[:, 0], "flag": x[:, 1] > 0, "y": x[:, 2]})
    lazy = dd.from_pandas(frame.astype({"one": "Int64"}), npartitions=4)
    lazy, kept = lazy[lazy.x > -1], frame[frame.x > -1].to_numpy(float)
    design = lazy[["one", "x", "flag"]]
    assert_same(mg.regress(design, lazy.y), mg.regress(kept[:, :3], kept[:, 3]))
    assert_same(mg.lstsq(design, lazy.y), mg.lstsq(kept[:, :3], kept[:, 3]))
    assert_same([mg.svdvals(design)], [np.linalg.svdvals(kept[:, :3])])


def test_building_the_graph_computes_nothing():
    a, b = table(gaussian((36, 4)), ROWS["even"]), table(gaussian(36), ROWS["even"])
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("it was computed")):
        results = [*mg.qr(a), *mg.svd(a, False), *mg.lstsq(a, b), *mg.regress(a, b)]
    assert all(isinstance(x, da.Array) for x in results)


def test_on_a_cluster(client):
    rows = ROWS["empty and short"]
    a, b = gaussian((sum(rows), 4)), gaussian(sum(rows))
    assert_qr(a, *computed(mg.qr(table(a, rows))))
    assert_same(mg.regress(table(a, rows), table(b, rows)), mg.regress(a, b))


@pytest.mark.parametrize("row", [0, 20])
def test_nan_fails(device, row):
    a, b = gaussian((36, 4)), table(gaussian(36), ROWS["even"])
    a[row, 1] = np.nan
    a = table(a, ROWS["even"])
    for call in (
        lambda **x: mg.qr(a, **x).Q,
        lambda **x: mg.svdvals(a, **x),
        lambda **x: mg.lstsq(a, b, **x).x,
        lambda **x: mg.regress(a, b, **x).stderr,
    ):
        with pytest.raises(mg.LinAlgError, match="holds NaN or inf"):
            call().compute()
        assert np.isnan(host(call(errors="nan"))).all()


def test_a_bad_weight_is_named_by_its_row_in_the_whole_table(device):
    a, b, w = gaussian((36, 4)), gaussian(36), np.where(np.arange(36) == 29, -1.0, 1)
    a, b, w = (table(x, ROWS["even"]) for x in (a, b, w))
    with pytest.raises(mg.LinAlgError, match="in row 30") as caught:
        mg.regress(a, b, weights=w).coefficients.compute()
    assert_array_equal(caught.value.info, [30])


def test_what_cannot_be_done_says_what_to_do():
    a, b = table(gaussian((36, 4)), ROWS["even"]), gaussian(36)
    with pytest.raises(ValueError, match="partition all operands in the same way"):
        mg.lstsq(a, table(b, (11, 13, 12))).x.compute()
    with pytest.raises(ValueError, match="partition both in the same way"):
        mg.lstsq(a, b)
    with pytest.raises(ValueError, match="full_matrices=False"):
        mg.svd(a)
    with pytest.raises(ValueError, match=r"only 3 rows.*compute_chunk_sizes"):
        mg.qr(table(gaussian((3, 4)), (1, 2))).R.compute()
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        mg.pinv(a)


def test_an_array_of_the_dask_array_package_stays_lazy():
    package, a, reads = pytest.importorskip("dask_array"), gaussian((8, 8)), []

    def counted(chunk):
        reads.extend([1] * bool(chunk.size))
        return chunk

    lazy = package.from_array(a, chunks=4).map_blocks(counted, meta=np.empty((0, 0)))
    inverse = mg.inv(lazy)
    assert not reads
    assert_allclose(inverse.compute(), np.linalg.inv(a))
    assert len(reads) == 4
