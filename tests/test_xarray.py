"""``mgsolve.xarray``: the functions by the names of dimensions."""

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import mgsolve as mg
from tests.matrices import gaussian, positive
from tests.processes import python, without
from tests.test_ecosystem import CALLS, several

DIMS = "row", "column"
COORDS = {"site": list("abcd"), "row": [10, 20, 30, 40], "column": [1, 2, 3, 4]}
# Every dimension has the same size, so that only its name tells it from the others.
A = xr.DataArray(positive((4, 4, 4)) + np.triu(np.ones(4), 1), COORDS, ("site", *DIMS))
B = xr.DataArray(gaussian((4, 4)), {x: COORDS[x] for x in ("site", "row")})


def test_every_function_is_there():
    assert set(mg.xarray.__all__) == set(CALLS)


@pytest.mark.parametrize("name", CALLS)
def test_the_results_are_those_of_the_plain_function(device, name):
    rest = [B if np.ndim(x) else x for x in CALLS[name][0]]
    named = [B.rename(row="column").assign_coords(column=A.column)] if name == "matmul" else rest
    shuffled = A.transpose("column", "site", "row").chunk(site=3, row=3)
    found = several(getattr(mg.xarray, name)(shuffled, *named, dims=DIMS))
    plain = [x.values[..., None] if x is B else x for x in rest]
    wanted = several(getattr(mg, name)(A.values, *plain))
    for ours, theirs in zip(found, wanted, strict=True):
        assert isinstance(ours.data, da.Array)
        assert ours.dims[0] == "site"
        for dim in set(ours.dims) & set(COORDS):
            assert_array_equal(ours[dim], COORDS[dim])
        if theirs.size:
            assert_allclose(abs(ours), abs(theirs.compute().squeeze()), rtol=1e-9, atol=1e-12)


def test_a_stack_of_vectors_is_never_read_as_a_matrix():
    x = mg.xarray.solve(A, B.T, dims=DIMS)
    assert x.dims == ("site", "column")
    xr.testing.assert_allclose(xr.dot(A, x, dim="column"), B)


def test_further_dimensions_of_b_broadcast_by_name():
    b = (B.isel(site=0, drop=True) * xr.DataArray([1, 2, 3], {"case": [7, 8, 9]})).T
    x = mg.xarray.solve(A, b, dims=DIMS)
    assert x.case.values.tolist() == [7, 8, 9]
    assert abs(xr.dot(A, x, dim="column") - b).max() < 1e-13


def test_the_inverse_swaps_the_dimensions():
    assert mg.xarray.inv(A, dims=DIMS).dims == ("site", "column", "row")


def test_regression_along_time_with_gaps_and_weights():
    design = xr.DataArray(gaussian((9, 2)), dims=("time", "term"))
    cube = xr.DataArray(gaussian((9, 3, 2), seed=1), dims=("time", "y", "x"))
    cube[2, 1, 1], weights = np.nan, xr.DataArray(np.arange(1, 10), dims="time")
    fit = mg.xarray.regress(design, cube.chunk(y=2), weights=weights, dims=("time", "term"))
    wanted = mg.regress(design.values, cube.values[:, 1, 1], weights=weights.values)
    for ours, theirs in zip(fit, wanted, strict=True):
        assert_allclose(ours.isel(y=1, x=1), theirs)
    assert fit.covariance.dims[-2:] == ("term", "term_2")
    omitted = mg.xarray.lstsq(design, cube, nan_policy="omit", dims=("time", "term"))
    assert omitted.rank.sizes == {"y": 3, "x": 2}


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda f: f.inv(A, dims=("row", "j")), ValueError, "needs 'j'"),
        (lambda f: f.inv(A, dims="row"), ValueError, "name two dimensions"),
        (lambda f: f.inv(A.values, dims=DIMS), TypeError, "pass a DataArray"),
        (lambda f: f.solve(A, A, dims=DIMS), ValueError, "name theirs differently"),
        (lambda f: f.solve(A, B[:, ::-1], dims=DIMS), ValueError, "row"),
        (lambda f: f.eigh(A.rename(site="mode"), dims=DIMS), ValueError, "rename it first"),
        (lambda f: f.qr(A, mode="r", dims=DIMS), TypeError, "does not take mode"),
    ],
)
def test_what_is_ambiguous_is_refused(call, error, words):
    with pytest.raises(error, match=words):
        call(mg.xarray)


def test_mgsolve_works_without_xarray(tmp_path):
    code = "from mgsolve import *; print(float(det([[2]])))"
    assert python("-c", code, env=without(tmp_path, "xarray")).strip() == "2.0"
