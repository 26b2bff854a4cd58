"""CuPy arrays in and out, at the sizes where the GPU's libraries have limits."""

from concurrent.futures import ThreadPoolExecutor

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.linalg
from dask.core import flatten
from distributed.protocol import deserialize, serialize
from numpy.testing import assert_allclose, assert_array_equal

import mgsolve as mg
from tests.matrices import THRESHOLD, cholesky_ratio, gaussian, host, positive, solve_ratio, tiles
from tests.test_known_cases import LAYOUTS

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("setting", ["auto", "cpu"])
@pytest.mark.parametrize("tile", ["auto", 2])
def test_results_have_the_inputs_chunk_type(cupy, setting, tile):
    a, b = positive((2, 5, 5)), gaussian(5)
    for left, right in (np, np), (cupy, cupy), (np, cupy), (cupy, np):
        with tiles(tile), dask.config.set({"mgsolve.device": setting}):
            f, y = mg.LU(left.asarray(a)), mg.solve(left.asarray(a), right.asarray(b))
        either = cupy if cupy in (left, right) else np
        (g,) = dask.compute(f)
        x = f.solve(right.asarray(b))
        for result, xp in (x, either), (y, either), (f.info, left), (g.lu, left), (f.rcond(), left):
            assert type(result._meta) is type(result.compute()) is xp.ndarray
        assert_allclose(host(x), np.linalg.solve(a, b))
        assert f.report().failed == 0


@pytest.mark.parametrize("tile", ["auto", 2])
@pytest.mark.parametrize("shape", [(11, 2), (2, 5), (2, 4, 4)])
def test_cupy_in_gives_cupy_out_and_the_same_values(cupy, tile, shape):
    def results(a, b):
        each, square = np.full(shape[:-2], 1e-3), a.swapaxes(-1, -2) @ a
        found = [*mg.qr(a), *mg.qr(a, "raw"), mg.QR(a).apply_q(b, "right", "T"), *mg.svd(a)]
        found += [*mg.lstsq(a, b), *mg.lstsq(a, b, nan_policy="omit"), mg.pinv(a), mg.pinv(a, each)]
        return [*found, mg.matrix_rank(a), mg.matrix_rank(a, each), mg.eigvalsh(square)]

    a, b = gaussian(shape, "complex128"), gaussian(shape[-2])
    with tiles(tile):
        lazy, wanted = results(cupy.asarray(a), cupy.asarray(b)), dask.compute(*results(a, b))
    for x, found, expected in zip(lazy, dask.compute(*lazy), wanted, strict=True):
        assert type(x._meta) is type(found) is cupy.ndarray
        assert_allclose(found.get(), expected, atol=1e-12, strict=True)


@pytest.mark.parametrize("tile", ["auto", 2])
def test_a_factor_of_numpy_input_stays_on_the_device(cupy, tile):
    with tiles(tile):
        f = mg.LU(positive((4, 4))).persist()
    held = [next(flatten((x,), tuple)) for x in f.__dask_graph__().values()]
    assert {type(x) for x in held} == {cupy.ndarray}


@pytest.mark.parametrize("count", [65_535, 65_536, 524_281])
def test_batches_at_the_grid_limits(cupy, count):
    a = cupy.tile(2 * cupy.eye(12), (count, 1, 1))
    a[-2, 11, 11] = 0
    wanted = cupy.full((count, 12), 0.5)
    wanted[-2] = np.nan
    for tile in "auto", 6:
        with tiles(tile):
            lazy = da.from_array(a, -1, name=False)
            both = mg.Cholesky(lazy, errors="nan"), mg.LU(lazy, errors="nan")
            results = [mg.solve(lazy, np.ones(12), errors="nan")] + [
                f.solve(np.ones(12)) for f in both
            ]
        for x in results:
            assert cupy.allclose(x.compute(), wanted, rtol=1e-15, atol=0, equal_nan=True)
        for f in both:
            assert (f.report().indices, f.report().info) == ([(count - 2,)], [12])


def test_a_chunk_past_two_to_the_31_elements(cupy):
    count = 2**31 // 144 + 1000
    a = cupy.empty((count, 12, 12), "f4")
    a[...] = 4 * cupy.eye(12, dtype="f4")
    a[-1, 5, 5], a[-2, 3, 0] = 0, np.nan
    for call, value in (mg.local.cholesky, 2), (mg.local.lu, 4):
        factor, *_, info = call(a)
        assert (info[-2:].tolist(), int(info[:-2].any())) == ([mg.NOT_FINITE, 6], 0)
        assert (factor[:-2].diagonal(0, 1, 2) == value).all()
        del factor
    x, info = mg.local.solve(a, cupy.ones(12, "f4"))
    assert (x[:-2] == 0.25).all()
    assert info[-2:].tolist() == [mg.NOT_FINITE, 6]
    del a, x
    cupy.get_default_memory_pool().free_all_blocks()


def test_a_pool_full_of_junk_changes_nothing(cupy):
    a = positive((512, 40, 40), "complex64")
    mg.Context.current().release()
    cupy.get_default_memory_pool().free_all_blocks()
    cupy.full(1 << 26, np.nan)
    with tiles(16):
        assert cholesky_ratio(a, mg.cholesky(da.from_array(np.tril(a), (-1, 8, 8))).compute()) < 30
    assert cholesky_ratio(a, mg.local.cholesky(cupy.asarray(a))[0].get()) < THRESHOLD


def test_four_threads_give_the_serial_result(cupy):
    a, b = cupy.asarray(gaussian((600, 600))), cupy.asarray(gaussian((600, 4)))

    def repeat(_):
        return [mg.local.solve(a, b)[0].get() for _ in range(20)]

    with ThreadPoolExecutor(4) as pool:
        results = [x for found in pool.map(repeat, range(4)) for x in found]
    assert_array_equal(results, [mg.local.solve(a, b)[0].get()] * 80)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_a_large_system_on_many_threads(cupy, dtype):
    a, b = gaussian((2500, 2500), dtype), gaussian((2500, 3), dtype)
    definite = a + a.conj().T + 300 * np.eye(2500)
    with tiles(512), dask.config.set(scheduler="threads"):
        f = mg.LU(da.from_array(a, 700))
        x, piv, y = dask.compute(f.solve(b), f.piv, mg.Cholesky(definite).solve(b))
    direct = scipy.linalg.lu_factor(a)
    assert_array_equal(piv, direct[1])
    assert solve_ratio(a, x, b) < 4 * solve_ratio(a, scipy.linalg.lu_solve(direct, b), b)
    assert solve_ratio(definite, y, b) < THRESHOLD


@pytest.mark.parametrize("family", ["dask", "cuda"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_serializer_keeps_values_and_dense_layouts(cupy, family, layout):
    a = LAYOUTS[layout](cupy, cupy.asarray(gaussian((3, 4, 5), "complex64")))
    sent = a, cupy.asarray(7, "i4"), cupy.empty((0, 3))
    header, frames = serialize(
        sent, serializers=(family,), on_error="raise", iterate_collection=True
    )
    received = deserialize(header, frames)
    for before, after in zip(sent, received, strict=True):
        assert_array_equal(after.get(), before.get(), strict=True)
    if layout in ("C", "F", "column-major stack"):
        assert received[0].strides == a.strides
