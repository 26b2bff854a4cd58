"""SciPy's and Dask's spellings mean here what they mean there."""

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal

import mgsolve as mg
from tests.matrices import adjoint, gaussian, host, positive

A, B = positive((5, 5), complex), gaussian((5, 2), complex)
ROW, COLUMN = np.indices(A.shape)
BANDS = {
    "diagonal": ROW == COLUMN,
    "tridiagonal": abs(ROW - COLUMN) <= 1,
    "lower triangular": ROW >= COLUMN,
    "upper triangular": ROW <= COLUMN,
}
WHOLE = None, "gen", "general", "banded"
HALVES = "pos", "positive definite", "her", "hermitian", "sym", "symmetric"


def triangle(a, lower):
    """``a`` with NaN in the other triangle."""
    return np.where(ROW >= COLUMN if lower else ROW <= COLUMN, a, np.nan)


def stands_for(kind, lower):
    """A matrix of this kind, and the same with NaN wherever it must not be read."""
    if kind in HALVES:
        a = (A + 1j * A.real) if kind.startswith("sym") else A
        a = a + a.T if kind.startswith("sym") else a
        return a, triangle(a, lower)
    read, a = BANDS.get(kind, True), A + gaussian(A.shape, complex, 3)
    return np.where(read, a, 0), np.where(read, a, np.nan)


@pytest.mark.parametrize("kind", [*WHOLE, *HALVES, *BANDS])
@pytest.mark.parametrize("lower", [False, True])
def test_assume_a_reads_what_scipy_reads(strategy, kind, lower):
    a, given = stands_for(kind, lower)
    options = {"assume_a": kind, "lower": lower}
    wanted = scipy.linalg.solve(np.nan_to_num(given), B, **options)
    assert_allclose(a @ wanted, B)
    assert_allclose(host(mg.solve(given, B, **options)), wanted)
    assert_allclose(a.T @ host(mg.solve(given, B, transposed=True, **options)), B)
    assert_allclose(host(mg.solve(given, B, min_rcond=1e-9, **options)), wanted)
    assert_allclose(a @ host(mg.inv(given, **options)), np.eye(5), atol=1e-14)


@pytest.mark.parametrize("lower", [False, True])
def test_lower(strategy, lower):
    a, b = triangle(A, lower), positive(A.shape, complex, 1)
    assert_allclose(host(mg.cholesky(a, lower=lower)), scipy.linalg.cholesky(A, lower), atol=1e-14)
    assert_allclose(host(mg.cholesky(a, lower)), scipy.linalg.cholesky(A, lower), atol=1e-14)
    assert_allclose(host(mg.solve(a, B, sym_pos=True, lower=lower)), np.linalg.solve(A, B))
    assert_allclose(host(mg.eigvalsh(a, lower=lower)), scipy.linalg.eigvalsh(A))
    found = mg.eigh(a, triangle(b, lower), lower=lower, eigvals_only=True)
    assert_allclose(host(found), scipy.linalg.eigvalsh(A, b))


def test_the_second_argument_of_eigh_is_a_triangle_or_a_matrix(device):
    b = positive(A.shape, complex, 1)
    w, v = map(host, mg.eigh(A, b))
    assert_allclose(adjoint(v) @ A @ v, np.diag(w), atol=1e-13)
    assert_allclose(adjoint(v) @ b @ v, np.eye(5), atol=1e-13)
    assert_allclose(host(mg.eigh(triangle(A, False), "U").eigenvalues), np.linalg.eigvalsh(A))


@pytest.mark.parametrize("mode", ["economic", "full"])
def test_the_modes_of_qr(strategy, mode):
    for ours, theirs in zip(mg.qr(B, mode=mode), scipy.linalg.qr(B, mode=mode), strict=True):
        assert_allclose(host(ours), theirs, atol=1e-14)


@pytest.mark.parametrize("scale", [1, 1e-300])
@pytest.mark.parametrize(("atol", "rtol"), [(0.5, None), (0.06, 0.006), (0, 0.05), (None, None)])
def test_cut_offs(device, atol, rtol, scale):
    q = np.linalg.qr(gaussian((6, 4))).Q
    a, b = q * [10, 1, 0.1, 0], gaussian(6)
    wanted, rank = scipy.linalg.pinv(a, atol=atol, rtol=rtol, return_rank=True)
    found = mg.pinv(a * scale, atol=atol and atol * scale, rtol=rtol, return_rank=True)
    assert_allclose(host(found[0]) * scale, wanted, atol=1e-13)
    assert host(found[1]) == rank
    assert_allclose(
        host(mg.lstsq(a, b, cond=0.05).x), scipy.linalg.lstsq(a, b, 0.05)[0], atol=1e-14
    )


@pytest.mark.parametrize(
    "name",
    [
        "cholesky",
        "det",
        "eig",
        "eigh",
        "eigvals",
        "eigvalsh",
        "inv",
        "lstsq",
        "pinv",
        "qr",
        "solve",
        "solve_triangular",
        "svd",
        "svdvals",
    ],
)
def test_check_finite_and_overwrite_change_nothing(name):
    def call(a, **options):
        rest = [B] if "solve" in name or name == "lstsq" else []
        found = getattr(mg, name)(a, *rest, **options)
        return host(found[0] if isinstance(found, tuple) else found)

    a = A.copy()
    assert_array_equal(call(a, check_finite=False, overwrite_a=True), call(A))
    assert_array_equal(a, A)
    with pytest.raises(mg.LinAlgError, match="NaN"):
        call(A * np.nan, check_finite=False)
    with pytest.raises(TypeError, match="check_infinite"):
        call(A, check_infinite=False)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: mg.qr(A, pivoting=True), NotImplementedError, "pivoting; mg.lstsq"),
        (lambda: mg.eigh(A, subset_by_value=(0, 1)), NotImplementedError, "use subset_by_index"),
        (lambda: mg.eigh(A, A, type=2), NotImplementedError, "mg.cholesky"),
        (lambda: mg.eig(A, A), NotImplementedError, "mg.eigh"),
        (lambda: mg.eig(A, left=True), NotImplementedError, "eigenvectors of aᴴ"),
        (lambda: mg.cholesky(A, lower=True, upper=True), ValueError, "contradict"),
        (lambda: mg.eigh(A, "U", lower=True), ValueError, "contradict"),
        (lambda: mg.eigh(A, A, b=A), TypeError, "passed twice"),
        (lambda: mg.lstsq(A, B, 0.1, cond=0.1), ValueError, "only one"),
    ],
)
def test_what_is_not_served_says_what_to_use(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_dasks_third_argument_to_solve_triangular_warns():
    with pytest.warns(UserWarning, match="lower=True"):
        x = mg.solve_triangular(A, B, True)
    assert_allclose(host(x), scipy.linalg.solve_triangular(A, B, 1))
