"""mg.matmul against NumPy's."""

import dask
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mgsolve as mg
from mgsolve.capacity import Capacity
from tests.matrices import gaussian, host, tiles

SHAPES = [
    ((5, 7), (7, 3)),
    ((7,), (7, 3)),
    ((5, 7), (7,)),
    ((7,), (7,)),
    ((7,), (2, 7, 3)),
    ((4, 5, 7), (7,)),
    ((4, 5, 7), (7, 3)),
    ((4, 1, 5, 7), (3, 7, 2)),
    ((5, 0), (0, 3)),
    ((0, 7), (7, 3)),
    ((0, 5, 7), (7, 3)),
]


def assert_product(found, a, b):
    wanted = a @ b
    assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
    bound = 2 * a.shape[-1] * np.finfo(wanted.dtype).eps * (abs(a) @ abs(b))
    assert (abs(host(found) - wanted) <= bound).all()


@pytest.mark.parametrize("shapes", SHAPES, ids=str)
@pytest.mark.parametrize("chunks", [-1, 2])
def test_it_is_numpys(strategy, dtype, shapes, chunks):
    a, b = (gaussian(shape, dtype, seed) for seed, shape in enumerate(shapes))
    assert_product(
        mg.matmul(da.from_array(a, chunks), da.from_array(b, 3 if chunks > 0 else -1)), a, b
    )


@pytest.mark.parametrize(
    "sides", [(1, 1, 1), (3, 3, 3), (4, 4, 1), (5, 16, 7), (40, 2, 9), (17,) * 3]
)
def test_long_stacks_in_any_layout(xp, dtype, sides):
    (m, k, n), count = sides, 4100 // max(sides)
    a, b = gaussian((count, m, k), dtype), gaussian((count, n, k), dtype, 1).mT
    for left, right in (a, b), (a[:1], b), (a, b[0]), (a[::-1], b):
        found = mg.matmul(xp.asarray(left), xp.asarray(right))
        assert isinstance(found.compute(), xp.ndarray)
        assert_product(found, left, right)


@pytest.mark.parametrize("kinds", ["fd", "fF", "dF", "bf", "lf", "?d"])
def test_dtypes_are_promoted_as_in_numpy(strategy, kinds):
    a, b = (np.arange(9).reshape(3, 3).astype(kind) for kind in kinds)
    assert_product(mg.matmul(da.from_array(a, 2), b), a, b)


def test_integers_stay_exact(strategy):
    a = np.array([[2**30 + 1, 3], [5, 7]])
    found = mg.matmul(da.from_array(a, 1), a)
    assert found.dtype == a.dtype
    assert_array_equal(found, a @ a)


def test_nan_and_inf_spread_as_in_numpy(strategy):
    a, b = gaussian((2, 5, 5)), gaussian((5, 5), seed=1)
    a[0, 1, 2], a[0, 3, 0] = np.nan, np.inf
    with np.errstate(invalid="ignore"):
        assert_allclose(mg.matmul(a, b), a @ b)


def test_a_filtered_stack_keeps_its_unknown_length(strategy):
    a = gaussian((9, 3, 3))
    lazy = da.from_array(a, (4, 3, 3))
    kept, wanted = lazy[lazy[:, 0, 0] > 0], a[a[:, 0, 0] > 0]
    assert_allclose(mg.matmul(kept, kept).compute(), wanted @ wanted)
    assert_allclose(mg.matmul(kept, a[0]).compute(), wanted @ a[0])


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        ((2, 3), (4, 2), "a has 3 columns but b has 4 rows"),
        ((3,), (2,), "a has 3 columns but b has 2 rows"),
        ((), (2, 2), "takes no scalars"),
        ((2, 3, 3), (4, 3, 3), "do not broadcast"),
    ],
)
def test_shapes_that_do_not_agree(a, b, message):
    with pytest.raises(ValueError, match=message):
        mg.matmul(np.ones(a), np.ones(b))


def test_a_long_sum_of_tiles():
    a, b = gaussian((3, 700)), gaussian((700, 2), seed=1)
    with tiles(2):
        assert_product(mg.matmul(a, b), a, b)


@pytest.mark.parametrize(
    "shapes", [((30, 40), (40, 20)), ((1, 99), (99, 1)), ((2, 30, 9), (9, 30))]
)
def test_on_several_workers(client, shapes):
    a, b = (gaussian(shape, seed=seed) for seed, shape in enumerate(shapes))
    with tiles(4):
        assert_product(mg.matmul(da.from_array(a, 7), da.from_array(b, 4)), a, b)


@pytest.mark.parametrize("workers", [1, 8])
def test_a_thin_product_keeps_the_large_operands_chunks(planned_for, workers):
    planned_for(Capacity(workers, 2, True, 80 << 30, 64 << 30, compute_capability=(9, 0)))
    tall, square = da.ones((10**8, 100), chunks=(250_000, 100)), da.ones((80_000,) * 2, chunks=5000)
    assert mg.matmul(tall, np.ones((100, 100))).chunks == tall.chunks
    assert mg.matmul(square, np.ones(80_000)).chunks == square.chunks[:1]
    gram = mg.explain(mg.matmul, tall.T, tall)
    assert gram.task_count < 2 * tall.npartitions
    assert gram.peak_bytes < tall.nbytes / 20


def test_tiles_shrink_to_fit_the_workers():
    a = da.ones((20_000, 20_000), chunks=10_000)
    with dask.config.set({"mgsolve.worker-memory": "1GB", "mgsolve.device": "gpu"}):
        assert mg.matmul(a, a).blocks[0, 0].nbytes < 1e9 / 8
