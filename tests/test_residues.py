"""The arithmetic of emulated products, against Python's exact integers."""

import itertools
import math

import dask
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mgsolve.backends.emulation import product
from mgsolve.backends.emulation.engine import Block
from mgsolve.backends.emulation.moduli import system
from mgsolve.backends.math_mode import MathMode, math_mode
from mgsolve.backends.shared import Shared
from tests.emulation import emulating, on_backend, precisely
from tests.matrices import gaussian, host, op

INT8, NORMWISE = MathMode.INT8, MathMode.INT8 | MathMode.NORMWISE


def integers(x):
    """The real and the imaginary part, as arrays of Python's integers."""
    return [np.vectorize(int, [object])(part) for part in (x.real, x.imag)]


def longest_rows(shape, dtype, seed):
    """Integers whose rows are as long as the moduli allow."""
    x = gaussian(shape, np.result_type(dtype, float), seed)
    x[0], x[1] = x[2].round(), -x[2].round()
    x *= system(dtype).largest_norm / np.linalg.norm(x, axis=1, keepdims=True)
    x[3] = 0
    x[4] = np.resize([1, -1, 127, 128, -128, 255], shape[1])
    return np.rint(x).astype(dtype)


def emulated(a, b, mode=INT8, c=None, trans="NN", shared=(None, None)):
    """The product, or None if it is left to the native one."""

    def work(backend, a, b, *c):
        out = backend.empty((len(op(a, trans[0])), op(b, trans[1]).shape[1]), a.dtype)
        with math_mode(mode):
            done = product.multiply(backend.int8, *c or [None], [(a, b)], [trans], out, shared)
        return host(out) if done else None

    with emulating(1):
        return on_backend(work, a, b, *([] if c is None else [c]))


@pytest.fixture(
    params=["cpu", *(pytest.param(x, marks=pytest.mark.gpu) for x in ("gpu", "cuBLASLt"))]
)
def engine(request, monkeypatch):
    """The host's, the GPU's, and the GPU's with the products that other architectures use."""
    with dask.config.set({"mgsolve.device": "cpu" if request.param == "cpu" else "gpu"}):
        found = on_backend(lambda backend: backend.int8)
        if request.param == "cuBLASLt":
            monkeypatch.setattr(found, "tiled", False)
        yield found


def test_the_moduli_are_coprime_and_have_their_roots(dtype):
    numbers = system(dtype)
    assert all(math.gcd(*pair) == 1 for pair in itertools.combinations(numbers.moduli, 2))
    assert max(numbers.moduli) <= 256
    assert numbers.largest_norm > 2 / np.finfo(dtype).epsneg
    if dtype.kind == "c":
        assert all((x * x + 1) % p == 0 for x, p in zip(numbers.roots, numbers.moduli, strict=True))


@pytest.mark.parametrize("order", "CF")
def test_residues_are_congruent_to_the_entries(engine, dtype, order, monkeypatch):
    monkeypatch.setattr(engine, "tiled", False, raising=False)
    x, numbers = np.array(longest_rows((37, 150), dtype, 0), order=order), system(dtype)
    x[5:, 0], x[5:, 1:] = np.rint(numbers.largest_norm * np.linspace(-1, 1, 32) ** 3), 0
    found = host(on_backend(lambda b, x, s: b.int8.split([x], [None], s), x, np.ones(37)))[
        :, :, :37
    ]
    real, imaginary = integers(x)
    assert not found[..., 150:].any()
    for sign, planes in zip((1, -1), found, strict=False):
        for p, root, plane in zip(numbers.moduli, numbers.roots, planes, strict=True):
            assert not ((real + sign * root * imaginary - plane[:, :150].astype(object)) % p).any()


@pytest.mark.parametrize("conjugated", [False, True])
def test_products_of_the_longest_integers_are_right_to_the_last_bit(engine, dtype, conjugated):
    a, b = longest_rows((35, 70), dtype, 0), longest_rows((9, 70), dtype, 1)
    b[5:8] = a[:3] if conjugated else a[:3].conj()  # These reach ±P/2.

    def work(backend, a, b, ones):
        engine, out = backend.int8, backend.empty((35, 9), dtype)
        left, right = (engine.split([x], [None], ones[: len(x)]) for x in (a, b))
        engine.multiply(None, Block(left, ones), Block(right, ones[:9], conjugated), out)
        return out

    found = host(on_backend(work, a, b, np.ones(35)))
    (p, q), (r, s) = integers(a), integers(b.conj().T if conjugated else b.T)
    assert abs(p @ r - q @ s).max() > 0.49 * math.prod(system(dtype).moduli)
    for ours, exact in zip(integers(found), (p @ r - q @ s, p @ s + q @ r), strict=True):
        # The two lower limbs are added first, which may round at 2³⁹.
        bound = abs(exact) * float(np.finfo(dtype).epsneg) + 2**40 * (dtype.char in "dD")
        assert (abs(ours - exact) <= bound).all()


def test_a_product_that_floating_point_gets_exactly_is_exact(engine, dtype):
    size = 2 ** (np.finfo(dtype).nmant // 2 - 6)
    a, b = (np.rint(size * gaussian(x, dtype, len(x))) for x in ((40, 100), (100, 50)))
    assert_array_equal(emulated(a, b), a @ b)


@pytest.mark.parametrize("trans", ["NN", "NC", "CN", "TC", "CT", "CC"])
@pytest.mark.parametrize("order", "CF")
def test_every_transposition_and_layout(engine, dtype, trans, order):
    a, b, c = (gaussian(x, dtype, len(x) + x[0]) for x in ((150, 90), (90, 70), (150, 70)))
    left, right = (np.array(op(x, own), order=order) for x, own in zip((a, b), trans, strict=True))
    found = emulated(left, right, c=np.array(c, order=order), trans=trans)
    error = abs(found - (c - precisely(a) @ precisely(b))) / (abs(a) @ abs(b))
    assert error.max() < 2 * np.finfo(dtype).eps
    assert_array_equal(found, emulated(a, b, c=c))


def test_blocks_and_kept_residues_do_not_change_a_bit(engine, monkeypatch):
    a, b = gaussian((600, 80)) * np.geomspace(1, 1e9, 80), gaussian((80, 2400), seed=1)
    b /= np.geomspace(1, 1e9, 80)[:, None]
    wanted, shared = emulated(a, b), Shared()
    assert_allclose(wanted, a @ b, atol=1e-13)
    monkeypatch.setattr(engine, "block", (256, 512))
    assert emulated(a, 3 * b[:, ::-1], shared=(shared, None)) is not None
    assert_array_equal(emulated(a, b, shared=(shared, None)), wanted)
    monkeypatch.setattr(engine, "has_room", lambda nbytes: False)
    assert_array_equal(emulated(a, b), wanted)


@pytest.mark.parametrize("mode", [INT8, NORMWISE])
@pytest.mark.parametrize("entry", [np.nan, np.inf, 1e300])
@pytest.mark.parametrize("side", [0, 1])
def test_nan_inf_and_extreme_entries_are_left_to_the_native_product(engine, mode, entry, side):
    operands = gaussian((2, 40, 40))
    operands[0, :, 7] = 0
    operands[side, 7 if np.isinf(entry) else 8, 7] = entry
    assert emulated(*operands, mode) is None


@pytest.mark.parametrize("mode", [INT8, NORMWISE])
def test_rows_of_zeros_stay_zero_and_tiny_ones_go_native(engine, mode):
    a, b = gaussian((2, 60, 200))
    a[3], b[5], a[:, :100] = 0, 0, 0
    found = emulated(a, b.T, mode)
    assert not found[3].any()
    assert not found[:, 5].any()
    a[3] = 1e-200
    assert emulated(a, b.T, mode) is None
