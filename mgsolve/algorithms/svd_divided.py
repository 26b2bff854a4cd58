"""``svd.py`` for a square, or an R, that is too large for one task: Up H, and then H = V S Vᴴ.

The spectrum is S, the block rows of Vᴴ, and the block columns of the square's U. The tiles and
steps are those of a tall matrix's QR, and a square has none.
"""

import itertools
from dataclasses import replace

import numpy as np

from mgsolve.algorithms import dense, eigh_divided, polar, qr, safe_range
from mgsolve.algorithms.eigh_divided import Failure
from mgsolve.algorithms.factored import Factored, by_columns
from mgsolve.algorithms.split import Division
from mgsolve.errors import NOT_FINITE
from mgsolve.flow.record import Tiles, Value
from mgsolve.flow.retile import even_edges
from mgsolve.flow.steering import Bundle, now, steered
from mgsolve.kernels.columns import substitute, substitute_transposed
from mgsolve.kernels.cuts import rows
from mgsolve.kernels.dense import add, squares, turn
from mgsolve.kernels.minimum_norm import divide, if_full_rank, misfit
from mgsolve.kernels.safe_range import rescale, rescale_rows
from mgsolve.kernels.spectral import magnitudes
from mgsolve.kernels.status import code, first_failure
from mgsolve.kernels.tiles import constant, extend, identity


def factor(A: Tiles, vectors: bool, hermitian: bool, how: Division) -> Factored:
    whole = 0, A.columns[-1]
    F = qr.factor(A) if A.rows[-1] > A.columns[-1] else None
    like = [Tiles.awaited(whole, A.columns if vectors else (0,), A.dtype) for _ in "UV"]
    options = {"vectors": vectors, "hermitian": hermitian, "how": how}
    given = qr.triangle(F, whole, scaled=True) if F else A
    U, V, S, info, scales = steered(_factor, [given], [*like, *[None] * 3], how.crew, **options)
    S = rescale(S, scales, -1) if F else S
    spectrum = S, *map(turn, V.values.values()), *U.values.values()
    if F:
        return replace(F, info=first_failure(F.norm, info), spectrum=spectrum)
    return Factored(Tiles(whole, A.columns, A.dtype), info, spectrum=spectrum, scales=scales)


def _factor(A: Tiles, vectors: bool, hermitian: bool, how: Division) -> Bundle:
    n, columns = A.rows[-1], A.columns if vectors else (0,)
    edges = even_edges(n, how.tile)
    A = dense.regrid(A, edges, edges)
    if hermitian:
        A.values = {(i, j): tile for (i, j), tile in A.values.items() if i >= j}
    A, size, scales = safe_range.in_range(A, hermitian)
    if hermitian:
        A = dense.whole(eigh_divided.hermitian(A))
    try:
        if np.isnan(now(size)).any():
            raise Failure(NOT_FINITE)
        A, scale = polar.normalized(A, size)
        if not (U := polar.unitary(A)):
            raise Failure(n)
        # The eigenvalues of −H ascend as the singular values descend.
        H = polar.hermitian_part(U, A, "CN", sign=-1)
        A.values.clear()
        w, V = eigh_divided.solve(H, vectors, (0, n), how)
    except Failure as failure:
        zeros = [eigh_divided.blank(size, (0, n), columns, A) for _ in "UV"]
        S = constant(size, 0, (n,), A.dtype.char.lower())
        return [*zeros, S, code(size, *failure.args), scales]
    both = [dense.regrid(X, (0, n), columns) for X in (dense.product(U, V), V)] if V else []
    return [*both, magnitudes(w, scale), code(size, 0), scales]


def right(F: Factored) -> Tiles:
    Vh = Tiles(F.tiles.columns, (0, F.tiles.columns[-1]), F.tiles.dtype)
    Vh.values = {(i, 0): vh for i, (_, vh, _) in enumerate(_blocks(F))}
    return Vh


def left(F: Factored, columns: tuple[int, ...]) -> Tiles:
    """U, as far as the edges ``columns`` reach."""
    A, own = F.tiles, {span[0]: u for u, _, span in _blocks(F)}

    def make(first: int, last: int) -> list[Value]:
        if not A.values:
            return [own[first]]
        span = 0, A.rows[-1], first, last
        start = extend(own[first], span, first) if first in own else identity(F.info, span, A.dtype)
        return qr.apply(F, [start], "N")

    return by_columns(A.rows, columns, A.dtype, make)


def solve(F: Factored, B: list[Value], rcond: float, residuals: bool) -> list[Value]:
    """A⁺ B, and with ``residuals``, for a tall A, a last row of each column's ‖b − A x‖²."""
    A, S, n = F.tiles, F.spectrum[0], F.tiles.columns[-1]
    if not A.values:
        return [_divide(F, *B, rcond=rcond, adjoint=False)]
    (whole,) = qr.apply(F, B, "C")
    y = direct = rows(whole, 0, n)
    for k in reversed(range(A.count)):
        direct = substitute(direct, A[0, k], A.columns[k])
    direct = rescale_rows(direct, F.scales, 0, 1, False)
    x = if_full_rank(direct, _divide(F, y, rcond=rcond, adjoint=False), S, rcond)
    if not residuals:
        return [x]
    lost = [misfit(y, u, S, rcond=rcond, own=span) for u, _, span in _blocks(F)]
    return [x, add(*lost, squares(whole, n))]


def solve_adjoint(F: Factored, B: list[Value], rcond: float) -> list[Value]:
    """(Aᴴ)⁺ B"""
    A, (direct,), x = F.tiles, B, _divide(F, *B, rcond=rcond, adjoint=True)
    if not A.values:
        return [x]
    direct = rescale_rows(direct, F.scales, 0, 1, False)
    for k in range(A.count):
        direct = substitute_transposed(direct, A[0, k], A.columns[k], "C")
    return qr.expand(F, if_full_rank(direct, x, F.spectrum[0], rcond))


def _divide(F: Factored, y: Value, **options: float) -> Value:
    return add(
        *(divide(y, u, F.spectrum[0], vh, own=span, **options) for u, vh, span in _blocks(F))
    )


def _blocks(F: Factored) -> list[tuple[Value, Value, tuple[int, int]]]:
    """Each block column of U, with its rows of Vᴴ and its edges."""
    count, spans = F.tiles.count, itertools.pairwise(F.tiles.columns)
    return list(zip(F.spectrum[1 + count :], F.spectrum[1 : 1 + count], spans, strict=True))
