"""A V = B V diag(w) by spectral divide and conquer (Nakatsukasa and Higham), on square tiles."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from mgsolve.algorithms import dispatch, pblas, safe_range, triangular
from mgsolve.algorithms.factored import norm
from mgsolve.algorithms.spectral.eigh import EighFactors
from mgsolve.algorithms.spectral.polar import normalized
from mgsolve.algorithms.spectral.split import Division, split
from mgsolve.errors import NOT_FINITE
from mgsolve.flow.record import Value
from mgsolve.flow.retile import even_edges
from mgsolve.flow.steering import now, side_by_side, steered
from mgsolve.flow.tiles import Edges, Structure, Tiles
from mgsolve.flow.trees import Record
from mgsolve.kernels.dense import unscale
from mgsolve.kernels.safe_range import rescale
from mgsolve.kernels.spectral import heevd, merge
from mgsolve.kernels.status import code
from mgsolve.kernels.tiles import constant, identity


class Failure(Exception):
    """Its argument is the info code."""


@dataclass(frozen=True)
class _Task:
    how: Division
    vectors: bool
    negligible: float
    """The norm up to which a block is rounding error."""


@dataclass(frozen=True)
class Eigenpairs(Record):
    w: Value
    V: Tiles | None
    """It is None where the vectors are not wanted."""


def factor(
    A: Tiles, *B: Tiles, vectors: bool, subset: tuple[int, int], how: Division
) -> EighFactors:
    """The eigenvalues in the range ``subset``, and if ``vectors`` their vectors."""
    columns = even_edges(subset[1] - subset[0], how.tile) if vectors else (0,)
    result = EighFactors(Tiles.awaited(A.rows, columns, A.dtype), None, None)
    return steered(_factor, how.schedule, result, A, *B, columns=columns, subset=subset, how=how)


def _factor(
    A: Tiles, B: Tiles | None = None, *, columns: Edges, subset: tuple[int, int], how: Division
) -> EighFactors:
    A, anorm, of_a = safe_range.in_range(A)
    B, _, of_b = safe_range.in_range(B) if B else (None,) * 3
    try:
        L = _factor_definite(B, anorm) if B else None
        pairs = solve(_standard_form(A, L) if L else pblas.filled(A), len(columns) > 1, subset, how)
    except Failure as failure:
        w = constant(anorm, 0, (subset[1] - subset[0],), A.dtype.char.lower())
        return EighFactors(blank(anorm, A.rows, columns, A), w, code(anorm, *failure.args))
    w, V = pairs.w, pairs.V
    del pairs
    if V and L:
        V = pblas.by_column(
            V, lambda X: [rescale(x, of_b, 1 / 2) for x in triangular.solve(L, X, "C")]
        )
    w = rescale(rescale(w, of_b, 1), of_a, -1)
    V = pblas.regrid(V, A.rows, columns) if V else Tiles(A.rows, columns, A.dtype)
    return EighFactors(V, w, code(anorm, 0))


def blank(anchor: Value, rows: Edges, columns: Edges, like: Tiles) -> Tiles:
    """Zeros, which stand for the result of a matrix that has failed."""
    X = Tiles(rows, columns, like.dtype)
    return pblas.build(rows, columns, X, lambda *at: constant(anchor, 0, X.shape(*at), X.dtype))


def solve(A: Tiles, vectors: bool, subset: tuple[int, int], how: Division) -> Eigenpairs:
    """The eigenvalues in the range ``subset``, and their vectors, or Failure. It uses A up."""
    anorm = norm(A)
    if np.isnan(now(anorm)).any():
        raise Failure(NOT_FINITE)
    scaled, scale = normalized(A, anorm)
    A.values.clear()
    negligible = float(np.finfo(A.dtype).eps * now(pblas.frobenius(scaled)).item())
    pairs = _conquer(scaled, *subset, _Task(how, vectors, negligible))
    return Eigenpairs(unscale(pairs.w, scale), pairs.V)


def _conquer(A: Tiles, start: int, stop: int, task: _Task) -> Eigenpairs:
    """The eigenpairs from ``start`` to ``stop``, found in A's two halves. It uses A up."""
    n, real = A.rows[-1], A.dtype.char.lower()
    if n <= task.how.base_case:
        return _base_case(A, start, stop, task)
    mean = now(pblas.trace(A)).item() / n
    anorm, columns = pblas.frobenius(A, -mean), even_edges(stop - start, task.how.tile)
    if now(anorm).item() <= task.negligible:  # One eigenvalue, n times over.

        def unit_vectors(i: int, j: int) -> Value:
            return identity(
                anorm, (*A.rows[i : i + 2], start + columns[j], start + columns[j + 1]), A.dtype
            )

        units = pblas.build(A.rows, columns, A, unit_vectors) if task.vectors else None
        return Eigenpairs(constant(anorm, mean, (stop - start,), real), units)
    if not (halves := split(A, mean, task.how)):
        raise Failure(n)
    A.values.clear()
    calls, bases, blocks, first = [], [], [], 0
    while halves:
        V, block = halves.pop(0)
        low, high = max(start - first, 0), min(stop - first, V.columns[-1])
        first += V.columns[-1]
        if low < high:
            calls.append(partial(_conquer, block, low, high, task))
            bases += [V] * task.vectors
            blocks.append(block)
        del V, block
    results = side_by_side(calls, [x.rows[-1] ** 3 for x in blocks], [bases, blocks])
    parts = [pblas.product(V, x.V) for V, x in zip(bases, results, strict=False) if x.V]
    return Eigenpairs(merge(*(x.w for x in results)), pblas.beside(parts) if parts else None)


def _base_case(A: Tiles, start: int, stop: int, task: _Task) -> Eigenpairs:
    """The same by one call, for a block that is small enough."""
    whole, V = (0, A.rows[-1]), Tiles((0, A.rows[-1]), (0, stop - start), A.dtype, placed=True)
    gathered = pblas.regrid(A, whole, whole)
    A.values.clear()
    V[0, 0], w, info = heevd(
        gathered.values.pop((0, 0)), vectors=task.vectors, subset=(start, stop)
    )
    w = merge(w)
    if failure := now(info).item():
        raise Failure(failure)
    columns = even_edges(stop - start, task.how.tile)
    return Eigenpairs(w, pblas.regrid(V, A.rows, columns) if task.vectors else None)


def _factor_definite(B: Tiles, anorm: Value) -> Tiles:
    """B's Cholesky factor. Its code is raised with n added, as in hegv. ``anorm`` is A's norm."""
    F = dispatch.factor_cholesky(pblas.each(B, lambda i, j: B[i, j]), in_range=True)
    info = NOT_FINITE if np.isnan(now(anorm)).any() else now(F.info).item()
    if info:
        raise Failure(info + B.rows[-1] * (info > 0))
    return F.L


def _standard_form(A: Tiles, L: Tiles) -> Tiles:
    """L⁻¹ A L⁻ᴴ"""
    divide = partial(triangular.solve, L)
    return pblas.by_column(pblas.adjoint(pblas.by_column(A, divide)), divide, Structure.HERMITIAN)
