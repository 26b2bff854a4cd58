"""Triangular solves by the inverses of diagonal blocks, and the large products around them."""

import numpy as np
import pytest

import mgsolve as mg
from mgsolve.algorithms.refinement.low_precision import inverse_potrf
from mgsolve.backends import HOST, select
from mgsolve.backends.math_mode import MathMode, math_mode
from mgsolve.backends.shared import Shared
from mgsolve.kernels.diag_inverses import invert_diag_blocks, invert_whole, trsm_by_inverses
from tests.matrices import adjoint, cholesky_ratio, gaussian, host, lu_ratio, op, positive, tiles


@pytest.fixture
def block(device, monkeypatch):
    """The GPU's own size. The host has none, and gets a small one."""
    monkeypatch.setattr(HOST, "diag_block", 8)
    return select(device).diag_block


def on(device, work, *arrays):
    backend = select(device)
    return backend.run(lambda: work(*map(backend.adopt, arrays)), wait=True)


def test_factors_are_as_good_as_by_substitution(block, dtype):
    n = 5 * block + 3
    a, general = positive((n, n), dtype), gaussian((n, n), dtype)
    with tiles(4 * block):
        lower, f = host(mg.cholesky(a)), mg.LU(general).persist()
    assert cholesky_ratio(a, lower) < 1
    assert lu_ratio(general, host(f.lu), host(f.piv)) < 1


@pytest.mark.parametrize("count", [4, 7])
@pytest.mark.parametrize("in_place", [False, True])
def test_a_solve_by_any_number_of_blocks(device, block, count, in_place):
    def work(a, b):
        backend = select(device)
        out = backend.copy(b)
        trsm_by_inverses(a, invert_diag_blocks(a, "lower"), out if in_place else b, out)
        return out

    n = count * block
    a, b = np.eye(n) + np.tril(gaussian((n, n)), -1) / n, gaussian((n, 5), seed=1)
    np.testing.assert_allclose(a @ host(on(device, work, a, b)), b, rtol=0, atol=1e-13)


def test_poor_inverses_are_not_used(device, block):
    n = 4 * block
    good = np.eye(n) + np.tril(gaussian((n, n)), -1) / block
    assert on(device, lambda a: invert_diag_blocks(a, "lower"), good).shape == (4, block, block)
    poor = good.copy()
    poor[-8:, -8:] = np.eye(8) - 4 * np.tri(8, k=-1)
    for a in poor, good * 1e200, good * np.nan:
        assert on(device, lambda a: invert_diag_blocks(a, "lower"), a) is None


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_whole_inverses(device, block, dtype):
    def both(a, lower):
        with math_mode(MathMode.FP16):  # The inverse of a triangle must not obey it.
            return inverse_potrf(a)[0], invert_whole(lower)

    n = 8 * block
    lower, x = (
        np.eye(n, dtype=dtype) + np.tril(gaussian((n, n), dtype), -1) / n**0.5 / 2,
        gaussian(n),
    )
    a = host(on(device, lambda x: x @ adjoint(x), lower))
    for inverse, limit in zip(on(device, both, a, lower), (2e-3, 1e-5), strict=True):
        assert np.linalg.norm(host(inverse) @ (lower @ x) - x) < limit * np.linalg.norm(x)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float32", "complex64"])
@pytest.mark.parametrize("shape", [(128, 128), (1000, 384), (5001, 1024), (30_000, 256)])
def test_the_low_precision_panel(cupy, dtype, shape):
    def work(a):
        return (out := backend.empty(a.shape, a.dtype)), backend.low_precision_getrf(a, out)

    a, backend = gaussian(shape, dtype), select("gpu")
    lu, order = map(host, on("gpu", work, a))
    lower = np.tril(lu, -1) + np.eye(*shape, dtype=dtype)
    assert sorted(order) == list(range(len(a)))
    assert abs(lower).max() <= (1.42 if dtype == "complex64" else 1.0001)
    assert np.linalg.norm(a[order] - lower @ np.triu(lu[: shape[1]])) < 2e-4 * np.linalg.norm(a)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float32", "complex64"])
@pytest.mark.parametrize("trans", ["NN", "NC", "TN", "CT"])
@pytest.mark.parametrize("order", "CF")
def test_products_in_each_math_mode(cupy, dtype, trans, order):
    backend, (m, n, k) = select("gpu"), (1101, 1032, 1027)
    c, a, b = gaussian((m, n), dtype), gaussian((m, k), dtype, 1), gaussian((k, n), dtype, 2)
    wanted = a.astype(complex) @ b.astype(complex)

    def errors(*operands):
        options = {"transa": trans[0], "transb": trans[1]}
        for mode in MathMode.NATIVE, MathMode.FP16X3, MathMode.FP16:
            with math_mode(mode):
                backend.gemm(*operands, out := backend.empty(c.shape, c.dtype), **options)
                alone = backend.matmul(*operands[1:], **options)
            for product in c - host(out), host(alone):
                yield np.linalg.norm(product - wanted) / np.linalg.norm(wanted)

    given = (np.array(x, order=order) for x in (c, op(a, trans[0]), op(b, trans[1])))
    exact, three, one = np.reshape(on("gpu", lambda *x: list(errors(*x)), *given), (3, 2))
    assert (exact < 2e-6).all(), "the default must not round its operands"
    assert ((exact != three) & (three < 2e-5)).all()
    assert ((one > 1e-4) & (one < 5e-4)).all()


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_a_shared_operand_gives_the_same_products(cupy, dtype):
    def work(a, *others):
        shared, c = Shared(), backend.copy(others[0])
        for b in *others, others[0][:, :3]:
            own = c[:, : b.shape[1]]
            outs = [backend.empty(own.shape, dtype) for _ in range(2)]
            for kept, out in zip((None, shared), outs, strict=True):
                with math_mode(MathMode.FP16X3):
                    backend.gemm(own, a, b, out, shared=(kept, None))
            np.testing.assert_array_equal(*map(host, outs))

    backend = select("gpu")
    on("gpu", work, *(gaussian((1100, 1100), dtype, seed) for seed in range(3)))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("factor", [mg.Cholesky, mg.LU])
def test_mixed_precision_on_the_tensor_cores(cupy, factor, dtype):
    n = 5003
    a, b = cupy.asarray(gaussian((n, n), dtype)), cupy.asarray(gaussian(n, dtype, 1))
    a = a @ adjoint(a) + n / 100 * cupy.eye(n) if factor is mg.Cholesky else a
    with tiles(2048):
        f = factor(a, precision="mixed").persist()
    x, steps, error, fell_back = (y.compute() for y in f.refine(b))
    assert not fell_back
    assert steps > 2
    assert max(error, abs(b - a @ x).sum() / abs(a).sum(0).max() / abs(x).sum()) < 1e-16
