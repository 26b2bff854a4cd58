"""Input as people hold it."""

import pickle
import tempfile
import tracemalloc

import cloudpickle
import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.linalg
import xarray as xr
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

import mgsolve as mg
from mgsolve import operands
from tests.matrices import gaussian, positive
from tests.test_ecosystem import CALLS, several

A = np.array([[4.0, 1, 0], [2, 5, 1], [0, 1, 3]])
MASKED, UNMASKED = np.ma.masked_equal(A, 0), np.ma.array(A, mask=False)
HOLDERS = {
    "nothing masked": UNMASKED,
    "rows with nothing masked": list(UNMASKED),
    "nested lists": [[UNMASKED, A.tolist()]],
    "matrix": A.view(np.matrix),
    "DataArray": xr.DataArray(A, dims=["chunks", "dask"]),
    "Variable": xr.Variable(["i", "j"], A),
    "columns like attributes": pd.DataFrame(A, columns=["chunks", "dask", "dtype"]),
    "more such": pd.DataFrame(A, columns=["expr", "__dask_graph__", "shape"]),
    "Int64": pd.DataFrame(A).astype("Int64"),
    "mixed": pd.DataFrame(A).astype({0: "Float64", 1: "uint8", 2: "Int32"}),
    "frames": [pd.DataFrame(A).astype("Int64")] * 2,
    "series": [pd.Series(row, ["chunks", "b", "c"], "Float64") for row in A],
}


@pytest.mark.parametrize("name", HOLDERS)
def test_what_holds_a_matrix_makes_no_difference(strategy, name):
    for x in (
        mg.solve(HOLDERS[name], A @ [1, 2, 3]).compute(),
        mg.local.solve(HOLDERS[name], A @ [1, 2, 3])[0],
    ):
        assert type(x) is np.ndarray
        assert_allclose(x.reshape(-1, 3) / [1, 2, 3], 1)


@pytest.mark.parametrize(
    "a", [MASKED, list(MASKED), [[A, MASKED]], ([1.0, np.ma.masked], [0.0, 1.0])]
)
@pytest.mark.parametrize("call", [mg.inv, mg.local.lu, lambda b: mg.solve(A, b)])
def test_masked_entries_are_refused_wherever_they_are(call, a):
    with pytest.raises(TypeError, match=r"masked entries.*filled"):
        call(a)


def test_masked_chunks_are_judged_when_computed(strategy):
    x = mg.solve(da.from_array(UNMASKED, 2), da.ma.masked_equal(da.ones(3), 0))
    assert type(x._meta) is type(x.compute()) is np.ndarray
    assert_allclose(A @ x.compute(), 1)
    for a in da.from_array(MASKED, 2), [da.from_array(MASKED)]:
        with pytest.raises(TypeError, match=r"a has masked entries.*filled"):
            mg.det(a).compute()
    with pytest.raises(TypeError, match="masked entries"):
        mg.det([da.from_array(A), MASKED])


def test_nested_lists_of_lazy_arrays_stay_lazy(strategy):
    broken = da.eye(3).map_blocks(lambda _: 1 / 0, meta=A)
    assert mg.det([[broken, A], [A, xr.DataArray(broken)]]).shape == (2, 2)
    assert_allclose(mg.det([[da.eye(3), A]]), [[1, 50]])
    with pytest.raises(TypeError, match="is lazy"):
        mg.local.lu([[broken]])


def test_lists_and_views_on_either_device(xp):
    a = xp.asarray(A)
    for stack in [a, a], xp.broadcast_to(a, (2, 3, 3)), xr.DataArray(xp.stack([a, a])):
        for det in mg.det(stack).compute(), mg.local.svd(stack)[1].prod(-1):
            assert isinstance(det, xp.ndarray)
            assert_allclose(det.tolist(), [50, 50])


def test_a_missing_value_of_pandas_is_nan(strategy):
    a = pd.DataFrame({"x": pd.array([1, 2, 3, 4]), "flag": pd.array([True, False, True, False])})
    b = pd.Series([5, 4, pd.NA, 8], dtype="Int64")
    assert_allclose(mg.lstsq(a, b, nan_policy="omit").x, [2, 3])
    a.loc[0, "flag"] = pd.NA
    assert mg.QR(a).info.compute() == mg.NOT_FINITE
    assert mg.qr(a.astype("Float32")).R.dtype == np.float32
    with pytest.raises(TypeError, match=r"Column 'name' of a.*leave it out"):
        mg.qr(a.assign(name="text"))


def gappy(a):
    """With an empty chunk at both ends of every axis."""
    return da.from_array(a, tuple((0, size, 0) for size in a.shape))


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("n", [1, 3])
def test_empty_chunks_change_nothing(strategy, name, n):
    function, a, b = getattr(mg, name), positive((1, n, n)), gaussian((2, 1, n, 1))
    wanted = [b if isinstance(x, np.ndarray) else 1 for x in CALLS[name][0]]
    found = several(function(gappy(a), *(gappy(x) if x is b else x for x in wanted)))
    for x, y in zip(*dask.compute(found, several(function(a, *wanted))), strict=True):
        assert_allclose(x, y, atol=1e-14)


@pytest.mark.parametrize("ours", [(), (1,), (2,)])
@pytest.mark.parametrize("theirs", [(), (1,), (2,)])
def test_empty_chunks_in_operands_that_broadcast(strategy, ours, theirs):
    a, b, y = positive((3, 3)), np.diag([1.0, 2, 3]), np.array([[1.0], [np.nan], [2]])
    left = gappy(np.broadcast_to(a, (*ours, 3, 3)))
    w = mg.eigvalsh(left, b=gappy(np.broadcast_to(b, (*theirs, 3, 3))))
    x = mg.lstsq(left, gappy(np.broadcast_to(y, (*theirs, 3, 1))), nan_policy="omit").x
    batch = np.broadcast_shapes(ours, theirs)
    assert_allclose(w, np.broadcast_to(scipy.linalg.eigvalsh(a, b), (*batch, 3)))
    assert_allclose(x, np.broadcast_to(np.linalg.pinv(a[::2]) @ y[::2], (*batch, 3, 1)))


@pytest.mark.parametrize("count", [1, 2])
def test_empty_chunks_in_a_tolerance(strategy, count):
    a, tol = gappy(np.stack([np.diag([4.0, 1])] * count)), gappy(np.array([0.5]))
    assert_array_equal(mg.matrix_rank(a, rtol=tol), [1] * count)
    assert_allclose(mg.pinv(a, tol), [np.diag([0.25, 0])] * count, atol=1e-15)


def mapped(path, a, mode="r", order="C"):
    np.save(path / "a.npy", np.asarray(a, order=order))
    return np.load(path / "a.npy", mmap_mode=mode)


def sent(x):
    """As a worker gets it."""
    return pickle.loads(cloudpickle.dumps(x))


VIEWS = {
    "whole": lambda a: a,
    "plain": np.asarray,
    "reversed": lambda a: a[::-2, :, ::-1].mT,
    "broadcast": lambda a: np.broadcast_to(a[3, :, :, None].T, (2, 4, 3, 3)),
    "windows": lambda a: sliding_window_view(a[1:, 1, 2], (3,))[None, ::-1][:, :3],
}


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("place", ["memory", "C", "F"])
def test_views_give_the_answer(strategy, tmp_path, view, place):
    a = gaussian((7, 3, 3))
    x = mg.det(VIEWS[view](a if place == "memory" else mapped(tmp_path, a, order=place)))
    for result in x, sent(x):
        assert_allclose(result, np.linalg.det(VIEWS[view](a)))


@pytest.mark.parametrize("kind", ["file", "broadcast", "windows", "labelled"])
def test_a_view_is_neither_copied_nor_sent_whole(tmp_path, kind):
    shape = 4000, 50, 50
    a = {
        "file": lambda: np.memmap(tmp_path / "a", float, "w+", shape=shape),
        "broadcast": lambda: np.broadcast_to(np.eye(50), shape),
        "windows": lambda: sliding_window_view(np.ones((4049, 50)), 50, axis=0),
        "labelled": lambda: xr.DataArray(np.eye(50)).expand_dims(time=4000),
    }[kind]()
    tracemalloc.start()
    try:
        size = len(cloudpickle.dumps(mg.det(a)))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert size < a.nbytes / 40
    assert peak < a.nbytes / 5


@pytest.mark.parametrize("view", VIEWS)
def test_a_later_change_in_memory_does_not_reach_the_result(view):
    a = gaussian((7, 3, 3))
    x, wanted = operands.lazy("a", VIEWS[view](a)), VIEWS[view](a).copy()
    a += 1
    both = dask.compute(x, operands.lazy("a", VIEWS[view](a)))
    assert_array_equal(both, [wanted, wanted + 1])


def test_a_mapping_that_its_file_does_not_hold_sends_its_data(tmp_path):
    private = mapped(tmp_path, A, "c")
    private[0, 0] = 5
    assert_allclose(sent(mg.det(private)), 64)
    a = mapped(tmp_path, A)
    (tmp_path / "a.npy").unlink()
    assert_allclose(sent(mg.det(a)), 50)
    mapped(tmp_path, 2 * A)
    assert_allclose(sent(mg.det(a)), 50)
    with tempfile.TemporaryFile() as file:
        nameless = np.memmap(file, float, "w+", shape=(3, 3))
    nameless[:] = A
    assert_allclose(sent(mg.det(nameless)), 50)


def test_a_worker_without_the_file_says_so(tmp_path):
    x = sent(mg.det(mapped(tmp_path, A)))
    (tmp_path / "a.npy").unlink()
    with pytest.raises(FileNotFoundError, match=r"workers share, or pass np.array"):
        x.compute()
