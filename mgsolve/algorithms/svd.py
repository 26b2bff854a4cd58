"""A = U S Vᴴ for an A that is not wide. A tall one is Q R first, and then R = Ur S Vᴴ in one task.

The spectrum is (S, Vᴴ) where the tile becomes U, as it does for a square. It is (S, Vᴴ, Ur, R)
where the tiles and steps stay those of the QR. S and R are those of s A.
"""

from dataclasses import replace

from mgsolve.algorithms import qr, safe_range
from mgsolve.algorithms.factored import Factored, Solver, by_columns
from mgsolve.flow.record import Tiles, Value
from mgsolve.kernels.cuts import rows
from mgsolve.kernels.dense import squares
from mgsolve.kernels.minimum_norm import divide, misfit
from mgsolve.kernels.safe_range import rescale
from mgsolve.kernels.spectral import gesvd, gesvd_in_range, largest_values
from mgsolve.kernels.status import first_failure
from mgsolve.kernels.tiles import constant, extend, identity


def factor(A: Tiles, vectors: bool, hermitian: bool, reduced: bool) -> Factored:
    """With ``reduced``, nothing is wanted but S, Vᴴ and the reduced U."""
    if A.rows[-1] == A.columns[-1]:
        A[0, 0], S, Vh, info, scales = gesvd_in_range(A[0, 0], vectors=vectors, hermitian=hermitian)
        return Factored(A, info, spectrum=(S, Vh), scales=scales)
    if reduced:
        fused, scales = safe_range.at_once_in_range("svd", A, largest_values, vectors=vectors)
        if fused:
            A[0, 0], S, Vh, info = fused
            return Factored(A, info, spectrum=(S, Vh), scales=scales)
    F = qr.factor(A)
    R = qr.whole_triangle(F)
    U, S, Vh, info = gesvd(R, vectors=vectors)
    return replace(F, info=first_failure(F.norm, info), spectrum=(S, Vh, U, R))


def values(F: Factored) -> Value:
    return rescale(F.spectrum[0], F.scales, -1)


def scaled_values(F: Factored) -> Value:
    """S times a number that keeps it in range, which serves as well for finding a rank."""
    return F.spectrum[0]


def scale(F: Factored) -> Value:
    """That number."""
    return rescale(constant(F.info, 1, (), float), F.scales, 1)


def unscaled(F: Factored, B: list[Value], solver: Solver, residuals: bool = False) -> list[Value]:
    """A⁺ B from a ``solver`` for s A, whose last tile may hold the ``residuals``."""
    X = solver(F, B)
    count = len(X) - residuals
    return [*(rescale(x, F.scales, 1) for x in X[:count]), *X[count:]]


def right(F: Factored) -> Value:
    return F.spectrum[1]


def left(F: Factored, columns: tuple[int, ...]) -> Tiles:
    """U, as far as the edges ``columns`` reach."""
    if not _is_tall(F):
        return F.tiles
    U, A = _core(F)[0], F.tiles

    def make(*span: int) -> list[Value]:
        return qr.apply(F, [extend(U, (*own, *span)) for own in A.row_spans], "N")

    return by_columns(A.rows, columns, A.dtype, make)


def solve(F: Factored, B: list[Value], rcond: float, residuals: bool) -> list[Value]:
    """A⁺ B, and with ``residuals``, for a tall A, a last row of each column's ‖b − A x‖²."""
    if not _is_tall(F):
        return [divide(*B, *_core(F), rcond=rcond, adjoint=False)]
    n, Y = F.tiles.columns[-1], qr.apply(F, B, "C")
    y = rows(Y[0], 0, n)
    x = divide(y, *_core(F), rcond=rcond, adjoint=False)
    if not residuals:
        return [x]
    beyond = (squares(block, 0 if i else n) for i, block in enumerate(Y))
    return [x, misfit(y, *_core(F)[:2], *beyond, rcond=rcond)]


def solve_adjoint(F: Factored, B: list[Value], rcond: float) -> list[Value]:
    """(Aᴴ)⁺ B"""
    x = divide(*B, *_core(F), rcond=rcond, adjoint=True)
    return qr.expand(F, x) if _is_tall(F) else [x]


def pinv_adjoint(F: Factored, solve: Solver) -> Tiles:
    A = F.tiles

    def make(*span: int) -> list[Value]:
        return unscaled(F, [identity(F.info, (0, A.columns[-1], *span), A.dtype)], solve)

    return by_columns(A.rows, A.columns, A.dtype, make)


def _is_tall(F: Factored) -> bool:
    return len(F.spectrum) > 2


def _core(F: Factored) -> tuple[Value, ...]:
    """The square matrix's U, S and Vᴴ, and then R if that is what it was."""
    S, Vh, *rest = F.spectrum
    U, *R = rest or [F.tiles[0, 0]]
    return U, S, Vh, *R
