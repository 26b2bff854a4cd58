"""Factors go to Zarr and come back, whatever the tiles, the back end and the workers."""

import json
import os
import shutil
import signal
from pathlib import Path
from unittest import mock

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.linalg
import zarr
from numpy.testing import assert_allclose

import mgsolve as mg
from mgsolve.backends import HOST
from mgsolve.stores import zarr_format
from tests.clusters import doom, host_cluster, in_grid_order, lazy_matrix
from tests.matrices import gaussian, host, ldexp, positive, tiles

SAMPLES = Path(__file__).parent / "stored"
CASES = {
    "Cholesky": (mg.Cholesky, (9, 9)),
    "LU": (mg.LU, (9, 9)),
    "wide LU": (mg.LU, (5, 9)),
    "QR": (mg.QR, (9, 7)),
    "skinny QR": (mg.QR, (25, 3)),
    "wide QR": (mg.QR, (5, 9)),
    "Eigh": (mg.Eigh, (9, 9)),
    "some of an Eigh": (lambda a, **k: mg.Eigh(a, subset_by_index=(1, 5), **k), (9, 9)),
    "SVD": (mg.SVD, (9, 6)),
    "full, wide SVD": (lambda a, **k: mg.SVD(a, True, **k), (5, 9)),
}


def matrices(shape, dtype=float):
    return (positive if shape[-2] == shape[-1] else gaussian)(shape, dtype)


def results(f):
    """Everything that a factor gives."""
    (m, n), found = f.shape[-2:], [f.info]
    b = gaussian((m, 2), f.dtype, 5)
    if isinstance(f, mg.Cholesky):
        found += f.L, f.solve(b), f.solve_lower(b), f.logdet(), f.inv(), f.rcond(), f.jitter
    elif isinstance(f, mg.LU):
        found += f.lu, f.piv
        found += [f.solve(b), f.solve(b, "C"), *f.slogdet(), f.inv(), f.rcond()] if m == n else []
    elif isinstance(f, mg.QR):
        found += f.R, f.Q(), f.apply_q(f.apply_q(b, trans="C")), *([f.solve(b)] if m >= n else [])
    elif isinstance(f, mg.Eigh):
        found += f.eigenvalues, f.eigenvectors, f.apply(np.sqrt)
    else:
        found += f.U, f.S, f.Vh, f.solve(b), f.solve(b, rcond=0.5), f.rank()
    return list(map(host, dask.compute(*found)))


def assert_same(f, g):
    assert (type(f), f.shape, f.dtype) == (type(g), g.shape, g.dtype)
    for ours, theirs in zip(results(f), results(g), strict=True):
        size = abs(theirs[np.isfinite(theirs)]).max(initial=0)
        assert_allclose(ours, theirs, 0, 300 * float(np.finfo(f.dtype).eps) * size, strict=True)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(("before", "after"), [("auto", 4), (4, "auto"), (3, 5)])
def test_round_trips_across_tiles_and_back_ends(device, dtype, case, before, after, tmp_path):
    make, shape = CASES[case]
    with tiles(before):
        f = make(matrices((2, *shape), dtype)).persist()
    f.save(tmp_path)
    for where in {device, "cpu"}:
        with tiles(after), dask.config.set({"mgsolve.device": where}):
            assert_same(mg.load(tmp_path), f)


@pytest.mark.parametrize("case", CASES)
def test_failures_and_extreme_scales_are_kept(strategy, case, tmp_path):
    make, shape = CASES[case]
    a = matrices((3, *shape))
    a[0, 1, 0], a[1] = np.nan, ldexp(a[1], -1000)
    with tiles(4 if strategy == "blocked" else "auto"):
        f = make(da.from_array(a, (2, -1, -1)), errors="nan").persist()
        f.save(tmp_path / "first")
        mg.load(tmp_path / "first").save(tmp_path / "second")
        g = mg.load(tmp_path / "second")
    assert g.report() == f.report()
    for i in range(3):
        assert_same(g[i], f[i])
    with pytest.raises(mg.LinAlgError, match="NaN or inf"):
        results(mg.load(tmp_path / "second", errors="raise"))


def test_loading_factors_nothing(tmp_path):
    for name in "Cholesky", "LU", "QR", "Eigh", "SVD":
        getattr(mg, name)(positive((6, 6))).save(tmp_path / name)
        with mock.patch.multiple(HOST, potrf=None, getrf=None, geqrf=None, heevd=None, gesvd=None):
            assert results(mg.load(tmp_path / name))[0] == 0


def test_the_arrays_are_lapacks(tmp_path):
    a = positive((9, 9))
    (h, tau), _ = scipy.linalg.qr(a, mode="raw")
    wanted = {
        mg.Cholesky: {"L": np.linalg.cholesky(a), "anorm": np.linalg.norm(a, 1), "scale": 1},
        mg.LU: dict(zip(("lu", "piv"), scipy.linalg.lu_factor(a), strict=True)),
        mg.QR: {"qr": h, "tau": tau},
    }
    for factor, arrays in wanted.items():
        with tiles(4):
            factor(a).save(tmp_path, overwrite=True)
        root = zarr.open_group(tmp_path, mode="r")
        (name,) = root.group_keys()
        assert (root.attrs["mgsolve"]["version"], root.attrs["mgsolve"]["group"]) == (1, name)
        for key, values in arrays.items():
            assert_allclose(root[name][key][...], values, atol=1e-12)


@pytest.mark.parametrize("name", ["Cholesky", "LU", "QR", "Eigh", "SVD"])
def test_the_samples_of_version_1_open(strategy, name):
    """Never write these again. Each is the factor of this stack, whose second matrix has failed."""
    a = np.array([[[4, 2j, 0], [-2j, 5, 1], [0, 1, 6]], np.full((3, 3), np.nan)])
    f = mg.load(SAMPLES / "1" / f"{name}.zarr")
    assert host(f.info).tolist() == [0, mg.NOT_FINITE]
    inverse = f.apply(np.reciprocal) if name == "Eigh" else f.solve(np.eye(3))
    assert_allclose(host(inverse)[0], np.linalg.inv(a[0]), atol=1e-14)


def test_large_chunks_are_cut_up_and_empty_factors_are_saved(tmp_path, monkeypatch):
    monkeypatch.setattr(zarr_format, "_CHUNK_BYTES", 100)
    for shape in (9, 9), (5, 3, 3), (0, 3, 3), (0, 0):
        f = mg.Cholesky(positive(shape))
        f.save(tmp_path, overwrite=True)
        assert_same(mg.load(tmp_path), f)


def test_any_store_will_do(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    f = mg.LU(gaussian((4, 4)))
    for store in "relative", zarr.storage.MemoryStore(), "memory://factors/lu":
        f.save(store)
        assert_same(mg.load(store), f)


@pytest.fixture
def saved(tmp_path):
    with tiles(4):
        f = mg.Cholesky(positive((9, 9))).persist()
    f.save(tmp_path / "f")
    return f, tmp_path / "f"


def test_nothing_is_overwritten_unasked(saved, tmp_path):
    f, path = saved
    with pytest.raises(FileExistsError, match="overwrite=True"):
        mg.LU(np.eye(2)).save(path)
    assert_same(mg.load(path), f)
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "a.txt").write_text("mine")
    zarr.create_array(tmp_path / "array", data=np.ones(3))
    zarr.create_group(tmp_path / "group")
    for name in "notes", "array", "group":
        before = sorted((tmp_path / name).rglob("*"))
        with pytest.raises(FileExistsError, match="something other than a saved factor"):
            f.save(tmp_path / name, overwrite=True)
        assert sorted((tmp_path / name).rglob("*")) == before
        with pytest.raises((FileNotFoundError, ValueError), match="saved factor"):
            mg.load(tmp_path / name)


def test_a_factor_may_replace_the_store_that_it_comes_from(saved):
    f, path = saved
    mg.load(path).update(np.ones(9)).save(path, overwrite=True)
    assert_same(mg.load(path), f.update(np.ones(9)))


def killed_while_saving(path):
    """Save in another process, which is killed at its third chunk."""
    if (child := os.fork()) == 0:
        write, steps = zarr_format._write, iter(range(2))
        zarr_format._write = lambda *x: (
            write(*x) if next(steps, None) is not None else os.kill(os.getpid(), signal.SIGKILL)
        )
        try:
            mg.LU(np.eye(5)).save(path, overwrite=True)
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it forks")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_save_that_is_killed_loses_nothing(saved, tmp_path):
    f, path = saved
    killed_while_saving(path)
    assert_same(mg.load(path), f)
    killed_while_saving(tmp_path / "new")
    with pytest.raises(ValueError, match="incomplete"):
        mg.load(tmp_path / "new")
    f.save(path, overwrite=True)
    assert len(list(path.glob("arrays-*"))) == 1


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (Path.unlink, "is missing"),
        (lambda x: x.write_bytes(x.read_bytes()[:-9]), "is damaged"),
        (lambda x: x.write_bytes(b"!" + x.read_bytes()[1:]), "is damaged"),
        (lambda x: x.write_bytes(b""), "is damaged"),
        (lambda x: shutil.rmtree(x.parents[2]), "missing or damaged"),
    ],
)
def test_a_missing_or_damaged_chunk_is_an_error(saved, damage, message):
    damage(next(saved[1].glob("arrays-*/L/c/1/0")))
    with pytest.raises(OSError, match=message):
        mg.load(saved[1]).logdet().compute()


def test_a_newer_version_is_refused(saved):
    metadata = json.loads((saved[1] / "zarr.json").read_text())
    metadata["attributes"]["mgsolve"]["version"] = 2
    (saved[1] / "zarr.json").write_text(json.dumps(metadata))
    with pytest.raises(ValueError, match=r"format version 2.*upgrade mgsolve"):
        mg.load(saved[1])


def test_what_cannot_be_saved_says_so(tmp_path):
    a = da.from_array(positive((4, 3, 3)), (2, 3, 3))
    with pytest.raises(ValueError, match='precision="full"'):
        mg.LU(a, precision="mixed").save(tmp_path)
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        mg.LU(a[a[:, 0, 0] > 0]).save(tmp_path)
    assert not list(tmp_path.iterdir())


def test_workers_write_and_read_though_one_is_killed(tmp_path):
    a = lazy_matrix(48, 20)
    wanted = mg.Cholesky(a).persist()
    with host_cluster(n_workers=3, silence_logs=50) as client, dask.config.set(scheduler=client):
        with tiles(8):
            f = mg.Cholesky(a).persist()
        f.check()
        doom(client, victim := in_grid_order(client)[0], 3)
        f.save(tmp_path / "f")
        assert victim not in client.nthreads()
        with tiles(12):
            assert_allclose(mg.load(tmp_path / "f").L, np.linalg.cholesky(a.compute()), atol=1e-13)
        with pytest.raises(OSError, match="that they all share"):
            f.save(zarr.storage.MemoryStore())
    assert_same(mg.load(tmp_path / "f"), wanted)
