"""The variants of each method, in the order in which the planner tries them."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from mgsolve.algorithms import dispatch, jitter, matmul, pivoted, triangular
from mgsolve.algorithms.functions import exponential, roots
from mgsolve.algorithms.qr import operations as qr
from mgsolve.algorithms.qr import tsqr
from mgsolve.algorithms.refinement import mixed
from mgsolve.algorithms.refinement.column_groups import ColumnGroups
from mgsolve.algorithms.spectral import eig as one_call_eig
from mgsolve.algorithms.spectral import eigh as one_call_eigh
from mgsolve.algorithms.spectral import polar as qdwh_polar
from mgsolve.algorithms.spectral import qdwh_eig, qdwh_svd, truncated
from mgsolve.algorithms.spectral import svd as one_call_svd
from mgsolve.algorithms.spectral.split import Division
from mgsolve.errors import Cause
from mgsolve.flow.tiles import Structure
from mgsolve.kernels import columnwise
from mgsolve.plan.layout import Layout
from mgsolve.plan.variants import (
    Cost,
    Method,
    Recursion,
    Steering,
    Storage,
    Tiling,
    Variant,
    batched,
    one_call,
)

_SQUARES = Storage(Tiling.SQUARES, emulated_tiles=(8192,))
_HERMITIAN = replace(_SQUARES, structure=Structure.HERMITIAN)
_COLUMNS = Storage(Tiling.COLUMNS)

# Emulation keeps a panel's residues by rows and by columns, and the next one's for Cholesky QR.
_QR_COST = Cost(4, factor_tasks=(2, 5 / 2, 1 / 2), solve_tasks=(4, 2), cubes=4 / 3, emulated=3)
_QR_COLUMNS = replace(_COLUMNS, emulated_tiles=(3072, 4096), one_call_seconds=0.09)
_BLOCKED_QR = Variant("blocked", _QR_COLUMNS, qr.factor_blocked, _QR_COST)
_TSQR = Variant("tree", Storage(Tiling.ROWS), tsqr.factor, Cost(4, (0, 7), (0, 7)))
_PRODUCTS = 0, 0, 0, 2  # the tasks of a step of an iteration on whole matrices

# cuSOLVER's workspace is four times the matrix for eigenvectors, and more for the SVD. The rest is
# the input, and the copies that are scaled, overwritten and kept for checking the result.
_EIGH_WORKSPACE, _GENERALIZED_WORKSPACE, _SVD_WORKSPACE = 9, 11, 12
_EIG_WORKSPACE = 12
_SPLIT = Cost(18, _PRODUCTS, steering=Steering(16), emulated=1)
_RECURSION = Recursion(_SPLIT, _EIGH_WORKSPACE)

_REGRESS = Variant("single", Storage(Tiling.ONE_TILE), columnwise.whole, Cost(3, (2,), (2,)))
_REGRESS_TREE = Variant(
    "tree", Storage(Tiling.ROWS), columnwise.reduce_rows, Cost(3, (0, 2), (0, 2))
)
REGRESSION = batched(_REGRESS), _REGRESS_TREE, _REGRESS
"""The variants of least squares by columns, whose graph ``solvers/columnwise.py`` writes."""

_PRODUCT = Variant("blocked", Storage(Tiling.SQUARES), matmul.of_tiles, Cost(3, (), emulated=1))
PRODUCT = batched(_PRODUCT, matmul.of_stacks), _PRODUCT
"""The variants of ``matmul``, between which ``solvers/products.py`` chooses."""

SVD_CAUSE = "has singular values that did not converge (code {})"
_NOT_DEFINITE = (
    "is not positive definite, from its leading minor of order {} on\n If that is due to rounding, "
    'use mg.Cholesky(a, jitter="auto"). For a matrix of low rank use mg.cholesky_pivoted, and to '
    'solve with an indefinite one pass assume_a="gen".'
)

_SMALL_STACK = 256  # Stacks of matrices up to this size are quicker in double precision.


def cholesky(precision: str, kept: bool = True) -> Method:
    """Cholesky, in "full" or in "mixed" precision.

    A factor that is ``kept`` stays in tiles even where one call is faster, for half of the memory.
    """
    if precision == "mixed":
        tiled = _mixed(_HERMITIAN, tiles_per_task=4, hermitian=True)
    else:
        cost = Cost(
            4,
            factor_tasks=(2, 7 / 3, 3 / 2, 1 / 6),
            solve_tasks=(1, 3, 1),
            cubes=1 / 3,
            emulated=1,
        )
        storage = replace(_HERMITIAN, views=True, one_call_seconds=0 if kept else 0.3)
        tiled = Variant("blocked", storage, dispatch.factor_cholesky, cost)
    return Method((batched(tiled), tiled), _NOT_DEFINITE)


def jittered_cholesky(amounts: tuple[float, ...] | None) -> Method:
    """Cholesky, tried again with these amounts on the diagonal, or for None with relative ones."""
    plain = cholesky("full").variants[-1]
    cost = replace(plain.cost, steering=Steering(2.25, grouped=True))
    tiled = Variant("steered", _HERMITIAN, partial(jitter.factor, amounts=amounts), cost, _schedule)
    whole = replace(batched(tiled, partial(jitter.of_stack, amounts=amounts)), arguments=None)
    return Method((whole, tiled), _NOT_DEFINITE)


def pivoted_cholesky(k: int, tol: float | None) -> Method:
    """The first k columns of Cholesky with diagonal pivoting."""
    storage, algorithm = replace(_HERMITIAN, views=True), partial(pivoted.factor, k=k, tol=tol)
    tiled = Variant("steered", storage, algorithm, Cost(2, (), steering=Steering(1.25)), _schedule)
    cause = "is not positive semidefinite, as shows at row {}\n Use mg.eigh for such a matrix."
    return Method((batched(tiled), tiled), cause)


def restored(method: Method, algorithm: Callable[..., Any]) -> Method:
    """The method's variants, with an algorithm that only makes a record of finished arrays."""
    variants = (
        replace(x, algorithm=algorithm, storage=replace(x.storage, views=False))
        for x in method.variants
    )
    return replace(method, variants=tuple(variants))


def explicit(algorithm: Callable[..., Any], cause: Cause) -> Method:
    """The variants for eigenvectors or singular vectors that are read, and only multiplied by."""
    cost = Cost(4, factor_tasks=(2, 0, 1), solve_tasks=(4, 4, 1))
    tiled = Variant("blocked", Storage(Tiling.SQUARES), algorithm, cost)
    return Method((batched(tiled), tiled), cause)


def lu(precision: str) -> Method:
    """LU with partial pivoting, in "full" or in "mixed" precision."""
    if precision == "mixed":
        tiled = _mixed(replace(_COLUMNS, lone_tile=4096), tiles_per_task=3, hermitian=False)
    else:
        cost = Cost(3, factor_tasks=(2, 7 / 2, 1 / 2), solve_tasks=(3, 2), cubes=2 / 3, emulated=1)
        storage = replace(_COLUMNS, lone_tile=6144, emulated_tiles=(4096,), one_call_seconds=0.14)
        tiled = Variant("blocked", storage, dispatch.factor_lu, cost)
    return Method((batched(tiled), tiled), "is singular: pivot {} is exactly zero")


def triangle(unit: bool) -> Method:
    """A lower triangular matrix as its own factor."""
    storage, algorithm = replace(_SQUARES, structure=Structure.LOWER), triangular.factor
    cost = Cost(3, factor_tasks=(2, 3, 1), solve_tasks=(1, 5 / 2, 1 / 2), emulated=1)
    tiled = Variant("blocked", storage, partial(algorithm, unit=unit), cost)
    return Method((batched(tiled), tiled), "is singular: diagonal entry {} is zero")


def householder_qr(reduced: bool = False, raw: bool = False) -> Method:
    """QR. It may be known that only the ``reduced`` factors are read, or LAPACK's ``raw`` ones."""
    whole = batched(_BLOCKED_QR, dispatch.factor_reduced_qr if reduced else None)
    cause = "does not have full rank: diagonal entry {} of R is zero, so it needs mg.lstsq"
    return Method((whole, _BLOCKED_QR) if raw else (whole, _TSQR, _BLOCKED_QR), cause)


def eigh(n: int, generalized: bool, vectors: bool, subset: tuple[int, int]) -> Method:
    """The Hermitian eigenvalue problem of order n, by one call or else by divide and conquer."""
    options: dict[str, Any] = {"vectors": vectors, "subset": subset}
    workspace = _GENERALIZED_WORKSPACE if generalized else _EIGH_WORKSPACE
    calls = one_call(partial(one_call_eigh.factor, **options), workspace, Structure.HERMITIAN, True)
    cost = replace(_SPLIT, steering=Steering(16, _RECURSION))
    divided = Variant("steered", _HERMITIAN, partial(qdwh_eig.factor, **options), cost, _division)
    cause = "has eigenvalues that did not converge (code {})"
    if generalized:
        cause = (
            f"did not converge or, if its code {{}} exceeds n = {n}, has a b that is not positive "
            "definite from its leading minor of order code − n on"
        )
    return Method((*calls, divided), cause)


def eig(vectors: bool) -> Method:
    """The eigenvalue problem of a general matrix, which one worker must be able to hold."""
    calls = one_call(partial(one_call_eig.factor, vectors=vectors), _EIG_WORKSPACE)
    return Method(calls, "has eigenvalues that did not converge (code {})")


def expm() -> Method:
    """The exponential."""
    return _function(exponential.factor, "has an exponential that is too large for its dtype")


def principal(logarithm: bool) -> Method:
    """The principal square root or logarithm."""
    name = "logarithm" if logarithm else "square root"
    causes = (
        f"has a {name} whose iteration did not converge, as happens above n = "
        f"{roots.LARGEST_SCHUR:,} for an eigenvalue near 0 or near the negative real axis",
        f"is singular, or too nearly so, and has no {name}",
        f"is real but has a negative eigenvalue, so its principal {name} is complex; pass it as "
        "complex, with .astype(complex)",
    )
    return _function(partial(roots.factor, logarithm=logarithm), causes)


def svd(tall: bool, hermitian: bool = False, vectors: bool = True, reduced: bool = False) -> Method:
    """The SVD of a matrix that is not wide. With ``reduced``, only S, Vᴴ and that U are read."""
    calls: tuple[Variant, ...]
    if tall:
        tree, tiled = _svd_after(_TSQR, vectors), _svd_after(_BLOCKED_QR, vectors)
        fused = partial(one_call_svd.factor_reduced, vectors=vectors) if reduced else None
        calls = batched(tiled, fused), tree, tiled
    else:
        structure = Structure.HERMITIAN if hermitian else Structure.GENERAL
        square = partial(one_call_svd.factor_square, vectors=vectors)
        calls = one_call(square, _SVD_WORKSPACE, structure, eigensolver=True, emulated=1)
    cost = replace(
        _BLOCKED_QR.cost, factor_tasks=_PRODUCTS, steering=Steering(12, _RECURSION), cubes=0
    )
    algorithm = partial(qdwh_svd.factor, vectors=vectors, hermitian=hermitian)
    divided = Variant("steered", _COLUMNS, algorithm, cost, _division)
    return Method((*calls, divided), SVD_CAUSE)


def polar() -> Method:
    """The polar decomposition of a matrix that is not wide, by QDWH."""
    cost = Cost(18, _PRODUCTS, steering=Steering(7), cubes=35, emulated=1)
    tiled = Variant("steered", _SQUARES, qdwh_polar.factor, cost, _schedule)
    return Method((batched(tiled), tiled), "has a polar iteration that did not converge (code {})")


def truncated_svd(k: int, tol: truncated.Tolerance, seed: int) -> Method:
    """The k largest singular triplets, on the user's own chunks where those will do."""

    def on(tiling: Tiling, matrices: float) -> Variant:
        storage = Storage(tiling, views=True, read_only=True)
        algorithm = partial(truncated.factor, k=k, tol=tol, seed=seed)
        cost = Cost(2, factor_tasks=(), steering=Steering(matrices))
        return Variant("steered", storage, algorithm, cost, _schedule)

    in_place, copied = on(Tiling.CHUNKS, 1.25), on(Tiling.SQUARES, 2.25)
    cause = "has {} singular triplets that miss the tolerance; raise tol, or take the whole SVD"
    return Method((batched(copied), in_place, copied), cause)


def _function(algorithm: Callable[..., Any], cause: Cause) -> Method:
    cost = Cost(18, _PRODUCTS, steering=Steering(9), cubes=25, emulated=1)
    storage = replace(_SQUARES, views=True, one_call_seconds=2.5)
    tiled = Variant("steered", storage, algorithm, cost, _schedule)
    return Method((batched(tiled), tiled), cause)


def _mixed(storage: Storage, tiles_per_task: int, hermitian: bool) -> Variant:
    cubes = 1 / 9 if hermitian else 2 / 9  # It takes about a third of the time in full precision.
    steering = Steering(3, grouped=True)
    cost = Cost(tiles_per_task, _PRODUCTS, solve_tasks=(12,), steering=steering, cubes=cubes)
    arguments = partial(_refinement, hermitian=hermitian)
    return Variant("steered", storage, mixed.factor, cost, arguments)


def _svd_after(of_qr: Variant, vectors: bool) -> Variant:
    algorithm = partial(one_call_svd.factor_tall, vectors=vectors, factor_qr=of_qr.algorithm)
    cost = replace(of_qr.cost, workspace=_SVD_WORKSPACE, eigensolver=True)
    return replace(of_qr, algorithm=algorithm, cost=cost)


def _schedule(layout: Layout) -> dict[str, Any]:
    return {"schedule": layout.steering}


def _division(layout: Layout) -> dict[str, Any]:
    assert layout.division
    return {"how": Division(*layout.division, layout.steering)}


def _refinement(layout: Layout, hermitian: bool) -> dict[str, Any]:
    small = not layout.tile and bool(layout.batch) and layout.n <= _SMALL_STACK
    return _schedule(layout) | {
        "groups": ColumnGroups(layout.columns, hermitian, layout.column_groups),
        "attempt": layout.dtype.char in "dD" and layout.n > 0 and not small,
    }
