"""Eigenvalues and singular values."""

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

import mgsolve as mg
from mgsolve.backends import select
from tests.matrices import (
    SIZES,
    adjoint,
    assert_eigh,
    assert_qr,
    assert_svd,
    gaussian,
    host,
    norm,
    positive,
    spectral_types,
    tiles,
)


def assert_same_values(found, wanted, a):
    eps = np.finfo(a.dtype).eps
    assert (abs(found - wanted) <= 50 * max(a.shape[-2:]) * eps * norm(a)[..., None]).all()


@pytest.mark.parametrize("n", [*SIZES, 32])
@pytest.mark.parametrize("chunks", [-1, 1], ids=["stack", "alone"])
def test_eigh_meets_lapacks_ratios(device, dtype, n, chunks):
    a = spectral_types(n, n, dtype, hermitian=True)
    lazy = da.from_array(a, (chunks, -1, -1))
    f = mg.Eigh(lazy)
    info, w, v, alone = dask.compute(f.info, f.eigenvalues, f.eigenvectors, mg.eigvalsh(lazy))
    assert not info.any()
    assert (w.dtype, v.dtype) == (np.finfo(dtype).dtype, dtype)
    assert_eigh(a, w, v)
    assert_same_values(alone, w, a)


@pytest.mark.parametrize("n", [*SIZES, 32])
@pytest.mark.parametrize("form", ["square", "tall", "wide"])
def test_svd_meets_lapacks_ratios(strategy, dtype, form, n):
    a = spectral_types(*{"square": (n, n), "tall": (4 * n, n), "wide": (n, n + 3)}[form], dtype)
    with tiles("auto" if strategy == "batched" else max(n, 1)):
        f, alone = mg.SVD(a, full_matrices=form == "wide"), mg.svdvals(a)
    info, u, s, vh, alone = dask.compute(f.info, f.U, f.S, f.Vh, alone)
    assert not info.any()
    assert (u.dtype, s.dtype) == (dtype, np.finfo(dtype).dtype)
    assert_svd(a, u, s, vh)
    assert_same_values(alone, s, a)


def test_large_matrices_of_every_type(device, dtype):
    """On a GPU these reach the polar SVD, which is wrong for the nearly singular ones."""
    a, square = spectral_types(260, 260, dtype), spectral_types(260, 260, dtype, hermitian=True)
    assert_svd(a, *dask.compute(*mg.svd(a)))
    assert_eigh(square, *dask.compute(*mg.eigh(square)))


@pytest.mark.parametrize("n", [30, 70, pytest.param(300, marks=pytest.mark.gpu)])
@pytest.mark.parametrize("chunks", [-1, 1], ids=["stack", "alone"])
def test_remainders_that_shrink_to_underflow(device, dtype, n, chunks):
    """Repeated columns, and tiny rows, followed by columns that are not small at all."""
    repeated, graded = np.ones((2, n, n), dtype)
    repeated[-n // 3 :, -n // 3 :] = positive((-(-n // 3),) * 2, dtype) / n
    graded[1:, 1:] = positive((n - 1, n - 1), dtype) / n
    graded[:, :2] *= np.finfo(dtype).tiny ** 0.53
    graded[:2, 2:] = adjoint(graded[2:, :2])
    graded[0, :2] = graded[:2, 0] = 1
    a = np.stack([np.ones((n, n), dtype), repeated, graded])
    lazy = da.from_array(a, (chunks, -1, -1))
    assert_qr(a, *dask.compute(*mg.qr(lazy)))
    assert_svd(a, *dask.compute(*mg.svd(lazy)))
    assert_eigh(a, *dask.compute(*mg.eigh(lazy)))
    wide = a.astype(np.result_type(dtype, float))
    assert_same_values(mg.eigvalsh(lazy).compute(), np.linalg.eigvalsh(wide), a)
    assert_same_values(mg.svdvals(lazy).compute(), np.linalg.svdvals(wide), a)


@pytest.mark.parametrize("shape", [(9, 2), (2, 9), (5, 4), (3, 3), (0, 3), (3, 0), (0, 4, 2)])
@pytest.mark.parametrize("full", [False, True])
def test_svd_has_numpys_shapes(strategy, shape, full):
    a = gaussian(shape, "complex64")
    result = mg.svd(a, full)
    assert [x.shape for x in result] == [x.shape for x in np.linalg.svd(a, full)]
    assert_svd(a, *dask.compute(result.U, result.S, result.Vh))
    assert_allclose(mg.svd(a, compute_uv=False), np.linalg.svdvals(a), 1e-5)


def test_no_squaring(strategy):
    assert_allclose(mg.svdvals([[1, 1], [1e-9, 0], [0, 1e-9]]), [1.414214, 1e-9], 1e-6)


def test_one_triangle_is_read(strategy):
    a = spectral_types(5, 5, "complex128", hermitian=True)[0]
    junk = np.triu(np.full((5, 5), np.nan), 1) + 1j * np.eye(5)
    assert_eigh(a, *dask.compute(*mg.eigh(a + junk)))
    assert_eigh(a, *dask.compute(*mg.eigh(a + junk.T, "U")))
    assert_svd(a, *dask.compute(*mg.svd(a + junk, hermitian=True)))


@pytest.mark.parametrize("uplo", "LU")
@pytest.mark.parametrize("subset", [None, (1, 3), [4, 4]])
@pytest.mark.parametrize(("ours", "theirs"), [((), ()), ((3,), ()), ((2, 1), (3,))])
def test_the_generalized_problem_is_scipys(strategy, uplo, subset, ours, theirs):
    a, b = positive((*ours, 5, 5)) - 9 * np.eye(5), positive((*theirs, 5, 5), "complex128", 1)
    half = np.tril if uplo == "L" else np.triu
    options = {"b": da.from_array(half(b), 2), "subset_by_index": subset}
    result = mg.eigh(half(a), uplo, **options)
    w, v = dask.compute(result.eigenvalues, result.eigenvectors)
    assert_allclose(a @ v, b @ v * w[..., None, :], atol=1e-12)
    assert_allclose(adjoint(v) @ b @ v - np.eye(w.shape[-1]), 0, atol=1e-13)
    assert_allclose(mg.eigvalsh(half(a), uplo, **options), w)
    first = scipy.linalg.eigvalsh(
        a.reshape(-1, 5, 5)[0], b.reshape(-1, 5, 5)[0], subset_by_index=subset
    )
    assert_allclose(w.reshape(-1, w.shape[-1])[0], first)


def test_a_subset_of_the_plain_problem(one_call):
    w, v = dask.compute(*mg.eigh(np.diag([4, 1, 3, 2]), subset_by_index=(1, 2)))
    assert_allclose(w, [2, 3])
    assert_allclose(abs(v), np.eye(4)[:, [3, 2]])


def test_a_b_that_is_not_positive_definite_has_lapacks_code(strategy):
    b = np.stack([np.eye(3), np.diag([1.0, -1, 1])])
    f = mg.Eigh(np.eye(3), b=b)
    assert (
        f.info.compute().tolist() == [0, scipy.linalg.lapack.dsygvd(np.eye(3), b[1])[2]] == [0, 5]
    )
    with pytest.raises(mg.LinAlgError, match="b that is not positive definite"):
        f.eigenvalues.compute()


@pytest.mark.parametrize(("routine", "factor"), [("heevd", mg.Eigh), ("gesvd", mg.SVD)])
@pytest.mark.parametrize("n", [3, 40])
def test_nothing_that_is_not_finite_reaches_a_library(monkeypatch, one_call, routine, factor, n):
    backend = type(select(dask.config.get("mgsolve.device")))
    monkeypatch.setattr(backend, "fused", lambda *_, **__: None)
    original, seen = getattr(backend, routine), []

    def watched(self, a, *rest):
        seen.append(np.isfinite(host(a)).all())
        return original(self, a, *rest)

    monkeypatch.setattr(backend, routine, watched)
    a = positive((4, n, n))
    a[1, 2, 0], a[3, 1, 1] = np.inf, np.nan
    assert factor(a).info.compute().tolist() == [0, mg.NOT_FINITE, 0, mg.NOT_FINITE]
    assert seen == [True]


@pytest.mark.parametrize("call", [mg.eigvalsh, mg.svdvals])
def test_lapacks_code_for_no_convergence_reaches_the_user(monkeypatch, call):
    """No known input keeps these routines from converging, so LAPACK's answer is altered."""

    def failing(name, **options):
        routine = scipy.linalg.get_lapack_funcs(name, **options)
        return lambda *args, **kwargs: (*routine(*args, **kwargs)[:-1], 2)

    monkeypatch.setattr("mgsolve.backends.host.backend.get_lapack_funcs", failing)
    with pytest.raises(mg.LinAlgError, match=r"did not converge.*info = 2"):
        call(np.eye(3)).compute()


@pytest.mark.parametrize("factor", [mg.Eigh, mg.SVD])
def test_a_split_square_runs_as_one_task_if_it_fits(factor):
    a = da.ones((5000, 5000), chunks=1000)
    with dask.config.set({"mgsolve.worker-memory": "8GB"}):
        found = mg.explain(factor, a)
    assert (found.strategy, found.task_count) == ("single", 2)
    assert "one task" in repr(found)
    with dask.config.set({"mgsolve.worker-memory": "1GiB"}):
        assert mg.explain(factor, a).strategy == "steered"
        with pytest.raises(ValueError, match=r"5,000 × 5,000.*compute_chunk_sizes"):
            factor(a[None][da.ones(1) > 0])


@pytest.mark.parametrize("shape", [(10**9, 50), (50, 10**9)])
def test_a_matrix_of_any_length_goes_through_the_tree(shape):
    with dask.config.set({"mgsolve.device": "gpu", "mgsolve.worker-memory": "80GB"}):
        assert mg.explain(mg.SVD, da.ones(shape, chunks=10**6)).strategy == "tree"


@pytest.mark.parametrize("keep", [dask.persist, dask.compute])
def test_the_factors_go_whole_through_dask(strategy, keep):
    a, square = gaussian((3, 11)), positive((4, 4))
    svd, eigh, qr = keep(mg.SVD(a), mg.Eigh(square), mg.QR(a.T))
    assert_svd(a, *dask.compute(svd.U, svd.S, svd.Vh))
    assert_eigh(square, *dask.compute(eigh.eigenvalues, eigh.eigenvectors))
    assert_allclose(qr.Q() @ qr.R, a.T)
    assert [f.report().failed for f in (svd, eigh, qr)] == [0, 0, 0]
