"""The SVD of a square, or an R, that is too large for one task: Up H, and then H = V S Vᴴ."""

import itertools
from dataclasses import dataclass, replace

import numpy as np

from mgsolve.algorithms import pblas, safe_range
from mgsolve.algorithms.factored import by_columns
from mgsolve.algorithms.qr import operations as qr
from mgsolve.algorithms.spectral import polar, qdwh_eig
from mgsolve.algorithms.spectral.qdwh_eig import Failure
from mgsolve.algorithms.spectral.split import Division
from mgsolve.algorithms.spectral.svd import SVDFactors, TallSVDFactors
from mgsolve.algorithms.triangular import block_columns, solve_upper
from mgsolve.errors import NOT_FINITE
from mgsolve.flow.record import Value
from mgsolve.flow.retile import even_edges
from mgsolve.flow.steering import now, steered
from mgsolve.flow.tiles import Edges, Structure, Tiles
from mgsolve.flow.trees import Record
from mgsolve.kernels.cuts import rows
from mgsolve.kernels.dense import add, adjoint_copy, squares
from mgsolve.kernels.minimum_norm import divide, if_full_rank, residual_squares
from mgsolve.kernels.safe_range import rescale, rescale_rows
from mgsolve.kernels.spectral import magnitudes
from mgsolve.kernels.status import code, first_failure
from mgsolve.kernels.tiles import constant, extend, identity


@dataclass(frozen=True)
class _Triplets(Record):
    U: Tiles
    V: Tiles
    S: Value = None
    info: Value = None
    scales: Value = None


def factor(A: Tiles, vectors: bool, hermitian: bool, how: Division) -> SVDFactors:
    """The SVD of an A in block columns. Of a ``hermitian`` one only the lower triangle is read."""
    whole, columns = (0, A.columns[-1]), A.columns if vectors else (0,)
    F = qr.factor_blocked(A) if A.rows[-1] > A.columns[-1] else None
    result = _Triplets(*(Tiles.awaited(whole, columns, A.dtype) for _ in "UV"))
    square = qr.triangle(F, whole, scaled=True) if F else A
    found = steered(
        _factor, how.schedule, result, square, columns=columns, hermitian=hermitian, how=how
    )
    S = rescale(found.S, found.scales, -1) if F else found.S
    Vh = Tiles(columns, whole, A.dtype)
    Vh.values = {(j, 0): adjoint_copy(found.V[0, j]) for j in range(found.V.count)}
    if not F:
        return SVDFactors(found.U, S, Vh, found.info, found.scales)
    info = first_failure(F.anorm, found.info)
    return TallSVDFactors(found.U, S, Vh, info, F.scales, replace(F, info=info))


def _factor(A: Tiles, columns: Edges, hermitian: bool, how: Division) -> _Triplets:
    n = A.rows[-1]
    edges = even_edges(n, how.tile)
    A = pblas.regrid(A, edges, edges)
    if hermitian:
        lower = {(i, j): tile for (i, j), tile in A.values.items() if i >= j}
        A = replace(A, structure=Structure.HERMITIAN, diagonal_filled=False, values=lower)
        del lower
    A, anorm, scales = safe_range.in_range(A)
    A = pblas.general(A)
    try:
        if np.isnan(now(anorm)).any():
            raise Failure(NOT_FINITE)
        A, scale = polar.normalized(A, anorm)
        if not (U := polar.unitary(A)):
            raise Failure(n)
        # The eigenvalues of −H ascend as the singular values descend.
        H = polar.hermitian_part(U, A, "CN", sign=-1)
        A.values.clear()
        pairs = qdwh_eig.solve(H, len(columns) > 1, (0, n), how)
    except Failure as failure:
        U, V = (qdwh_eig.blank(anorm, (0, n), columns, A) for _ in "UV")
        S = constant(anorm, 0, (n,), A.dtype.char.lower())
        return _Triplets(U, V, S, code(anorm, *failure.args), scales)
    if pairs.V:
        U, V = (pblas.regrid(X, (0, n), columns) for X in (pblas.product(U, pairs.V), pairs.V))
    else:
        U = V = Tiles((0, n), columns, A.dtype)
    return _Triplets(U, V, magnitudes(pairs.w, scale), code(anorm, 0), scales)


def left(F: SVDFactors, columns: Edges) -> Tiles:
    """A's left singular vectors, as far as the edges ``columns`` reach."""
    if not isinstance(F, TallSVDFactors):
        return F.U
    A, own = F.qr.QR, {span[0]: u for u, _, span in _blocks(F)}

    def make(first: int, last: int) -> list[Value]:
        span = 0, A.rows[-1], first, last
        start = extend(own[first], span, first) if first in own else identity(F.info, span, A.dtype)
        return qr.apply(F.qr, [start], "N")

    return by_columns(A.rows, columns, A.dtype, make)


def solve(F: SVDFactors, B: list[Value], rcond: float, residuals: bool) -> list[Value]:
    """A⁺ B, and with ``residuals``, for a tall A, a last row of each column's ‖b − A x‖²."""
    if not isinstance(F, TallSVDFactors):
        return [_divide(F, *B, rcond=rcond, adjoint=False)]
    (whole,), n = qr.apply(F.qr, B, "C"), F.qr.QR.columns[-1]
    y = rows(whole, 0, n)
    direct = rescale_rows(solve_upper(block_columns(F.qr.QR), y), F.scales, 0, 1, False)
    x = if_full_rank(direct, _divide(F, y, rcond=rcond, adjoint=False), F.S, rcond)
    if not residuals:
        return [x]
    lost = [residual_squares(y, u, F.S, rcond=rcond, own=span) for u, _, span in _blocks(F)]
    return [x, add(*lost, squares(whole, n))]


def solve_adjoint(F: SVDFactors, B: list[Value], rcond: float) -> list[Value]:
    """(Aᴴ)⁺ B"""
    (b,), x = B, _divide(F, *B, rcond=rcond, adjoint=True)
    if not isinstance(F, TallSVDFactors):
        return [x]
    direct = solve_upper(block_columns(F.qr.QR), rescale_rows(b, F.scales, 0, 1, False), "C")
    return qr.expand(F.qr, if_full_rank(direct, x, F.S, rcond))


def _divide(F: SVDFactors, y: Value, **options: float) -> Value:
    return add(*(divide(y, u, F.S, vh, own=span, **options) for u, vh, span in _blocks(F)))


def _blocks(F: SVDFactors) -> list[tuple[Value, Value, tuple[int, int]]]:
    """Each block column of U, with its rows of Vᴴ and its edges."""
    return [(F.U[0, k], F.Vh[k, 0], span) for k, span in enumerate(itertools.pairwise(F.U.columns))]
