"""What the author of a new method relies on: records, variants, structures and math modes."""

from dataclasses import dataclass
from operator import attrgetter

import dask
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mgsolve as mg
from mgsolve import operands
from mgsolve.algorithms import pblas
from mgsolve.algorithms.factored import Factorization, norm
from mgsolve.backends import HOST, backend_of
from mgsolve.backends.math_mode import MathMode, current_mode, math_mode
from mgsolve.factors.base import Factor
from mgsolve.flow.record import Value, kernel
from mgsolve.flow.retile import even_edges
from mgsolve.flow.steering import now, steered
from mgsolve.flow.tiles import Structure, Tiles
from mgsolve.flow.trees import flatten, unflatten
from mgsolve.kernels.status import first_failure, no_failures
from mgsolve.plan.variants import (
    Cost,
    Method,
    Steering,
    Storage,
    Tiling,
    Variant,
    batched,
    one_call,
)
from tests.matrices import adjoint, gaussian, host, tiles

GENERAL, HERMITIAN, LOWER, UPPER = Structure


@dataclass(frozen=True)
class Result(Factorization):
    X: Tiles
    info: Value = None


class Toy(Factor):
    def __init__(self, a, variants, errors="raise"):
        self._start(Method(variants, "failed"), [operands.matrices(a, square=True)], errors)

    @property
    def X(self):
        return self._read_matrix("x", attrgetter("X"))


@kernel(outputs=2)
def cube(a):
    backend, info = backend_of(a), no_failures(a)
    a = backend.copy(a, info=info)
    return backend.matmul(a, backend.matmul(a, a)), info


def cube_in_one_call(A):
    A[0, 0], info = cube(A[0, 0])
    return Result(A, info)


CUBE = one_call(cube_in_one_call, workspace=4)


def blocked(algorithm, structure=GENERAL):
    tiled = Variant("blocked", Storage(Tiling.SQUARES, structure), algorithm, Cost(3, (0, 0, 0, 1)))
    return batched(tiled), tiled


def meaning(a, structure):
    """The matrix that ``a`` stands for, if only the triangle of this structure is read."""
    if structure is HERMITIAN:
        return np.tril(a, -1) + adjoint(np.tril(a, -1)) + a.real * np.eye(a.shape[-1])
    return {GENERAL: a, LOWER: np.tril(a), UPPER: np.triu(a)}[structure]


def in_tiles(a, structure):
    edges = even_edges(a.shape[-1], 3)
    A = Tiles.of_input(edges, edges, a.dtype, structure)
    for position in A.positions():
        top, bottom, left, right = A.span(*position)
        A[position] = a[..., top:bottom, left:right]
    return A


def assembled(A):
    A = pblas.general(A)
    return np.block([[A[i, j] for j in range(A.count)] for i in range(len(A.rows) - 1)])


def test_a_one_call_method_runs_batched(device):
    a = gaussian((6, 4, 4))
    a[3, 0, 1] = np.nan
    lazy = da.from_array(a, (2, 4, 4))
    assert mg.explain(Toy, lazy, CUBE).strategy == "batched"
    f = Toy(lazy, CUBE, errors="nan").persist()
    assert_array_equal(f.info, [0, 0, 0, mg.NOT_FINITE, 0, 0])
    assert_allclose(f.X, a @ a @ a)


@pytest.mark.parametrize("tile", ["auto", 3])
def test_a_one_call_method_gathers_a_split_matrix_that_fits(device, tile):
    a = gaussian((10, 10))
    with tiles(tile), dask.config.set({"mgsolve.worker-memory": 4 * a.nbytes}):
        assert mg.explain(Toy, da.from_array(a, 3), CUBE).strategy == "single"
        assert_allclose(Toy(da.from_array(a, 3), CUBE).X, a @ a @ a)


@pytest.mark.parametrize("chunks", [3, -1])
def test_a_one_call_method_is_refused_where_it_does_not_fit(chunks):
    message = r"10 × 10 matrix is too large for one worker.*3\.12 kiB.*cannot divide it"
    with dask.config.set({"mgsolve.worker-memory": 3199}), pytest.raises(ValueError, match=message):
        Toy(da.ones((10, 10), chunks=chunks), CUBE)


def test_a_method_is_refused_where_no_variant_takes_the_chunks():
    with pytest.raises(ValueError, match="rechunk the input"):
        Toy(da.ones((10, 10), chunks=3), CUBE[:1])


@pytest.mark.parametrize("left", Structure)
@pytest.mark.parametrize("right", Structure)
@pytest.mark.parametrize("ops", ["NN", "NC", "CN", "CC"])
def test_products_of_tiled_matrices_of_any_structure(left, right, ops):
    a, b = (gaussian((2, 8, 8), "complex128", seed) for seed in range(2))
    x, y = (
        m if op == "N" else adjoint(m)
        for m, op in zip((meaning(a, left), meaning(b, right)), ops, strict=True)
    )
    P = pblas.product(in_tiles(a, left), in_tiles(b, right), ops)
    assert_allclose(assembled(P), x @ y, atol=1e-13)
    is_triangle = not np.triu(x @ y, 1).any() or not np.tril(x @ y, -1).any()
    assert len(P.values) == (6 if is_triangle else 9)


@pytest.mark.parametrize("structure", Structure)
def test_the_other_operations_heed_the_structure(structure):
    a = gaussian((8, 8), "complex128")
    A, wanted = in_tiles(a, structure), meaning(a, structure)
    assert_array_equal(assembled(pblas.adjoint(A)), adjoint(wanted))
    assert_array_equal(assembled(pblas.by_column(A, list)), wanted)
    assert_array_equal(assembled(pblas.regrid(A, (0, 5, 8), (0, 5, 8))), wanted)
    assert_array_equal(assembled(pblas.regrid(A, (1, 2, 7), (4, 8))), wanted[1:7, 4:])
    assert_allclose(pblas.frobenius(A, 2), np.linalg.norm(wanted + 2 * np.eye(8)))
    assert_allclose(norm(A), np.linalg.norm(wanted, 1))


def square(A):
    return Result(pblas.product(A, A), first_failure(norm(A)))


@pytest.mark.parametrize("structure", Structure)
def test_a_method_squares_a_matrix_of_any_structure(strategy, structure):
    a = gaussian((5, 5), "complex128")
    wanted = meaning(a, structure)
    assert_allclose(host(Toy(a, blocked(square, structure)).X), wanted @ wanted, atol=1e-13)


def test_a_tile_outside_the_structure_is_refused():
    with pytest.raises(IndexError, match="lower matrix stores no tile"):
        in_tiles(gaussian((6, 6)), LOWER)[0, 1] = np.ones((3, 3))


def test_a_record_is_flattened_and_put_together_again():
    record = Result(in_tiles(a := gaussian((6, 6)), LOWER), [7, (8, 9), None])
    leaves, skeleton = flatten(record)
    assert leaves[3:] == [7, (8, 9), None]
    assert flatten(skeleton)[0] == [None] * 6
    again = unflatten(skeleton, leaves)
    assert (type(again), again.info) == (Result, record.info)
    assert_array_equal(assembled(again.X), np.tril(a))


def test_a_math_mode_reaches_the_products_of_recorded_tasks(monkeypatch):
    def matmul(*arguments, matmul=HOST.matmul, **options):
        modes.append(current_mode())
        return matmul(*arguments, **options)

    def fourth_power(A):
        with math_mode(MathMode.FP16):
            A = pblas.product(A, A)
        return square(A)

    modes = []
    monkeypatch.setattr(HOST, "matmul", matmul)
    with tiles(2):
        x = Toy(np.eye(4), blocked(fourth_power)).X
    assert not modes
    assert_array_equal(x, np.eye(4))
    assert (modes.count(MathMode.FP16), modes.count(MathMode.NATIVE)) == (8, 8)


@pytest.mark.parametrize("name", ["fetch", "relay", "getitem"])
def test_a_kernel_keeps_its_options_whatever_its_name(name):
    def scaled(a, factor=1):
        return factor * a

    def algorithm(A):
        return Result(pblas.each(A, lambda *at: step(A[at], factor=3)), first_failure(norm(A)))

    scaled.__name__ = name
    step = kernel()(scaled)
    with tiles(2):
        assert_array_equal(Toy(np.eye(4), blocked(algorithm)).X, 3 * np.eye(4))


def square_until_small(A):
    while now(anorm := norm(A)).max() > 1e-3:
        A = pblas.product(A, A)
    return Result(A, first_failure(anorm))


def steered_variants(program):
    def algorithm(A, schedule):
        return steered(program, schedule, Result(Tiles.awaited(A.rows, A.columns, A.dtype)), A)

    storage, cost = Storage(Tiling.SQUARES), Cost(3, (0, 0, 0, 1), steering=Steering(3))
    tiled = Variant("steered", storage, algorithm, cost, lambda x: {"schedule": x.steering})
    return batched(tiled), tiled


def test_a_steered_method(strategy):
    assert_array_equal(
        Toy(np.eye(4) / 2, steered_variants(square_until_small)).X, np.eye(4) / 2**16
    )


def test_a_steered_program_must_give_what_it_declared():
    def whole(A):
        return Result(pblas.regrid(A, (0, 4), (0, 4)), first_failure(norm(A)))

    with tiles(2), pytest.raises(TypeError, match="but had declared"):
        Toy(np.eye(4), steered_variants(whole)).X.compute()
