"""Seeded property tests: no shape, chunking or dtype changes the answer."""

import dask
import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

import mgsolve as mg
from tests.matrices import (
    THRESHOLD,
    assert_eigh,
    assert_qr,
    assert_svd,
    cholesky_ratio,
    gaussian,
    inverse_ratio,
    lu_ratio,
    op,
    positive,
    solve_ratio,
    tiles,
)

dtypes = st.sampled_from(["float32", "float64", "complex64", "complex128"])
tile_sizes = st.sampled_from(["auto", "auto", 1, 2, 3, 5, 100])
batches = st.lists(st.integers(1, 3), max_size=2).map(tuple)


def chunked(data, a):
    """Ragged chunks, empty ones among them, and whole matrices half of the time."""
    whole = data.draw(st.booleans())
    chunks = []
    for axis, size in enumerate(a.shape):
        most = 0 if whole and axis >= a.ndim - 2 else 3
        cuts = data.draw(st.lists(st.integers(0, size), max_size=most))
        chunks.append(tuple(np.diff([0, *sorted(cuts), size]).tolist()))
    return da.from_array(a, tuple(chunks))


def computed(x):
    """Compute ``x``, making sure that each chunk is what the array declares."""
    for index, chunk in zip(
        np.ndindex(x.numblocks), dask.compute(*x.to_delayed().flat), strict=True
    ):
        assert chunk.shape == tuple(axis[i] for axis, i in zip(x.chunks, index, strict=True))
        assert chunk.dtype == x.dtype
    return x.compute()


@pytest.mark.parametrize("kind", ["function", "lu", "cholesky", "triangle"])
@given(
    data=st.data(),
    shapes=mutually_broadcastable_shapes(num_shapes=2, max_dims=2, min_side=1, max_side=3),
    n=st.integers(1, 6),
    k=st.none() | st.integers(1, 3),
    dtype=dtypes,
    tile=tile_sizes,
    trans=st.sampled_from("NTC"),
)
def test_solves_broadcast(device, kind, data, shapes, n, k, dtype, tile, trans):
    ours, theirs = shapes.input_shapes
    a = (gaussian if kind in ("function", "lu") else positive)((*ours, n, n), dtype)
    b = gaussian((n,) if k is None else (*theirs, n, k), dtype, 1)
    left, right = chunked(data, a), chunked(data, b)
    with tiles(tile):
        x, used = {
            "function": lambda: (mg.solve(left, right), a),
            "lu": lambda: (mg.LU(left).solve(right, trans), op(a, trans)),
            "cholesky": lambda: (mg.Cholesky(left).solve(right), a),
            "triangle": lambda: (mg.solve_triangular(left, right, trans), op(np.triu(a), trans)),
        }[kind]()
    assert x.shape == np.linalg.solve(a, b).shape
    assert solve_ratio(used, computed(x), b) < THRESHOLD


@given(st.data(), batches, st.integers(1, 7), st.integers(1, 7), dtypes, tile_sizes)
def test_lu(device, data, batch, m, n, dtype, tile):
    a = gaussian((*batch, m, n), dtype)
    with tiles(tile):
        f = mg.LU(chunked(data, a))
    assert lu_ratio(a, computed(f.lu), computed(f.piv)) < THRESHOLD
    assert not computed(f.info).any()


@given(st.data(), batches, st.integers(1, 6), dtypes, tile_sizes, st.booleans())
def test_cholesky(device, data, batch, n, dtype, tile, upper):
    a = positive((*batch, n, n), dtype)
    with tiles(tile):
        f = mg.Cholesky(chunked(data, np.triu(a) if upper else np.tril(a)), upper)
    assert cholesky_ratio(a, computed(f.L)) < THRESHOLD
    assert inverse_ratio(a, computed(f.inv())) < THRESHOLD


@given(st.data(), batches, st.integers(0, 14), st.integers(0, 4), dtypes, tile_sizes, st.booleans())
def test_qr_svd_and_least_squares(device, data, batch, m, n, dtype, tile, wide):
    a = gaussian((*batch, n, m) if wide else (*batch, m, n), dtype)
    b, full = gaussian((a.shape[-2], 2), dtype, 1), data.draw(st.booleans())
    left, right = chunked(data, a), chunked(data, b)
    with tiles(tile):
        qr, svd = mg.qr(left, "complete" if full else "reduced"), mg.svd(left, full)
        x = mg.lstsq(left, right).x
    assert_qr(a, *map(computed, qr))
    assert_svd(a, *map(computed, svd))
    np.testing.assert_allclose(computed(x), np.linalg.pinv(a) @ b, atol=1e4 * np.finfo(dtype).eps)


@given(st.data(), batches, st.integers(0, 6), dtypes, tile_sizes, st.sampled_from("LU"))
def test_eigh(device, data, batch, n, dtype, tile, uplo):
    a = positive((*batch, n, n), dtype)
    with tiles(tile):
        result = mg.eigh(chunked(data, np.tril(a) if uplo == "L" else np.triu(a)), uplo)
    assert_eigh(a, *map(computed, result))


def filtered(a, keep):
    """The matrices where ``keep`` is true, in chunks of unknown size."""
    return da.from_array(a, (3, -1, -1))[da.from_array(keep, 3)]


KEEP = np.array([1, 0, 1, 0, 0, 0, 1, 1, 1], bool)


def test_batch_axes_of_unknown_size(strategy):
    a, b = positive((9, 3, 3)), gaussian((9, 3, 2))
    left, right = filtered(a, KEEP), filtered(b, KEEP)
    for x, wanted in [
        (mg.solve(left, right), np.linalg.solve(a[KEEP], b[KEEP])),
        (mg.solve(left, b[0, :, 0]), np.linalg.solve(a[KEEP], b[0, :, 0])),
        (mg.solve(a[0], right), np.linalg.solve(a[0], b[KEEP])),
        (mg.eigvalsh(left), np.linalg.eigvalsh(a[KEEP])),
        (mg.lstsq(left, right).x, np.linalg.solve(a[KEEP], b[KEEP])),
        (mg.lstsq(a[0], right, nan_policy="omit").x, np.linalg.solve(a[0], b[KEEP])),
        (mg.cholesky(left), np.linalg.cholesky(a[KEEP])),
        (mg.inv(left, errors="nan"), np.linalg.inv(a[KEEP])),
    ]:
        np.testing.assert_allclose(x.compute(), wanted)


def test_failures_are_placed_in_a_batch_of_unknown_size(strategy):
    a = positive((9, 3, 3))
    a[7] = 0
    f = mg.LU(filtered(a, KEEP))
    assert f.report().indices == [(3,)]
    with pytest.raises(mg.LinAlgError) as caught:
        f.inv().compute()
    assert caught.value.indices == [(3,)]


def test_unknown_chunks_that_differ_do_not_broadcast(strategy):
    one_each = np.arange(9) % 3 == 0
    x = mg.solve(filtered(positive((9, 3, 3)), one_each), filtered(np.ones((9, 3, 1)), ~one_each))
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        x.compute()
