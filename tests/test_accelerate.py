"""Code that is written for Dask or NumPy, under ``mg.accelerate()``."""

import re

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

import mgsolve as mg
from mgsolve.plan.planner import watch
from tests.matrices import adjoint, gaussian, host, positive
from tests.processes import environment, python

SQUARE, TALL, VECTOR = positive((12, 12)), gaussian((12, 4)), gaussian(12)
STACK = positive((3, 6, 6), complex)

# Dask's tests of this name pass a bad chunking, or a stack, and expect Dask to refuse it.
RESTRICTIONS = (
    r"test_(sfqr|tsqr|qr)\[.*-(ValueError|NotImplementedError)\]",
    r"test_(solve_triangular|lu)_errors",
    r"test_svd_(incompatible_chunking|incompatible_dimensions\[3\]|full_matrices_raises)",
)


@pytest.fixture
def accelerated(device):
    with mg.accelerate():
        yield


def listed(results):
    return list(results) if isinstance(results, tuple) else [results]


def test_dasks_own_tests(device, tmp_path, monkeypatch):
    (tmp_path / "switch_on.py").write_text(
        "import re, dask.array, numpy, pytest, mgsolve\n"
        "mgsolve.accelerate()\n"
        "def pytest_collection_modifyitems(items):\n"
        f"    items[:] = [x for x in items if not re.match({'|'.join(RESTRICTIONS)!r}, x.name)]\n"
        "@pytest.fixture(autouse=True)\n"
        "def seeded(monkeypatch):\n"
        "    for module in numpy.random, dask.array.random:\n"
        "        make = module.default_rng\n"
        "        monkeypatch.setattr(module, 'default_rng', lambda seed=0, f=make: f(seed))\n"
    )
    monkeypatch.chdir(tmp_path)
    command = "-m pytest -q -p switch_on -p no:cacheprovider --pyargs dask.array.tests.test_linalg"
    variables = environment(tmp_path, DASK_MGSOLVE__DEVICE=device, OMP_NUM_THREADS="1")
    report = python(*command.split(), env=variables)
    assert int(re.search(r"(\d+) passed", report)[1]) > 300


def test_importing_patches_nothing():
    found = python(
        "-c",
        "import dask.array as da, numpy as np\n"
        "spaces = da, da.linalg, da.routines, da.Array, np.linalg\n"
        "before = [dict(vars(x)) for x in spaces]\n"
        "import mgsolve\n"
        "print([k for x, old in zip(spaces, before) for k in old if vars(x)[k] is not old[k]])",
    )
    assert found.strip() == "[]"


def test_leaving_restores_everything():
    spaces = da, da.linalg, da.routines, da.Array, np.linalg
    before, ragged = [dict(vars(x)) for x in spaces], da.from_array(SQUARE, (5, 7))
    with pytest.raises(KeyError), mg.accelerate():  # noqa: PT012
        with mg.accelerate():
            kept = da.linalg.inv
        assert_allclose(kept(ragged), np.linalg.inv(SQUARE))
        raise KeyError
    for space, old in zip(spaces, before, strict=True):
        assert all(vars(space)[name] is value for name, value in old.items())
    with pytest.raises(ValueError, match="chunk"):
        kept(ragged)


@pytest.mark.parametrize(
    ("name", "given", "options"),
    [
        ("cholesky", [SQUARE], {}),
        ("cholesky", [SQUARE], {"lower": True}),
        ("inv", [SQUARE], {}),
        ("lu", [SQUARE], {}),
        ("solve", [SQUARE, VECTOR], {}),
        ("solve", [SQUARE, TALL], {"assume_a": "pos"}),
        ("solve_triangular", [np.triu(SQUARE), TALL], {}),
        ("solve_triangular", [np.tril(SQUARE), VECTOR], {"lower": True}),
        ("svd", [TALL], {}),
        ("svd", [TALL.T], {}),
        ("svd", [TALL.astype("float32")], {}),
        ("lstsq", [TALL, VECTOR], {}),
        ("lstsq", [TALL, SQUARE[:, :2]], {}),
    ],
)
def test_dasks_functions_give_what_they_gave(device, name, given, options):
    lazy = [da.from_array(x, 4) for x in given]
    wanted = listed(getattr(da.linalg, name)(*lazy, **options))
    with mg.accelerate(), watch() as planned:
        found = listed(getattr(da.linalg, name)(*lazy, **options))
    assert planned
    for ours, theirs in zip(found, wanted, strict=True):
        assert_allclose(host(ours), host(theirs), atol=1e-13 if ours.itemsize > 4 else 1e-6)
        assert host(ours).dtype == ours.dtype == host(theirs).dtype


@pytest.mark.parametrize("shape", [(7, 7), (7, 4), (4, 7), (3, 5, 5)])
def test_lu_pivots_across_chunks_and_takes_stacks(accelerated, xp, shape):
    a = gaussian(shape, complex)
    found = da.linalg.lu(da.from_array(xp.asarray(a), 3, asarray=False))
    for ours, theirs in zip(found, scipy.linalg.lu(a), strict=True):
        assert_allclose(host(ours), theirs, atol=1e-13, strict=True)


@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize("shape", [(2, 7, 4), (4, 7)])
def test_dasks_svd_takes_any_chunks_and_keeps_its_signs(accelerated, xp, shape, full):
    a = gaussian(shape)
    lazy = da.from_array(xp.asarray(a), 3, asarray=False)
    u, s, vh = map(host, da.linalg.svd(lazy, full_matrices=full))
    assert_allclose(u[..., :4] * s[..., None, :] @ vh[..., :4, :], a, atol=1e-13)
    assert (vh.sum(-1) >= 0).all()
    assert (u.shape, vh.shape) == tuple(x.shape for x in np.linalg.svd(a, full)[::2])


@pytest.mark.parametrize(
    "call",
    [
        *(
            getattr(np.linalg, name)
            for name in [
                "cholesky",
                "det",
                "eigvalsh",
                "inv",
                "matrix_rank",
                "pinv",
                "qr",
                "slogdet",
                "svdvals",
            ]
        ),
        lambda a: np.linalg.cholesky(a, upper=True),
        lambda a: np.linalg.qr(a, mode="r"),
        lambda a: np.linalg.solve(a, VECTOR[:6]),
        lambda a: np.linalg.solve(STACK, a),
        lambda a: np.linalg.lstsq(a[0, :, :3], a[1], rcond=None),
        lambda a: np.linalg.svd(a[..., :4]).S,
        lambda a: abs(np.linalg.eigh(a, UPLO="U").eigenvectors),
        lambda a: np.linalg.eig(a).eigenvalues.real.max(-1),
        lambda a: np.linalg.eigvals(a).real.min(-1),
        lambda a: np.linalg.matmul(a, adjoint(STACK)),
    ],
)
def test_numpys_functions_stay_lazy(accelerated, call):
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("it was computed")):
        found = listed(call(da.from_array(STACK, (2, 4, 5))))
    for ours, theirs in zip(found, listed(call(STACK)), strict=True):
        assert isinstance(ours, da.Array)
        assert not isinstance(theirs, da.Array)
        assert_allclose(host(ours), theirs, rtol=1e-11, atol=1e-11)
        assert ours.shape == np.shape(theirs)


def test_nan_gives_nan_where_numpy_does_and_a_singular_matrix_raises(accelerated):
    stack = np.stack([np.eye(2), np.full((2, 2), np.nan)])
    assert_allclose(host(np.linalg.inv(da.from_array(stack))), stack)
    with pytest.raises(np.linalg.LinAlgError, match="singular"):
        np.linalg.inv(da.zeros((2, 2))).compute()


@pytest.mark.parametrize(
    "product",
    [
        lambda a, b: a @ b,
        lambda a, b: np.matmul(a, b[:, 0]),
        lambda a, b: a.dot(b),
        lambda a, b: da.tensordot(a, b, (0, 0)),
        lambda a, b: da.tensordot(b.T, a, ([-1], [1])),
        lambda a, b: TALL.T @ b,
    ],
)
def test_products_of_split_matrices(device, product):
    a, b = da.from_array(gaussian((12, 12)), (5, 4)), da.from_array(TALL, (4, 3))
    wanted = product(a, b)
    with mg.accelerate(), watch() as planned:
        found = product(a, b)
    assert planned
    assert_allclose(host(found), host(wanted), atol=1e-13, strict=True)


def test_what_mgsolve_does_not_serve_is_left_alone():
    def calls():
        a, integers = da.from_array(SQUARE, 4), da.ones((4, 4), dtype=int, chunks=2)
        masked = da.ma.masked_less(a, 0)
        return np.linalg.norm(a), integers @ integers, masked @ masked, da.tensordot(a, a)

    wanted = calls()
    with mg.accelerate():
        assert [x.name for x in calls()] == [x.name for x in wanted]
        assert type(np.linalg.inv(SQUARE)) is np.ndarray


def test_the_pca_of_dask_ml_on_chunks_along_both_axes(device):
    PCA = pytest.importorskip("dask_ml.decomposition").PCA
    x = gaussian((60, 8)) * np.arange(1, 9)
    lazy = da.from_array(x, (25, 3))
    with pytest.raises(NotImplementedError, match="chunked"):
        PCA(3, svd_solver="full").fit(lazy)
    with mg.accelerate():
        model = PCA(3, svd_solver="full").fit(lazy)
        scores = host(model.transform(lazy))
    u, s, _ = np.linalg.svd(x - x.mean(0), full_matrices=False)
    assert_allclose(model.singular_values_, s[:3])
    assert_allclose(abs(scores), abs(u * s)[:, :3])
