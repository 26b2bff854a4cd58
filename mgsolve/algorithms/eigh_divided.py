"""A V = B V diag(w) by spectral divide and conquer (Nakatsukasa and Higham), on square tiles."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from mgsolve.algorithms import cholesky, dense, safe_range, triangular
from mgsolve.algorithms.factored import Factored
from mgsolve.algorithms.polar import normalized
from mgsolve.algorithms.split import Division, split
from mgsolve.errors import NOT_FINITE
from mgsolve.flow.record import Tiles, Value
from mgsolve.flow.retile import even_edges
from mgsolve.flow.steering import Bundle, now, side_by_side, steered
from mgsolve.kernels.dense import unscale
from mgsolve.kernels.safe_range import rescale
from mgsolve.kernels.spectral import heevd, merge
from mgsolve.kernels.status import code
from mgsolve.kernels.tiles import constant, identity, mirrored


class Failure(Exception):
    """Its argument is the info code."""


@dataclass(frozen=True)
class _Task:
    how: Division
    vectors: bool
    negligible: float
    """The norm up to which a block is rounding error."""


def factor(*given: Tiles, vectors: bool, subset: tuple[int, int], how: Division) -> Factored:
    A = given[0]
    V = Tiles.awaited(
        A.rows, even_edges(subset[1] - subset[0], how.tile) if vectors else (0,), A.dtype
    )
    options = {"vectors": vectors, "subset": subset, "how": how}
    V, w, info = steered(_factor, [list(given)], [V, None, None], how.crew, **options)
    return Factored(V, info, spectrum=(w,))


def eigenvectors(F: Factored) -> Tiles:
    return F.tiles


def _factor(given: list[Tiles], vectors: bool, subset: tuple[int, int], how: Division) -> Bundle:
    (A, size, of_a), count = safe_range.in_range(given[0], hermitian=True), subset[1] - subset[0]
    B, _, of_b = safe_range.in_range(given[1], hermitian=True) if given[1:] else (None,) * 3
    columns = even_edges(count, how.tile) if vectors else (0,)
    try:
        F = _factor_definite(B, size) if B else None
        w, V = solve(hermitian(A) if F is None else _standard_form(A, F), vectors, subset, how)
    except Failure as failure:
        w = constant(size, 0, (count,), A.dtype.char.lower())
        return [blank(size, A.rows, columns, A), w, code(size, *failure.args)]
    if V and F:
        V = dense.by_column(
            V, lambda _, X: [rescale(x, of_b, 1 / 2) for x in triangular.solve(F, X, "C")]
        )
    w = rescale(rescale(w, of_b, 1), of_a, -1)
    return [dense.regrid(V, A.rows, columns) if V else [], w, code(size, 0)]


def hermitian(A: Tiles) -> Tiles:
    """From the lower triangle alone."""
    return dense.each(A, lambda i, j: mirrored(A[i, j]) if i == j else A[i, j])


def blank(anchor: Value, rows: tuple[int, ...], columns: tuple[int, ...], like: Tiles) -> Tiles:
    def zeros(i: int, j: int) -> Value:
        return constant(anchor, 0, (rows[i + 1] - rows[i], columns[j + 1] - columns[j]), like.dtype)

    return dense.build(rows, columns, like, zeros, False)


def solve(
    A: Tiles, vectors: bool, subset: tuple[int, int], how: Division
) -> tuple[Value, Tiles | None]:
    """The eigenvalues in the range ``subset``, and their vectors, or Failure. It uses A up."""
    size = cholesky.one_norm(A)
    if np.isnan(now(size)).any():
        raise Failure(NOT_FINITE)
    scaled, scale = normalized(A, size)
    A.values.clear()
    negligible = float(np.finfo(A.dtype).eps * now(dense.frobenius(scaled)).item())
    w, V = _conquer(scaled, *subset, _Task(how, vectors, negligible))
    return unscale(w, scale), V or None


def _conquer(A: Tiles, start: int, stop: int, task: _Task) -> Bundle:
    """w, and V or an empty list. It uses A up."""
    n, real = A.rows[-1], A.dtype.char.lower()
    if n <= task.how.leaf:
        return _leaf(A, start, stop, task)
    mean = now(dense.trace(A)).item() / n
    size, columns = dense.frobenius(A, -mean), even_edges(stop - start, task.how.tile)
    if now(size).item() <= task.negligible:  # One eigenvalue, n times over.

        def unit_vectors(i: int, j: int) -> Value:
            return identity(
                size, (*A.rows[i : i + 2], start + columns[j], start + columns[j + 1]), A.dtype
            )

        V: Any = dense.build(A.rows, columns, A, unit_vectors, False) if task.vectors else []
        return [constant(size, mean, (stop - start,), real), V]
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
    parts = [dense.product(V, W) for V, (_, W) in zip(bases, results, strict=False)]
    return [merge(*(w for w, _ in results)), dense.beside(parts) if parts else []]


def _leaf(A: Tiles, start: int, stop: int, task: _Task) -> Bundle:
    whole, V = (0, A.rows[-1]), Tiles((0, A.rows[-1]), (0, stop - start), A.dtype, placed=True)
    gathered = dense.regrid(A, whole, whole)
    A.values.clear()
    V[0, 0], w, info = heevd(
        gathered.values.pop((0, 0)), vectors=task.vectors, subset=(start, stop)
    )
    w = merge(w)
    if failure := now(info).item():
        raise Failure(failure)
    columns = even_edges(stop - start, task.how.tile)
    return [w, dense.regrid(V, A.rows, columns) if task.vectors else []]


def _factor_definite(B: Tiles, size: Value) -> Factored:
    """As LAPACK's hegv, which adds n to a code of B's. ``size`` is the norm of A."""
    F = cholesky.factor_in_range(dense.each(B, lambda i, j: B[i, j]))
    info = NOT_FINITE if np.isnan(now(size)).any() else now(F.info).item()
    if info:
        raise Failure(info + B.rows[-1] * (info > 0))
    return F


def _standard_form(A: Tiles, F: Factored) -> Tiles:
    """L⁻¹ A L⁻ᴴ"""

    def divide(_: int, B: list[Value]) -> list[Value]:
        return triangular.solve(F, B)

    return dense.by_column(dense.adjoint(dense.by_column(hermitian(A), divide)), divide, True)
