"""The contract that both back ends keep."""

import numpy as np
import pytest
import scipy.linalg

from mgsolve import NOT_FINITE
from mgsolve.backends import select
from tests.matrices import (
    THRESHOLD,
    adjoint,
    assert_eigh,
    assert_svd,
    cholesky_ratio,
    factor_ratio,
    gaussian,
    host,
    lu_ratio,
    op,
    positive,
    solve_ratio,
)

# One matrix, many small ones and a few large ones take different routines on a GPU.
SHAPES = [((), 1), ((), 37), ((2, 3), 5), ((70,), 33), ((2,), 300), ((0,), 3), ((2,), 0)]
shapes = pytest.mark.parametrize(("batch", "n"), SHAPES, ids=str)


@pytest.fixture
def run(device):
    """Call ``work(backend, *arrays)`` on the back end, and bring its results to the host."""
    backend = select(device)

    def call(work, *arrays):
        result = backend.run(lambda: work(backend, *map(backend.adopt, arrays)), wait=True)
        return tuple(map(host, result)) if isinstance(result, tuple) else host(result)

    return call


def zero_codes(backend, a):
    return backend.xp.zeros(a.shape[:-2], np.int32)


def part_of(a, part):
    if part == "full":
        return a
    kept = np.tril(a, -1 if part == "strict" else 0)
    return np.where(np.eye(*a.shape[-2:]), kept.real, kept) if part == "hermitian" else kept


@pytest.mark.parametrize("part", ["full", "lower", "strict", "hermitian"])
@pytest.mark.parametrize("shape", [(3, 4, 4), (2, 70, 70), (1, 1), (2, 3, 130, 45)], ids=str)
def test_copy_and_sums_read_only_their_part(run, dtype, shape, part):
    clean = gaussian(shape, dtype)
    wanted, a = part_of(clean, part), clean.copy()
    a.real[wanted.real == 0] = np.nan
    if dtype.kind == "c":
        a.imag[wanted.imag == 0] = np.nan

    def work(backend, a):
        info = zero_codes(backend, a)
        copy = backend.copy(a, part=part, info=info)
        sums = [backend.column_sums(x, part, transpose=t) for x in (a, copy) for t in (False, True)]
        return copy, info, *sums

    copy, info, *sums = run(work, a)
    np.testing.assert_array_equal(copy, wanted)
    assert not info.any()
    for found, axis in zip(sums, (-2, -1, -2, -1), strict=True):
        np.testing.assert_allclose(found, abs(wanted).sum(axis, float), 8 * np.finfo(dtype).eps)


@pytest.mark.parametrize("transpose", [False, True])
def test_sums_of_very_long_lines(run, dtype, transpose):
    a = (9 * gaussian((2, 40_000, 3))).round().astype(dtype)
    given = op(a, "T").copy() if transpose else a
    sums = run(lambda backend, a: backend.column_sums(a, transpose=transpose), given)
    np.testing.assert_array_equal(sums, abs(a).sum(1, float))


@pytest.mark.parametrize("n", [3, 80])
def test_screen_tells_not_finite_from_overflow(run, dtype, n):
    a = np.ones((4, n, n), dtype)
    a[1, 2, 1], a[2, 0, 0], a[3] = np.nan, -np.inf, np.finfo(dtype).max

    def work(backend, a):
        info = zero_codes(backend, a)
        backend.copy(a, info=info)
        return info, backend.column_sums(a)

    info, sums = run(work, a)
    assert info.tolist() == [0, NOT_FINITE, NOT_FINITE, 0]
    assert np.argwhere(np.isnan(sums)).tolist() == [[1, 1], [2, 0]]


@pytest.mark.parametrize(
    "view",
    [
        lambda a: a.swapaxes(-1, -2),
        lambda a: a[::-1, :, ::-1, ::-1],
        lambda a: a[:, ::2, 1::2, :50],
        lambda a: a.transpose(3, 2, 1, 0),
        lambda a: a[:, :1, :1, :],
    ],
)
def test_copy_takes_any_strides_and_widens(run, view):
    a = gaussian((2, 3, 70, 66), "float32")
    found = run(lambda backend, a: backend.copy(view(a), "complex128"), a)
    assert found.dtype == "complex128"
    np.testing.assert_array_equal(found, view(a))


@shapes
def test_potrf(run, dtype, batch, n):
    a = positive((*batch, n, n), dtype)

    def work(backend, a):
        factor, info = backend.copy(a), zero_codes(backend, a)
        backend.potrf(factor, info)
        return factor, info

    factor, info = run(work, a)
    assert not info.any()
    assert cholesky_ratio(a, factor) < THRESHOLD


@pytest.mark.parametrize("n", [4, 40, 600])
def test_potrf_stops_at_a_nan_pivot_and_keeps_earlier_codes(run, dtype, n):
    a = np.stack([np.eye(n, dtype=dtype)] * 4)
    a[1, 2, 2], a[2, 1, 1], a[2, 3, 3], a[3, 0, 0] = -1, np.nan, -1, -1

    def work(backend, a, info):
        backend.potrf(backend.copy(a), info)
        return info

    assert run(work, a, np.array([0, 0, 0, 7], np.int32)).tolist() == [0, 3, 2, 7]


@shapes
@pytest.mark.parametrize("extra", [(0, 0), (9, 0), (0, 9)], ids=["square", "tall", "wide"])
def test_getrf_has_lapacks_pivots(run, dtype, batch, n, extra):
    a = gaussian((*batch, n + extra[0], n + extra[1]), dtype)

    def work(backend, a):
        factor, info = backend.copy(a), zero_codes(backend, a)
        return factor, backend.getrf(factor, info), info

    factor, pivots, info = run(work, a)
    assert not info.any()
    assert pivots.dtype == np.int32
    assert lu_ratio(a, factor, pivots) < THRESHOLD
    if a.size and np.finfo(dtype).bits == 64:  # In single precision rounding can reorder near ties.
        for index in np.ndindex(batch):
            np.testing.assert_array_equal(pivots[index], scipy.linalg.lu_factor(a[index])[1])


@shapes
@pytest.mark.parametrize("k", [0, 1, 3])
def test_gesv(run, dtype, batch, n, k):
    a, b = gaussian((*batch, n, n), dtype), gaussian((*batch, n, k), dtype, 1)
    x, info = run(lambda backend, a, b: backend.gesv(a, b, dtype), a, b)
    assert (x.shape, info.shape, info.any()) == (b.shape, batch, False)
    assert solve_ratio(a, x, b) < THRESHOLD


@pytest.mark.parametrize("n", [2, 7, 16, 17, 32, 33, 100])
def test_lu_breaks_ties_and_passes_zero_pivots_as_lapack_does(run, dtype, n):
    rng = np.random.default_rng(n)
    # Shuffled, signed triangles of ones: every pivot search is a tie, and nothing is rounded.
    a = np.stack([rng.permutation(np.tri(n) * rng.choice([-1, 1], (n, 1))) for _ in range(37)])
    a = (a * (1j if dtype.kind == "c" else 1)).astype(dtype)
    a[::5, :, n // 2] = 0
    a[1, -1, -1] = np.nan
    b = gaussian((37, n, 2), dtype)

    def work(backend, a, b):
        info = zero_codes(backend, a)
        factor = backend.copy(a, info=info)
        pivots = backend.getrf(factor, info)
        x, codes = backend.gesv(a, b, dtype)
        backend.blank(x, codes)
        return factor, pivots, info, x, codes

    factor, pivots, info, x, codes = run(work, a, b)
    assert (info[1], pivots[1].tolist()) == (NOT_FINITE, list(range(n)))
    getrf = scipy.linalg.get_lapack_funcs("getrf", dtype=dtype)
    for i in 0, *range(2, 37):
        for ours, theirs in zip((factor[i], pivots[i], info[i]), getrf(a[i]), strict=True):
            np.testing.assert_array_equal(ours, theirs)
    np.testing.assert_array_equal(codes, info)
    assert np.isnan(x[info != 0]).all()
    assert solve_ratio(a[info == 0], x[info == 0], b[info == 0]) < THRESHOLD


@shapes
@pytest.mark.parametrize("extra", [(9, 0), (0, 9)], ids=["tall", "wide"])
def test_geqrf_is_lapacks(run, dtype, batch, n, extra):
    a = gaussian((*batch, n + extra[0], n + extra[1]), dtype)

    def work(backend, a):
        factor = backend.copy(a)
        return factor, backend.geqrf(factor)

    factor, tau = run(work, a)
    h, wanted = np.linalg.qr(a, "raw")
    close = 1e3 * n * np.finfo(dtype).eps
    np.testing.assert_allclose(factor, h.swapaxes(-1, -2), atol=close, strict=True)
    np.testing.assert_allclose(tau, wanted, atol=close, strict=True)


@shapes
def test_heevd_and_gesvd(run, dtype, batch, n):
    a = gaussian((*batch, n, n), dtype) / max(n, 1)
    square = a + adjoint(a)

    def work(backend, a, lower):
        info, v = zero_codes(backend, a), backend.copy(lower)
        values = (
            backend.heevd(backend.copy(lower), info, False),
            backend.gesvd(backend.copy(a), info, False)[1],
        )
        return (
            *values,
            backend.heevd(v, info, True),
            v,
            *backend.gesvd(backend.copy(a), info, True),
            info,
        )

    only_w, only_s, w, v, u, s, vh, info = run(work, a, np.tril(square))
    assert not info.any()
    assert_eigh(square, w, v)
    assert_svd(a, u, s, vh)
    for alone, beside in (only_w, w), (only_s, s):
        np.testing.assert_allclose(alone, beside, atol=THRESHOLD * np.finfo(dtype).eps * n**0.5)


def test_permute_applies_the_swaps_and_undoes_them(run):
    a, pivots = gaussian((2, 5, 3)), np.array([[3, 3, 4], [0, 2, 2]], np.int32)

    def work(backend, a, pivots):
        order = backend.permutation(pivots, 5)
        moved = backend.permute(a, order)
        return order, moved, backend.permute(moved, order, inverse=True)

    order, moved, back = run(work, a, pivots)
    assert order.tolist() == [[3, 0, 4, 1, 2], [0, 2, 1, 3, 4]]
    np.testing.assert_array_equal(moved, np.take_along_axis(a, order[..., None], 1))
    np.testing.assert_array_equal(back, a)


@shapes
@pytest.mark.parametrize("trans", "NTC")
@pytest.mark.parametrize(
    ("side", "lower", "unit"),
    [("left", True, True), ("left", False, False), ("right", True, False)],
)
def test_trsm(run, dtype, batch, n, trans, side, lower, unit):
    a = (gaussian((*batch, n, n), dtype) / max(n, 1) + 2 * np.eye(n)).astype(dtype)
    b = gaussian((*batch, n, 2) if side == "left" else (*batch, 2, n), dtype, 1)

    def work(backend, a, b):
        x = backend.copy(b)
        backend.trsm(a, x, side=side, lower=lower, trans=trans, unit=unit)
        return x

    x = run(work, a, b)
    used = np.tril(a) if lower else np.triu(a)
    used = op(np.where(np.eye(n), 1, used) if unit else used, trans)
    if side == "right":
        used, x, b = (op(y, "T") for y in (used, x, b))
    assert solve_ratio(used, x, b) < THRESHOLD


@shapes
@pytest.mark.parametrize("trans", ["NN", "NC", "TN", "CN"])
@pytest.mark.parametrize("in_place", [False, True])
def test_gemm(run, dtype, batch, n, trans, in_place):
    c, a = gaussian((*batch, n + 1, 4), dtype), gaussian((*batch, n + 1, n), dtype, 1)
    b = gaussian((*batch, n, 4), np.finfo(dtype).dtype, 2)

    def work(backend, c, a, b):
        c = backend.copy(c)
        out = c if in_place else backend.empty(c.shape, c.dtype)
        backend.gemm(c, a, b, out, transa=trans[0], transb=trans[1])
        return out

    out = run(work, c, op(a, trans[0]).copy(), op(b, trans[1]).copy())
    np.testing.assert_allclose(out, c - a @ b, atol=THRESHOLD * n * np.finfo(dtype).eps)


@pytest.mark.parametrize("order", "CF")
def test_scale_takes_the_rows_first(run, order):
    a = gaussian((5, 3))
    huge, rows, columns = np.asarray(a * 2.0**1000, order=order), np.full(5, 2.0**-1000), [1, 2, 4]
    lift = np.multiply(columns, 2.0**100)
    scaled = run(lambda backend, *x: backend.scale(*x, np.float32), huge, rows, lift)
    np.testing.assert_array_equal(scaled, (a * lift).astype(np.float32), strict=True)


@shapes
def test_herk(run, dtype, batch, n):
    a = gaussian((*batch, n, n + 2), dtype)

    def work(backend, a):
        c = backend.copy(backend.xp.zeros((*batch, n, n), dtype))
        backend.herk(c, a)
        return c

    lower = -np.tril(run(work, a))
    assert factor_ratio(lower + adjoint(np.tril(lower, -1)), a, adjoint(a)) < THRESHOLD
