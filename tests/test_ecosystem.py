"""Under xarray, into Zarr, and on through dask.array."""

from importlib import resources

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import mgsolve as mg
from tests.matrices import gaussian, positive, tiles
from tests.processes import ROOT

A, B = positive((3, 6, 6)), gaussian((3, 6, 2))

# Each function, its further arguments, and the core dimensions of its results.
CALLS = {
    "cholesky": ((), ["ij"]),
    "cholesky_pivoted": ((2,), ["ik", "i", ""]),
    "solve": ((B,), ["ik"]),
    "solve_triangular": ((B,), ["ik"]),
    "matmul": ((B,), ["ik"]),
    "inv": ((), ["ij"]),
    "det": ((), [""]),
    "slogdet": ((), ["", ""]),
    "qr": ((), ["ij", "ij"]),
    "lstsq": ((B,), ["ik", "r", "", "i"]),
    "regress": ((B,), ["ik", "ik", "kij", "k", "k", "k"]),
    "pinv": ((), ["ij"]),
    "matrix_rank": ((), [""]),
    "eigh": ((), ["i", "ij"]),
    "eig": ((), ["i", "ij"]),
    "eigvals": ((), ["i"]),
    "expm": ((), ["ij"]),
    "sqrtm": ((), ["ij"]),
    "logm": ((), ["ij"]),
    "eigvalsh": ((), ["i"]),
    "svd": ((), ["ij", "i", "ij"]),
    "svdvals": ((), ["i"]),
    "polar": ((), ["ij", "ij"]),
    "svd_truncated": ((2,), ["ik", "k", "kj", "k"]),
}


def several(results):
    return results if isinstance(results, tuple) else (results,)


def test_every_function_is_listed():
    others = {"cluster", "devices", "explain", "ledger", "load", "local", "progress", "setup"}
    others |= {"accelerate"}
    assert set(CALLS) == {name for name in mg.__all__ if name.islower()} - others


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("tile", ["auto", 4])
def test_under_xarray_with_chunked_core_dimensions_and_into_zarr(device, name, tile, tmp_path):
    function, (rest, cores) = getattr(mg, name), CALLS[name]
    a = xr.DataArray(A, dims=list("bij"), coords={"b": [10, 20, 30]}).chunk(b=2, i=4, j=(1, 5))
    given = [xr.DataArray(x, dims=list("bik")).chunk(i=5) if x is B else x for x in rest]
    inputs = [list("ij"), *(list("ik") if x is B else [] for x in rest)]
    with tiles(tile):
        found = xr.apply_ufunc(
            function,
            a.transpose("i", "b", "j"),
            *given,
            input_core_dims=inputs,
            output_core_dims=list(map(list, cores)),
            dask="allowed",
        )
    results = xr.Dataset({str(i): x for i, x in enumerate(several(found))})
    assert all(isinstance(x.data, da.Array) for x in results.values())
    results.to_zarr(tmp_path, consolidated=False)
    stored = xr.open_zarr(tmp_path, consolidated=False)
    assert stored.b.values.tolist() == [10, 20, 30]
    for i, wanted in enumerate(dask.compute(*several(function(A, *rest)))):
        assert_allclose(abs(stored[str(i)]), abs(wanted), rtol=1e-10, atol=1e-12)


def test_a_tall_result_in_ragged_chunks_goes_to_zarr_and_on(device, tmp_path):
    a = gaussian((50, 3))
    with tiles(9):
        q, r = mg.qr(da.from_array(a, 11))
    xr.DataArray(q, name="q").to_zarr(tmp_path / "x", consolidated=False)
    q.to_zarr(tmp_path / "q")
    assert_allclose(da.from_zarr(tmp_path / "q") @ r, a)
    assert_allclose(
        da.einsum("ij,ik", q, q).rechunk(2)[::-1].reshape(-1), np.eye(3)[::-1].ravel(), atol=1e-14
    )


def test_the_documented_defaults_are_the_settings():
    text = (ROOT / "docs" / "chunks.md").read_text("utf-8")
    for name, value in dask.config.get("mgsolve").items():
        default = dask.config.merge(*dask.config.defaults)["mgsolve"][name]
        shown = f'`"{default}"`' if isinstance(value, str) else f"{default:,}"
        assert f"| `mgsolve.{name}` | {shown} |" in text
    assert (resources.files("mgsolve") / "py.typed").is_file()
