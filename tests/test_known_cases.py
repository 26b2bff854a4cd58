"""Small cases with known answers, each for a fault that users of other tools have met."""

import dask
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mgsolve as mg
from tests.matrices import adjoint, gaussian, host, positive, tiles, tridiagonal


def test_pivots_cross_tiles(strategy):
    assert_array_equal(mg.solve(np.eye(4)[::-1], [1, 2, 3, 4]), [4, 3, 2, 1])
    with tiles(1 if strategy == "blocked" else "auto"):
        assert_allclose(mg.solve([[1e-20, 1], [1, 1]], [1, 2]), [1, 1])


@pytest.mark.parametrize("assume_a", ["gen", "pos"])
def test_ragged_chunks(strategy, assume_a):
    x = mg.solve(da.from_array(tridiagonal(5), 2), da.ones(5, chunks=2), assume_a=assume_a)
    assert_allclose(x, [2.5, 4, 4.5, 4, 2.5])


def test_cholesky_reads_one_triangle(strategy):
    a = positive((5, 5), "complex128")
    lower, junk = np.linalg.cholesky(a), np.triu(np.full((5, 5), np.nan), 1)
    assert_allclose(mg.cholesky(np.tril(a)), lower)
    assert_allclose(mg.cholesky(a + junk + 1j * np.eye(5)), lower)
    assert_allclose(mg.cholesky(a + junk.T, upper=True), adjoint(lower))
    assert_allclose(mg.Cholesky(a + junk.T, upper=True).L, lower)
    x = np.linalg.solve(a, np.ones(5))
    assert_allclose(mg.solve(a + junk.T, np.ones(5), assume_a="pos"), x)
    assert_allclose(mg.solve(a + junk, np.ones(5), assume_a="pos", lower=True), x)


def test_conjugation(strategy):
    with tiles(1 if strategy == "blocked" else "auto"):
        lower = mg.cholesky([[2, 1j], [-1j, 2]])
    assert_allclose(lower, [[1.414214, 0], [-0.707107j, 1.224745]], atol=1e-6)


def test_every_chunk_keeps_float32(strategy):
    inverse = mg.inv(da.from_array(tridiagonal(5).astype("f4")))
    assert {x.dtype for x in dask.compute(*inverse.to_delayed().ravel())} == {inverse.dtype}
    assert inverse.dtype == np.float32


def test_signs(strategy):
    result = mg.slogdet(np.full((2, 1, 1), -2.0))
    assert_array_equal(result.sign, [-1, -1])
    assert_allclose(result.logabsdet, np.log([2, 2]))


def test_the_sign_of_a_subnormal_pivot():
    assert mg.slogdet([[1e-310j]]).sign.compute() == 1j


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("i1", "i1"),
        ("?", "u8"),
        ("f4", "f4"),
        ("f4", "i2"),
        ("f4", "f8"),
        ("f4", "c8"),
        ("c8", "f8"),
        (">f4", ">f4"),
        (">i4", ">c16"),
    ],
)
def test_dtypes_promote_as_in_numpy(strategy, a, b):
    matrix, side = np.tri(3).astype(a) * np.array([3, 1, 7]).astype(a), np.array([1, 2, 4], b)
    wanted = np.linalg.solve(matrix, side)
    for x in (
        mg.solve(matrix, side),
        mg.solve_triangular(matrix, side, lower=True),
        mg.local.solve(matrix, side)[0],
    ):
        assert x.dtype == host(x).dtype == wanted.dtype
        assert_allclose(x, wanted, atol=10 * np.finfo(x.dtype).eps)


def test_a_real_factor_takes_complex_sides(strategy):
    a, b = positive((5, 5)), gaussian((5, 2), "complex128")
    for f in mg.LU(a), mg.Cholesky(a):
        assert_allclose(f.solve(b), np.linalg.solve(a, b))


LAYOUTS = {
    "C": lambda xp, a: xp.ascontiguousarray(a),
    "F": lambda xp, a: xp.asfortranarray(a),
    "column-major stack": lambda xp, a: a.swapaxes(-1, -2).copy().swapaxes(-1, -2),
    "strided": lambda xp, a: a.repeat(2, -1).repeat(2, 0)[::2, ..., ::2],
    "reversed": lambda xp, a: a[::-1, ::-1].copy()[::-1, ::-1],
    "broadcast": lambda xp, a: xp.broadcast_to(a[0], a.shape),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("count", [1, 3])
def test_any_layout_gives_the_same_result_and_is_unchanged(strategy, xp, layout, count):
    a, b = np.stack([positive((5, 5))] * count), np.stack([gaussian((5, 2))] * count)
    held = [LAYOUTS[layout](xp, xp.array(x)) for x in (a, b)]
    if xp is np:
        for x in held:
            x.flags.writeable = False
    meta = xp.empty((0, 0, 0))
    left, right = (da.from_delayed(dask.delayed(x), x.shape, meta=meta) for x in held)
    x = np.linalg.solve(a, b)
    for found, wanted in [
        (mg.solve(left, right), x),
        (mg.LU(left).solve(right), x),
        (mg.Cholesky(left).solve(right), x),
        (mg.solve_triangular(left, right), np.linalg.solve(np.triu(a), b)),
        (mg.local.solve(*held)[0], x),
        (mg.local.cholesky(held[0])[0], np.linalg.cholesky(a)),
    ]:
        assert_allclose(host(found), wanted)
    assert_array_equal(host(held[0]), a)
    assert_array_equal(host(held[1]), b)


@pytest.mark.parametrize("shape", [(0, 0), (3, 0, 0), (0, 3, 3), (2, 0, 3, 3)])
@pytest.mark.parametrize("chunks", [-1, 2])
def test_empty_input_is_as_in_numpy(strategy, shape, chunks):
    a, b = np.ones(shape, "f4"), np.ones((shape[-1], 2), "f4")
    lazy = da.from_array(a, chunks)
    for name, rest in ("cholesky", ()), ("inv", ()), ("det", ()), ("solve", (b,)):
        found, wanted = getattr(mg, name)(lazy, *rest), getattr(np.linalg, name)(a, *rest)
        assert found.shape == wanted.shape
        assert_array_equal(found.compute(), wanted, strict=True)
    assert_array_equal(dask.compute(*mg.slogdet(lazy)), np.linalg.slogdet(a))
    assert mg.LU(lazy).report().total == np.prod(shape[:-2])


def test_no_right_hand_sides(strategy):
    assert mg.solve(np.eye(3), np.ones((3, 0))).compute().shape == (3, 0)
    assert mg.solve(np.eye(3), np.ones((0, 3, 2))).compute().shape == (0, 3, 2)
