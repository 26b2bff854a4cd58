"""expm, sqrtm, logm and Eigh.apply, against SciPy and against mpmath."""

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal

import mgsolve as mg
from mgsolve.algorithms.functions import roots
from tests.matrices import adjoint, gaussian, host, norm, positive, tiles

NAMES = "expm", "sqrtm", "logm"
TURN = np.array([[0.6, -0.8], [0.8, 0.6]])


@pytest.fixture(params=["auto", 3], ids=["whole", "tiles"])
def cut(request, device):
    with tiles(request.param):
        yield request.param


def suitable(shape, dtype):
    """Matrices with complex eigenvalues, but none near the negative real axis."""
    a = gaussian(shape, dtype) / (2 * shape[-1] ** 0.5)
    return (a @ a / 4 + a + 1.8 * np.eye(shape[-1])).astype(dtype)


def assert_near(found, wanted, slack):
    errors = norm(found - wanted) / norm(np.asarray(wanted)) / np.finfo(found.dtype).eps
    assert errors.max() <= slack


def scipys(name, a):
    a = a.astype(np.result_type(a, float))
    if name == "expm":  # From a norm of about 2 on, SciPy's own errors reach 1,000 eps.
        return np.linalg.matrix_power(scipy.linalg.expm(a / 8), 8)
    return getattr(scipy.linalg, name)(a)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("n", [1, 2, 5, 20, 140])
def test_stacks_against_scipy(device, name, dtype, n):
    a = suitable((2, 2, n, n), dtype) * np.array([[1e-3, 1], [0.2, 3]], dtype)[..., None, None]
    found = getattr(mg, name)(a)
    assert found.dtype == dtype
    assert_near(host(found), scipys(name, a), 20 + 4 * n)


@pytest.mark.parametrize("name", NAMES)
def test_a_split_matrix_is_iterated_on_in_tiles(device, name, dtype, monkeypatch):
    monkeypatch.setattr(roots, "LARGEST_SCHUR", 0)
    a = suitable((2, 17, 17), dtype)
    with tiles(6):
        found = getattr(mg, name)(da.from_array(a, 5))
    assert found.chunks[1:] == ((6, 6, 5),) * 2
    assert_near(host(found), scipys(name, a), 100)


@pytest.mark.parametrize("name", NAMES)
def test_on_several_workers(client, name):
    a = suitable((12, 12), float)
    with tiles(6):
        assert_near(host(getattr(mg, name)(da.from_array(a, 4))), scipys(name, a), 100)


def padded(a):
    """Large enough to be cut into tiles, with its rows in an order that hides a triangle."""
    order = [2, 0, 4, 1, 3]
    return scipy.linalg.block_diag(a, np.eye(5 - len(a)) / 2)[order][:, order]


HARD = {
    "expm": [
        [[1, 1e8], [0, -1]],
        [[1, 1e17], [0, -1]],
        [[-1e7, 1e7], [0, -1]],
        [[-1, 1e3, 0], [0, -1, 1e3], [0, 0, -1]],
        [[-49, 24], [-64, 31]],
        [[0, 1e-9], [1e9, 0]],
        [[0, 30], [-30, 0]],
    ],
    "sqrtm": [
        [[1, 1e8], [0, 2]],
        [[4, 1, 0], [0, 4, 1], [0, 0, 4]],
        TURN @ [[2, 1], [0, 2]] @ TURN.T,
    ],
}
HARD["logm"] = [*HARD["sqrtm"], [[1, 1e-9], [0, 1 + 1e-9]], 3 * TURN @ TURN]


@pytest.mark.parametrize("name", NAMES)
def test_hard_cases_against_mpmath(cut, name):
    mpmath = pytest.importorskip("mpmath")
    a = np.stack([padded(np.array(x, float)) for x in HARD[name]])
    with mpmath.workdps(80):
        wanted = [getattr(mpmath, name)(mpmath.matrix(x.tolist())).tolist() for x in a]
    # The exponential of the fifth has a condition number of 440.
    assert_near(host(getattr(mg, name)(a)), np.array(wanted, complex), 500)


def test_each_entry_of_a_stiff_exponential_keeps_its_digits(cut):
    rates = np.array([-1e12, -600, -30, -1e-3, 5])
    assert_allclose(mg.expm(np.diag(rates)), np.diag(np.exp(rates)), rtol=1e-12)


def test_a_large_matrix_does_not_spoil_its_neighbours(cut):
    a = gaussian((3, 5, 5))
    a[1] = -1e200 * np.eye(5)
    found = host(mg.expm(a))
    assert_near(found[::2], scipys("expm", a[::2]), 20)
    assert not found[1].any()


@pytest.mark.parametrize(
    ("name", "bad", "code", "message"),
    [
        ("expm", [[800, 0], [0, 1]], 1, "too large for its dtype"),
        ("sqrtm", [[0, 1], [0, 0]], 2, "has no square root"),
        ("sqrtm", [[1, 2], [2, 1]], 3, "pass it as complex"),
        ("logm", [[1, 1], [0, 0]], 2, "has no logarithm"),
        ("logm", [[-1, 0], [0, -1]], 3, "pass it as complex"),
        *((name, [[1, np.nan], [0, 1]], mg.NOT_FINITE, "NaN or inf") for name in NAMES),
    ],
)
def test_one_bad_matrix_fails_alone(cut, name, bad, code, message):
    a = suitable((3, 5, 5), float)
    a[1] = padded(bad)
    with pytest.raises(mg.LinAlgError, match=message) as caught:
        getattr(mg, name)(a).compute()
    assert (caught.value.indices, caught.value.info.tolist()) == ([(1,)], [code])
    found = host(getattr(mg, name)(a, errors="nan"))
    assert np.isnan(found[1]).all()
    assert_near(found[::2], scipys(name, a[::2]), 100)


@pytest.mark.parametrize("name", ["sqrtm", "logm"])
def test_a_negative_eigenvalue_of_a_complex_matrix_takes_the_upper_branch(cut, name):
    q, w = np.linalg.qr(gaussian((5, 5), complex)).Q, np.array([-4, -4, -1, 2, 3j])
    wanted = q * getattr(np, name[:-1])(w + 0) @ adjoint(q)
    assert_near(host(getattr(mg, name)(q * w @ adjoint(q))), wanted, 100)


def test_an_iteration_that_fails_beyond_the_schur_form_says_so(device, monkeypatch):
    monkeypatch.setattr(roots, "LARGEST_SCHUR", 4)
    with tiles(3), pytest.raises(mg.LinAlgError, match="did not converge"):
        mg.sqrtm(padded([[-3]])).compute()


def test_a_singular_covariance_has_its_root(cut, dtype):
    x = gaussian((6, 5, 2), dtype)
    a = np.concatenate([x @ adjoint(x), np.zeros((1, 5, 5), dtype)])
    root = host(mg.sqrtm(a))
    assert (
        norm(root @ root - a) <= 100 * np.finfo(dtype).eps * norm(a) + np.finfo(dtype).eps
    ).all()


@pytest.mark.parametrize("power", [-1000, 1000])
def test_both_ends_of_the_range(cut, power):
    a = suitable((2, 5, 5), float)
    root, logarithm = dask.compute(mg.sqrtm(a * 2.0**power), mg.logm(a * 2.0**power))
    assert_near(root / 2.0 ** (power // 2), scipys("sqrtm", a), 40)
    assert_near(logarithm, scipys("logm", a) + power * np.log(2) * np.eye(5), 40)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("shape", [(0, 0), (2, 0, 0), (0, 3, 3)])
def test_empty_input(device, name, shape):
    assert host(getattr(mg, name)(np.ones(shape))).shape == shape


def test_exact_cases(device):
    assert_array_equal(mg.expm(np.zeros((5, 5), int)), np.eye(5))
    assert_array_equal(mg.sqrtm(np.diag([4, 9, 0, 1, 25])), np.diag([2, 3, 0, 1, 5]))
    assert_array_equal(mg.logm(np.eye(5)), 0)


@pytest.mark.parametrize("tile", ["auto", 64, 4])
def test_eigh_applies_a_function(xp, dtype, tile):
    a = positive((2, 10, 10), dtype) / 10
    with tiles(tile):
        f = mg.Eigh(xp.asarray(a))
    assert_near(host(f.apply(np.sqrt)), scipys("sqrtm", a), 100)
    unitary = f.apply(lambda w: np.exp(1j * w))
    assert unitary.dtype == np.result_type(dtype, "F")
    assert_near(host(unitary), scipys("expm", 1j * a), 500)


def test_apply_on_a_subset_is_a_projector(device):
    a = positive((10, 10))
    v = np.linalg.eigh(a).eigenvectors[:, 2:5]
    assert_allclose(mg.Eigh(a, subset_by_index=(2, 4)).apply(np.ones_like), v @ v.T, atol=1e-13)


def test_apply_refuses_what_is_no_elementwise_function():
    f = mg.Eigh(np.eye(3))
    with pytest.raises(TypeError, match="no function"):
        f.apply("sqrt")
    with pytest.raises(ValueError, match="acts on each entry alone"):
        f.apply(np.sum).compute()
