"""Matrices whose entries are all near the top of the range, or all subnormal.

They are small whole numbers times a power of two, so each answer is that of the whole numbers,
scaled.
"""

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal

import mgsolve as mg
from tests.matrices import adjoint, assert_scaled, gaussian, host, ldexp, norm, op, tiles


@pytest.fixture(params=["huge", "subnormal"])
def power(request, dtype):
    """An even exponent that takes whole numbers below 64 to that end of the range."""
    real = np.finfo(dtype)
    return real.maxexp - 6 if request.param == "huge" else (real.minexp - real.nmant + 3) // 2 * 2


def whole(shape, dtype, seed=0):
    """In double precision, with parts of up to 63."""
    wide = np.result_type(dtype, float)
    parts = gaussian(shape, wide, seed).view(float)
    return (25 * parts).round().clip(-63, 63).view(wide)


def definite(n, dtype, seed=0):
    a = (whole((n, n), dtype, seed) / 2 / n).round()
    return np.tril(a, -1) + adjoint(np.tril(a, -1)) + 63 * np.eye(n)


def test_the_known_answers(strategy):
    d = 2.0**-1030
    assert_allclose(mg.solve(d * np.array([[2, 1], [1, 3]]), d * np.array([4, 7])), [1, 2], 1e-15)
    assert_allclose(mg.solve([[1e308, 1e308], [-1e308, 1e308]], [1e308, 0]), [0.5, 0.5], 1e-15)
    a = gaussian((48, 4))
    x = mg.lstsq(a * 1e-310, a @ [1, 2, 3, 4] * 1e-310).x
    assert_allclose(x, [1, 2, 3, 4], 1e-12)


def test_singular_values_at_both_ends_of_the_range(one_call, device, strategy):
    largest, smallest = mg.svdvals([[1e308, 1], [1e308, 2], [0, 1]]).compute()
    assert_allclose(largest, 2**0.5 * 1e308, 1e-14)
    if (device, strategy) == ("gpu", "batched"):
        assert 0 <= smallest <= 1.5**0.5  # The fused kernel drops what is 2⁻⁸²⁰ of the largest.
    else:
        assert_allclose(smallest, 1.5**0.5, 1e-14)


@pytest.mark.parametrize("count", [(), (3,)])
def test_lu(strategy, dtype, power, count):
    a, b = whole((*count, 5, 5), dtype), whole((*count, 5, 2), dtype, 1)
    big, sides = ldexp(a, power, dtype), ldexp(b, power, dtype)
    f = mg.LU(big).persist()
    assert_scaled(mg.solve(big, sides), np.linalg.solve(a, b), 0, dtype)
    for trans in "NTC":
        assert_scaled(f.solve(sides, trans), np.linalg.solve(op(a, trans), b), 0, dtype)
    middling = ldexp(b, power // 2, dtype)
    assert_scaled(mg.solve(big, middling), np.linalg.solve(a, b), power // 2 - power, dtype)
    assert_scaled(f.inv(), np.linalg.inv(a), -power, dtype)
    plain = mg.LU(a.astype(dtype))
    assert_array_equal(f.piv, plain.piv)
    assert_scaled(np.tril(f.lu.compute(), -1), np.tril(plain.lu.compute(), -1), 0, dtype)
    assert_scaled(np.triu(f.lu.compute()), np.triu(plain.lu.compute()), power, dtype)
    assert_allclose(f.rcond(), plain.rcond(), 1e-4)
    sign, logarithm = np.linalg.slogdet(a)
    assert_scaled(f.slogdet().sign, sign, 0, dtype)
    assert_scaled(f.slogdet().logabsdet, logarithm + 5 * power * np.log(2), 0, dtype, 4)
    assert_scaled(mg.det(big[..., :1, :1]), a[..., 0, 0], power, dtype, 0)


@pytest.mark.parametrize("count", [0, 3])
def test_cholesky(strategy, dtype, power, count):
    a = np.stack([definite(5, dtype, i) for i in range(count)]) if count else definite(5, dtype)
    b, lower = whole((5, 2), dtype, 1), np.linalg.cholesky(a)
    big, sides = ldexp(a, power, dtype), ldexp(b, power, dtype)
    f = mg.Cholesky(big).persist()
    assert_scaled(f.L, lower, power // 2, dtype, 10)
    assert_scaled(mg.cholesky(big, upper=True), adjoint(lower), power // 2, dtype, 10)
    assert_scaled(mg.solve(big, sides, assume_a="pos"), np.linalg.solve(a, b), 0, dtype, 10)
    for trans in "NC":
        wanted = np.linalg.solve(op(lower, trans), b)
        assert_scaled(f.solve_lower(sides, trans), wanted, power // 2, dtype, 10)
    assert_scaled(f.inv(), np.linalg.inv(a), -power, dtype)
    assert_scaled(f.logdet(), np.linalg.slogdet(a)[1] + 5 * power * np.log(2), 0, dtype, 4)
    assert_allclose(f.rcond(), mg.Cholesky(a).rcond(), 1e-4)


@pytest.mark.parametrize("trans", "NTC")
@pytest.mark.parametrize("lower", [True, False])
def test_triangles(strategy, dtype, power, trans, lower):
    a, b = np.where(np.eye(5), 60, whole((2, 5, 5), dtype)), whole((5, 2), dtype, 1)
    wanted = np.linalg.solve(op(np.tril(a) if lower else np.triu(a), trans), b)
    x = mg.solve_triangular(ldexp(a, power, dtype), ldexp(b, power, dtype), trans, lower)
    assert_scaled(x, wanted, 0, dtype)


@pytest.mark.parametrize("kind", ["pos", "gen"])
def test_mixed_precision(strategy, dtype, power, kind):
    a, b = definite(6, dtype) if kind == "pos" else whole((6, 6), dtype), whole((6,), dtype, 1)
    big, sides, wanted = ldexp(a, power, dtype), ldexp(b, power, dtype), np.linalg.solve(a, b)
    f = (mg.Cholesky if kind == "pos" else mg.LU)(big, precision="mixed")
    assert_scaled(mg.solve(big, sides, assume_a=kind, precision="mixed"), wanted, 0, dtype)
    x, _, error, _ = dask.compute(*f.refine(sides))
    assert_scaled(x, wanted, 0, dtype)
    assert error < 3 * np.finfo(dtype).eps
    assert 0.999 < host(f.rcond()) * norm(a) * norm(np.linalg.inv(a)) < 3


@pytest.mark.parametrize("shape", [(4, 4), (7, 5), (2, 13, 2), (3, 6)])
def test_qr(strategy, dtype, power, shape):
    a, b = whole(shape, dtype), whole((shape[-2], 2), dtype, 1)
    big, sides, (q, r) = ldexp(a, power, dtype), ldexp(b, power, dtype), np.linalg.qr(a)
    f = mg.QR(big).persist()
    for ours in mg.qr(big), (f.Q(), f.R):
        assert_scaled(ours[0], q, 0, dtype)
        assert_scaled(ours[1], r, power, dtype)
    h, tau = dask.compute(*mg.qr(big, "raw"))
    assert_scaled(tau, np.linalg.qr(a, "raw")[1], 0, dtype)
    assert_scaled(np.triu(h, 1), np.triu(np.linalg.qr(a, "raw")[0], 1), 0, dtype)
    assert_scaled(np.triu(h.mT)[..., : r.shape[-2], :], r, power, dtype)
    for trans in "NT":
        wanted = op(host(f.Q("complete")), trans).astype(a.dtype) @ b
        assert_scaled(f.apply_q(sides, trans=trans), wanted, power, dtype)
    if shape[-2] >= shape[-1]:
        assert_scaled(f.solve(sides), np.linalg.pinv(a) @ b, 0, dtype)


@pytest.mark.filterwarnings("ignore:overflow encountered in multiply")  # in a huge pseudo-inverse
@pytest.mark.parametrize("tile", ["auto", 2, 64])
@pytest.mark.parametrize("shape", [(4, 4), (7, 5), (8, 2), (2, 8, 2), (3, 6)])
def test_the_svd_and_least_squares(device, dtype, power, tile, shape):
    a, b = whole(shape, dtype), whole((shape[-2], 2), dtype, 1)
    big, sides, inverse = ldexp(a, power, dtype), ldexp(b, power, dtype), np.linalg.pinv(a)
    values, rank = np.linalg.svdvals(a), min(shape[-2:])
    with tiles(tile):
        f, fit = mg.SVD(big).persist(), mg.lstsq(big, sides)
        u, s, vh = dask.compute(*mg.svd(big, full_matrices=False))
        for found in s, f.S, fit.s, mg.svdvals(big):
            assert_scaled(found, values, power, dtype)
        assert_scaled(u * values[..., None, :].astype(s.dtype) @ vh, a, 0, dtype)
        for x in fit.x, f.solve(sides), mg.lstsq(big, sides, nan_policy="omit").x:
            assert_scaled(x, inverse @ b, 0, dtype)
        assert_scaled(mg.lstsq(a.astype(dtype), sides).x, inverse @ b, power, dtype)
        for options in {}, {"rcond": np.full(shape[:-2], 1e-5)}:
            assert_scaled(mg.pinv(big, **options), inverse, -power, dtype)
        for found in fit.rank, f.rank(), mg.matrix_rank(big), mg.matrix_rank(big, rtol=1e-5):
            assert_array_equal(found, rank)


@pytest.mark.parametrize("tile", ["auto", 2, 64])
def test_hermitian_matrices(device, dtype, power, tile):
    a, b = whole((2, 5, 5), dtype), definite(5, dtype)
    a = np.tril(a, -1) + adjoint(np.tril(a, -1)) + a.real * np.eye(5)
    big, metric, (w, v) = ldexp(a, power, dtype), ldexp(b, power, dtype), np.linalg.eigh(a)
    general, vectors = zip(*(scipy.linalg.eigh(x, b) for x in a), strict=True)
    with tiles(tile):
        for triangle in "LU":
            found = dask.compute(*mg.eigh(big, triangle))
            assert_scaled(found[0], w, power, dtype)
            assert_scaled(abs(found[1]), abs(v), 0, dtype)
        assert_scaled(mg.svd(big, hermitian=True).S, np.linalg.svdvals(a), power, dtype)
        assert_array_equal(mg.matrix_rank(big, hermitian=True), 5)
        found = dask.compute(*mg.eigh(big, b=metric))
        assert_scaled(found[0], np.stack(general), 0, dtype)
        assert_scaled(abs(found[1]), abs(np.stack(vectors)), -power // 2, dtype)
        assert_scaled(mg.eigvalsh(big, b=b.astype(dtype)), np.stack(general), power, dtype)


@pytest.mark.parametrize("shape", [(5, 5), (2, 7, 4), (3, 6)])
def test_polar_and_the_truncated_svd(strategy, dtype, power, shape):
    a = whole(shape, dtype)
    big, (u, s, vh) = ldexp(a, power, dtype), np.linalg.svd(a, full_matrices=False)
    found = dask.compute(*mg.polar(big))
    assert_scaled(found[0], u @ vh, 0, dtype)
    assert_scaled(found[1], adjoint(vh) * s[..., None, :] @ vh, power, dtype)
    found = dask.compute(*mg.svd_truncated(big, 2))
    assert_scaled(found[1], s[..., :2], power, dtype)
    assert_scaled(abs(found[0]), abs(u[..., :2]), 0, dtype)


@pytest.mark.parametrize(("count", "n"), [(1, 5), (37, 3), (9, 12), (3, 40), (2, 300)])
def test_local_routines_scale_each_matrix_alone(xp, dtype, power, count, n):
    """The last matrix of a stack is ordinary."""
    a, b = whole((count, n, n), dtype), whole((count, n, 3), dtype, 1)
    hermitian, powers = np.stack([definite(n, dtype)] * count), [power] * count
    powers[-1] *= count == 1

    def run(routine, *arrays):
        given = [
            np.stack([ldexp(*pair, dtype) for pair in zip(x, powers, strict=True)]) for x in arrays
        ]
        *results, info = map(host, routine(*map(xp.asarray, given)))
        assert not info.any()
        return results

    def compare(routine, arrays, *shares):
        plain = routine(*(xp.asarray(x.astype(dtype)) for x in arrays))
        for ours, theirs, share in zip(run(routine, *arrays), plain, shares, strict=False):
            for i, own in enumerate(powers):
                if share is not None:
                    assert_scaled(ours[i], host(theirs)[i], int(share * own), dtype, 100 * n)

    compare(mg.local.cholesky, [hermitian], 1 / 2)
    compare(mg.local.solve, [a, b], 0)
    compare(mg.local.qr, [a], 0, 1)
    compare(mg.local.eigh, [hermitian], 1)
    compare(mg.local.svd, [a], None, 1)
    compare(mg.local.svd, [a[..., :2]], None, 1)
    (lu, piv), plain = run(mg.local.lu, a), mg.local.lu(xp.asarray(a.astype(dtype)))
    assert_array_equal(piv, host(plain[1]))
    for i, own in enumerate(powers):
        assert_scaled(np.tril(lu[i], -1), np.tril(host(plain[0])[i], -1), 0, dtype)
        assert_scaled(np.triu(lu[i]), np.triu(host(plain[0])[i]), own, dtype)


def test_chunks_on_the_device_keep_their_subnormals(xp):
    a, b = whole((3, 6), "F"), whole((3,), "F", 1)
    tiny, sides = (xp.asarray(ldexp(x, -146, "F")) for x in (a, b))
    assert_scaled(mg.lstsq(tiny, sides).x, np.linalg.pinv(a) @ b, 0, "F")
    assert_scaled(mg.svdvals(tiny), np.linalg.svdvals(a), -146, "F")
    x = mg.solve(tiny[:, :3], xp.asarray(ldexp(b, -146)))
    assert_scaled(x, np.linalg.solve(a[:, :3], b), 0, "D")


@pytest.mark.parametrize("tile", ["auto", 1, 2])
def test_a_matrix_that_spans_the_range_loses_nothing_to_scaling(device, tile):
    for diagonal in [1e300, 1, 1e-300], [1e-300, 1, 1e300], [1e308, 1e308, 1e-307]:
        a, b = np.diag(diagonal), np.array(diagonal) * [1, 0.5, 0.25]
        with tiles(tile):
            for x in (
                mg.solve(a, b),
                mg.solve(a, b, assume_a="pos"),
                mg.solve_triangular(a, b),
            ):
                assert_allclose(x, [1, 0.5, 0.25], 1e-14)
            assert_allclose(mg.cholesky(a), np.sqrt(a), 1e-15)
            assert_allclose(abs(mg.qr(a).R), a, 1e-15)
            assert_allclose(mg.slogdet(a).logabsdet, np.log(diagonal).sum(), atol=1e-12)


@pytest.mark.parametrize("kind", [mg.Cholesky, mg.LU])
@pytest.mark.parametrize("end", [1e40, 1e160, 1e300])
def test_refinement_does_not_drop_the_small_rows_of_a_graded_matrix(strategy, kind, end):
    a = np.diag([1 / end, 1, end])
    assert_allclose(kind(a, precision="mixed").solve(a @ [1, 0.5, 0.25]), [1, 0.5, 0.25], 1e-14)


def test_zero_tiles_do_not_decide_the_scale(device, dtype, power):
    a, b = whole((12, 4), dtype), whole((12,), dtype, 1)
    a[:8], a[:, :2], b[:8] = 0, 0, 0
    for tile in 2, 4:
        with tiles(tile):
            fit = mg.lstsq(ldexp(a, power, dtype), ldexp(b, power, dtype))
            x = mg.SVD(ldexp(a, power, dtype)).solve(ldexp(b, power, dtype))
        for found in fit.x, x:
            assert_scaled(found, np.linalg.pinv(a) @ b, 0, dtype)


def test_scaling_across_workers(client):
    a, b = definite(8, "d"), whole((8,), "d")
    for power in 1018, -1070:
        big, sides = da.from_array(ldexp(a, power), 3), ldexp(b, power)
        with tiles(4):
            for kind in "pos", "gen":
                for precision in "full", "mixed":
                    x = mg.solve(big, sides, assume_a=kind, precision=precision)
                    assert_scaled(x, np.linalg.solve(a, b), 0, "d")
            assert_scaled(mg.svd_truncated(big, 1).S, np.linalg.svdvals(a)[:1], power, "d")


def test_a_determinant_is_a_product(strategy, dtype):
    found = mg.det(np.diag([1, 2, 4]).astype(dtype)).compute()
    assert found == 8
    assert type(found) is dtype.type
    assert_array_equal(mg.det(np.stack([np.diag([3, 5, 7])[::-1]] * 3).astype(dtype)), -105)
    far = np.finfo(dtype).maxexp * 3 // 4
    a = np.diag(np.ldexp(3.0, [far, far, far, -far, -far, -far])).astype(dtype)
    assert_array_equal(mg.det([a, a]), 729)
    assert mg.det(a[:3, :3]).compute() == np.inf
    assert mg.det(a[3:, 3:]).compute() == 0


def test_a_long_product_keeps_its_exponent_apart(device):
    assert mg.det(np.diag(np.tile([0.5, 2.0], 600))).compute() == 1
    assert mg.det(np.diag([1 + 1j, 1 - 1j] * 20)).compute() == 2**20


def test_a_singular_value_of_zero_is_positive(one_call):
    a = np.array([[-0.0, 1, 2], [0, 3, 1], [0, 0, 2]])
    for s in mg.svd(a).S, mg.svdvals([a, a]), mg.lstsq(a, a).s, mg.local.svd(a)[1]:
        assert not np.signbit(host(s)).any()
