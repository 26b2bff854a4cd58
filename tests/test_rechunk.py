"""Results in other chunks than the tiles in which they were computed."""

import dask.array as da
import numpy as np
import pytest
from dask.core import flatten
from dask.optimization import cull
from numpy.testing import assert_allclose, assert_array_equal

import mgsolve as mg
from mgsolve.operands import rechunked_result
from tests.matrices import gaussian, host, positive, tiles


def tasks_of(array):
    return cull(dict(array.dask), list(flatten(array.__dask_keys__())))[0]


@pytest.mark.parametrize("alone", [True, False])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["float32", "complex128", "int32"])
@pytest.mark.parametrize(
    ("shape", "old", "new"),
    [
        ((80, 70), 40, 20),
        ((80, 70), (40, 35), (33, 70)),
        ((80, 1), ((1, 39, 40), 1), (40, 1)),
        ((3, 9, 8), (2, 4, 8), (2, 6, 3)),
        ((3, 9, 8), (2, 4, 8), (3, 6, 3)),
        ((9, 8), ((4, 0, 5), 8), 3),
    ],
)
def test_every_entry_keeps_its_bits(xp, shape, old, new, dtype, order, alone):
    a = (100 * gaussian(shape)).astype(dtype)
    a[..., 0, 0] = 1e-42  # A GPU's arithmetic would flush it to zero in single precision.
    given = da.from_array(xp.asarray(a), old, asarray=False).map_blocks(
        lambda x: x.copy(order), meta=xp.asarray(a[:0])
    )
    chunks = da.core.normalize_chunks(new, shape)
    found = rechunked_result(given, chunks, alone)
    assert found.chunks == chunks
    for index in np.ndindex(found.numblocks):
        block = found.blocks[index]
        assert block.compute(scheduler="sync").shape == block.shape
    assert_array_equal(host(found), a, strict=True)


def test_a_second_rechunk_reads_the_source_of_the_first():
    given = da.from_array(gaussian((12, 12)), 6)
    first = rechunked_result(given, ((5, 7), (12,)), alone=True)
    second = rechunked_result(first, ((4, 4, 4), (6, 6)), alone=True)
    assert len(tasks_of(second)) == given.npartitions + second.npartitions
    assert_array_equal(second, given)
    assert_array_equal(rechunked_result(first.persist(), second.chunks, alone=True), given)


def test_among_several_workers_a_piece_is_cut_out_before_it_is_joined():
    given = da.from_array(gaussian((12, 4)), 6)
    tasks = tasks_of(rechunked_result(given, ((7, 5), (4,)), alone=False))
    (piece,) = (key for key in tasks if key[0].startswith("piece"))
    assert tasks[piece].dependencies == {(given.name, 1, 0)}


@pytest.mark.parametrize(
    "call",
    [
        lambda a: da.linalg.cholesky(a),
        lambda a: da.linalg.cholesky(a, lower=True),
        lambda a: da.linalg.solve(a, a),
        lambda a: a @ a,
        lambda a: da.linalg.svd(a[:, :4])[0],
    ],
)
def test_accelerated_results_have_dasks_chunks(xp, call):
    a = positive((20, 20))
    wanted = call(da.from_array(a, 4))
    with mg.accelerate(), tiles(7):
        found = call(da.from_array(xp.asarray(a), 4, asarray=False))
    assert found.chunks == wanted.chunks
    assert_allclose(host(found), wanted, atol=1e-11)
