"""A = U P for an A that is not wide. The tiles become U, and the spectrum holds those of A."""

from mgsolve.algorithms import dense, qdwh, safe_range
from mgsolve.algorithms.factored import Factored
from mgsolve.flow.record import Tiles, Value
from mgsolve.flow.steering import Bundle, Crew, steered
from mgsolve.kernels.dense import combine, rescale, shrink, unit
from mgsolve.kernels.status import code, first_failure


def factor(A: Tiles, crew: Crew) -> Factored:
    like = [Tiles.awaited(A.rows, A.columns, A.dtype), None, None]
    U, info, scales = steered(_factor, [A], like, crew)
    return Factored(U, info, spectrum=tuple(A.values.values()), scales=scales)


def _factor(A: Tiles) -> Bundle:
    A, size, scales = safe_range.in_range(A)
    U = unitary(normalized(A, size)[0]) if A.columns[-1] else A
    return [U or A, first_failure(size, code(size, int(U is None))), scales]


def normalized(A: Tiles, size: Value) -> tuple[Tiles, Value]:
    """A with a norm near 1, or zero if it is not finite, and the factor that brought it there."""
    scale = unit(size, A.dtype)
    return dense.each(A, lambda i, j: rescale(A[i, j], scale)), scale


def unitary(A: Tiles) -> Tiles | None:
    """U for a normalized A, or None."""
    (m, n), size = (A.rows[-1], A.columns[-1]), dense.frobenius(A)
    X = dense.each(A, lambda i, j: shrink(A[i, j], size))
    X = X if m == n else dense.adjoint(X)
    U = qdwh.orthogonalize(X, guess=0.1 / n**1.5)
    return U if m == n or U is None else dense.adjoint(U)


def left(F: Factored) -> Tiles:
    return F.tiles


def hermitian(F: Factored, side: str) -> Tiles:
    """Uᴴ A, or for the left side A Uᴴ."""
    U, A = F.tiles, F.tiles.blank()
    by_column = sorted(U.values, key=lambda position: position[::-1])
    A.values = dict(zip(by_column, F.spectrum, strict=True))
    A = safe_range.rescaled(A, F.scales)
    P = hermitian_part(U, A, "CN") if side == "right" else hermitian_part(A, U, "NC")
    return safe_range.rescaled(dense.whole(P), F.scales, -1)


def hermitian_part(X: Tiles, Y: Tiles, ops: str, sign: int = 1) -> Tiles:
    """That of ± op(X) op(Y). One triangle alone would take the skew errors into A's null space."""
    P, Q = dense.product(X, Y, ops, hermitian=True), dense.product(Y, X, ops, hermitian=True)
    return dense.each(P, lambda i, j: combine(P[i, j], Q[i, j], times=sign / 2, plus=sign / 2))
