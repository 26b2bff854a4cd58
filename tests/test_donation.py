"""Within a group, a kernel overwrites only what nothing else will read."""

import dask.array as da
import numpy as np
import pytest
from dask.core import flatten
from numpy.testing import assert_allclose, assert_array_equal

import mgsolve as mg
from mgsolve.backends import HOST
from mgsolve.errors import OutOfMemory
from mgsolve.flow.donation import donations
from mgsolve.flow.record import Ref
from mgsolve.flow.tasks import ancestry
from mgsolve.kernels.blas import herk, trsm
from mgsolve.kernels.cuts import stack
from mgsolve.kernels.safe_range import rescale, screen
from mgsolve.kernels.tiles import load, view_or_load
from tests.matrices import gaussian, positive, tiles

A, B = positive((12, 12)), gaussian(12)
GIVEN = Ref.to("given")


def found(*results):
    return donations(ancestry(results), [x.node for x in results])


@pytest.mark.parametrize("factor", [mg.Cholesky, mg.LU, mg.QR])
def test_a_matrix_of_one_tile_is_copied_once(monkeypatch, factor):
    made, empty = [], HOST.empty
    monkeypatch.setattr(HOST, "empty", lambda *x: made.append(empty(*x)) or made[-1])
    with tiles(12):
        f = factor(da.from_array(A, 5)).persist()
    (result,) = dict(f.__dask_graph__()).values()
    assert next(flatten(result, tuple)) is made[0]


def test_other_readers_go_first():
    tile = load(GIVEN)
    sums = screen(tile)
    x = trsm(rescale(tile, GIVEN, 1), GIVEN)
    assert found(x, sums) == {x.node: [sums.node]}


def test_what_is_kept_or_read_later_is_not_overwritten():
    tile = load(GIVEN)
    x = trsm(rescale(tile, GIVEN, 1), GIVEN)
    assert not found(x, tile)
    assert not found(x, screen(tile))
    assert not found(herk(tile, tile))


def test_what_may_share_its_memory_is_not_overwritten():
    assert not found(trsm(GIVEN, GIVEN))
    assert not found(trsm(rescale(view_or_load(GIVEN), GIVEN, 1), GIVEN))
    tile = load(GIVEN)
    assert not found(stack(tile), trsm(tile, GIVEN))


def test_a_second_chance_starts_from_the_input(monkeypatch):
    faults, potrf = [OutOfMemory("cudaMalloc", "no room", "a GPU")], HOST.potrf

    def failing_late(*arguments):
        potrf(*arguments)
        if faults:
            raise faults.pop()

    monkeypatch.setattr(HOST, "potrf", failing_late)
    a = da.from_array(np.asfortranarray(A), 5)
    with tiles(12):
        assert_allclose(mg.solve(a, B, assume_a="pos"), np.linalg.solve(A, B))
    assert_array_equal(a, A)
    assert not faults
