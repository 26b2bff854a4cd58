"""What the fused kernels promise besides right answers. Also the input for compute-sanitizer."""

import threading

import dask
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mgsolve as mg
from mgsolve.backends.cuda.fused import choices
from tests.matrices import (
    THRESHOLD,
    assert_eigh,
    assert_qr,
    assert_svd,
    cholesky_ratio,
    factor_ratio,
    gaussian,
    host,
    inverse_ratio,
    ldexp,
    lu_ratio,
    positive,
    solve_ratio,
    spectral_types,
)

pytestmark = pytest.mark.gpu


@pytest.fixture
def force(monkeypatch):
    """Overrule the table with one shape, or with None for the libraries. Nothing is blocked."""
    from mgsolve.backends.cuda.fused import teams

    def set_shape(shape, shared_bytes=None, constants=choices.constants):
        monkeypatch.setattr(choices, "choose", lambda *_: shape and choices.Shape(*shape))
        monkeypatch.setattr("mgsolve.backends.cuda.blocked.sizes.is_stack", lambda *_: False)
        if shared_bytes:
            monkeypatch.setattr(choices, "constants", lambda *x: constants(*x[:-1], shared_bytes))
        teams.load.cache_clear()

    yield set_shape
    teams.load.cache_clear()


def check_everything(cupy, count, n, dtype):
    a, definite = gaussian((count, n, n), dtype), positive((count, n, n), dtype)
    b = gaussian((count, n, 9), dtype, 1)

    def results(name, *arrays):
        *found, info = map(host, getattr(mg.local, name)(*map(cupy.asarray, arrays)))
        assert not info.any()
        return found

    assert cholesky_ratio(definite, *results("cholesky", definite)) < THRESHOLD
    assert lu_ratio(a, *results("lu", a)) < THRESHOLD
    assert solve_ratio(a, *results("solve", a, b), b) < THRESHOLD
    assert solve_ratio(a.swapaxes(1, 2), mg.LU(a).solve(b, "T").compute(), b) < THRESHOLD
    assert solve_ratio(definite, mg.Cholesky(definite).solve(b).compute(), b) < THRESHOLD
    assert_qr(a, *results("qr", a))
    assert_eigh(definite, *results("eigh", definite))
    assert_svd(a, *results("svd", a))
    assert inverse_ratio(a, mg.inv(a).compute()) < THRESHOLD
    assert inverse_ratio(a, mg.pinv(a).compute()) < THRESHOLD
    assert solve_ratio(definite, mg.solve(definite, b, assume_a="pos").compute(), b) < THRESHOLD
    assert factor_ratio(a, *dask.compute(*mg.polar(a))) < 50
    assert_allclose(mg.eigh(definite, b=definite).eigenvalues, 1, rtol=1e-4)
    assert_array_equal(mg.matrix_rank(ones := np.ones_like(a)), [1] * count)
    assert_allclose(mg.pinv(ones, 1e-9), ones / n**2, rtol=1e-4)
    if n < 32:
        for part in a[..., :2], a[:, :2]:
            assert_qr(part, *results("qr", part))
            assert_svd(part, *results("svd", part))
    assert_allclose(mg.eigvalsh(definite).compute(), np.linalg.eigvalsh(definite), rtol=1e-4)
    for power in np.finfo(dtype).maxexp - 4, np.finfo(dtype).minexp - 8:
        extreme, sides, hermitian = (ldexp(x, power, dtype) for x in (a, b, definite / 8 / n))
        (x,), (lu, _) = results("solve", extreme, sides), results("lu", extreme)
        assert solve_ratio(ldexp(extreme, -power), x, ldexp(sides, -power)) < THRESHOLD
        assert abs(np.tril(lu, -1)).max() <= 2
        lower = ldexp(*results("cholesky", hermitian), -power // 2, dtype)
        assert cholesky_ratio(ldexp(hermitian, -power), lower) < THRESHOLD
    assert_allclose(mg.slogdet(a).sign.compute(), np.linalg.slogdet(a).sign, rtol=1e-3)


@pytest.mark.parametrize(
    ("n", "shape", "shared_bytes", "dtype"),
    [
        (3, (1, 32, 3), None, "float64"),
        (7, (4, 64, 8), None, "complex128"),
        (18, (8, 64, 10), None, "float64"),
        (19, (8, 32, 8), None, "float32"),
        (21, (32, 64, 8), None, "float64"),
        (35, (64, 64, 8), None, "complex64"),
        (35, (64, 64, 8), 4096, "float64"),
        (35, None, None, "float64"),
    ],
)
@pytest.mark.usefixtures("_no_pool")
def test_each_kind_of_team(cupy, force, n, shape, shared_bytes, dtype):
    force(shape, shared_bytes)
    check_everything(cupy, 37 if n < 32 else 3, n, dtype)


@pytest.mark.usefixtures("_no_pool")
def test_blocks_take_several_turns_in_a_bounded_workspace(cupy, force, monkeypatch):
    monkeypatch.setattr("mgsolve.backends.cuda.fused.teams.KEPT_BYTES", 1)
    force((64, 64, 8), 4096)
    check_everything(cupy, 3, 35, "float64")


@pytest.mark.parametrize(
    ("call", "kernels"),
    [
        (mg.cholesky, ["cholesky"]),
        (lambda a: mg.solve(a, a[..., :1]), ["solve"]),
        (lambda a: mg.solve(a, a[..., :1], assume_a="pos"), ["posv"]),
        (mg.inv, ["inverse"]),
        (mg.slogdet, ["det"]),
        (mg.det, ["det"]),
        (lambda a: mg.LU(a).slogdet(), ["lu", "product", "logarithm"]),
        (lambda a: mg.lstsq(a[..., :3], a[..., :2])[:3], ["regression"]),
        (lambda a: mg.regress(a[0, :, :3], a, weights=abs(a))[:2], ["regression"]),
        (mg.pinv, ["pinv"]),
        (mg.matrix_rank, ["rank"]),
        (mg.polar, ["polar"]),
        (lambda a: mg.eigh(a, b=a), ["hegv"]),
        (lambda a: mg.qr(a, "r"), ["qr"]),
        (lambda a: mg.qr(a[..., :3]), ["qr"]),
        (mg.eigh, ["eigh"]),
        (lambda a: mg.svd(a[..., :3], full_matrices=False), ["svd"]),
    ],
)
def test_a_chunk_takes_no_other_pass(cupy, launches, call, kernels):
    dask.compute(call(da.from_array(cupy.asarray(positive((10, 5, 5))), -1, name=False)))
    assert sorted(launches) == sorted(kernels)


def test_the_gate_does_not_copy_what_is_already_blank(cupy, monkeypatch):
    monkeypatch.delattr("mgsolve.stores.gate.blanked")
    a = positive((3, 5, 5))
    a[1, 0, 0] = np.nan
    w, v = dask.compute(*mg.eigh(a, errors="nan"))
    assert np.isnan(v).mean((1, 2)).tolist() == np.isnan(w).mean(1).tolist() == [0, 1, 0]


def test_large_matrices_share_several_streams(cupy, monkeypatch):
    from mgsolve.backends.cuda.libraries import routines
    from mgsolve.backends.cuda.runtime import streams

    def workspace(lane, *sizes, workspace=routines.workspace):
        seen.add((lane.stream.ptr, threading.get_ident()))
        return workspace(lane, *sizes)

    seen, a = set(), gaussian((9, 300, 300))
    monkeypatch.setattr(routines, "workspace", workspace)
    assert_svd(a, *map(host, mg.local.svd(cupy.asarray(a))[:3]))
    assert len({stream for stream, _ in seen}) == streams.STREAMS
    check_everything(cupy, 2, 300, "complex128")


def test_the_batched_eigh_is_sliced_and_checked(cupy, force, monkeypatch, dtype):
    force(None)
    monkeypatch.setattr("mgsolve.backends.cuda.libraries.routines.MAX_BATCH", 5)
    a = spectral_types(70, 70, dtype, hermitian=True)
    *found, info = map(host, mg.local.eigh(cupy.asarray(np.tril(a))))
    assert not info.any()
    assert_eigh(a, *found)


@pytest.mark.parametrize("vectors", [True, False])
@pytest.mark.parametrize("attempts", [1, 2])
def test_a_wrong_batched_eigh_is_repeated_and_then_gets_a_code(
    cupy, force, monkeypatch, vectors, attempts
):
    from mgsolve.backends.cuda.libraries import batched_eigh

    def spoiled(resources, v, w, *rest, solve=batched_eigh._xsyev_batched, **options):
        solve(resources, v, w, *rest, **options)
        lengths.append(len(w))
        if len(lengths) <= attempts:
            w[-1, 0] -= 1e-6

    lengths, a = [], positive((3, 40, 40))
    force(None)
    monkeypatch.setattr(batched_eigh, "_xsyev_batched", spoiled)
    f = (mg.Eigh if vectors else mg.factors.eigh.Eigenvalues)(a, errors="nan")
    w, info = dask.compute(f.eigenvalues, f.info)
    assert lengths == [3, 1]
    assert_array_equal(info, [0, 0, 40 * (attempts == 2)])
    assert_allclose(w, np.where(info[:, None], np.nan, np.linalg.eigvalsh(a)), rtol=1e-13)


@pytest.mark.parametrize("name", ["eigh", "svd"])
def test_an_iteration_that_runs_out_of_sweeps_gives_a_code(cupy, force, monkeypatch, name):
    """No known input needs as many sweeps as are allowed, so here only one is."""
    from mgsolve.backends.cuda.fused import teams
    from mgsolve.backends.cuda.runtime import compiler, launch

    def impatient(*arguments, source=compiler.source):
        return source(*arguments).replace("MOST_SWEEPS = 30 * N", "MOST_SWEEPS = 1")

    force((4, 32, 4))
    monkeypatch.setattr(compiler, "source", impatient)
    monkeypatch.setattr(teams, "module", launch.module.__wrapped__)
    *found, info = map(
        host, getattr(mg.local, name)(cupy.asarray(np.stack([np.eye(6), positive((6, 6))])))
    )
    assert info.tolist() == [0, 5]
    assert all(np.isnan(x).reshape(2, -1).mean(1).tolist() == [0, 1] for x in found)
