"""A = U P for an A that is not wide."""

from dataclasses import dataclass

from mgsolve.algorithms import pblas, safe_range
from mgsolve.algorithms.factored import Factorization
from mgsolve.algorithms.spectral import qdwh
from mgsolve.flow.record import Value
from mgsolve.flow.schedule import Schedule
from mgsolve.flow.steering import steered
from mgsolve.flow.tiles import Structure, Tiles
from mgsolve.flow.trees import Record
from mgsolve.kernels.dense import axpby, rescale, shrink, unit
from mgsolve.kernels.status import code, first_failure


@dataclass(frozen=True)
class PolarFactors(Factorization):
    """U, and the matrix itself, from which P is made for either side when it is read."""

    U: Tiles
    A: Tiles
    info: Value
    scales: Value
    """What brings A into the safe range."""


@dataclass(frozen=True)
class _Iterated(Record):
    U: Tiles
    info: Value = None
    scales: Value = None


def factor(A: Tiles, schedule: Schedule) -> PolarFactors:
    found = steered(_iterate, schedule, _Iterated(Tiles.awaited(A.rows, A.columns, A.dtype)), A)
    return PolarFactors(found.U, A, found.info, found.scales)


def _iterate(A: Tiles) -> _Iterated:
    A, anorm, scales = safe_range.in_range(A)
    U = unitary(normalized(A, anorm)[0]) if A.columns[-1] else A
    return _Iterated(U or A, first_failure(anorm, code(anorm, int(U is None))), scales)


def normalized(A: Tiles, anorm: Value) -> tuple[Tiles, Value]:
    """A with a norm near 1, or zero if it is not finite, and the factor that brought it there."""
    scale = unit(anorm, A.dtype)
    return pblas.each(A, lambda i, j: rescale(A[i, j], scale)), scale


def unitary(A: Tiles) -> Tiles | None:
    """U for a normalized A, or None."""
    (m, n), anorm = (A.rows[-1], A.columns[-1]), pblas.frobenius(A)
    X = pblas.each(A, lambda i, j: shrink(A[i, j], anorm))
    X = X if m == n else pblas.adjoint(X)
    U = qdwh.orthogonalize(X, guess=0.1 / n**1.5)
    return U if m == n or U is None else pblas.adjoint(U)


def hermitian(F: PolarFactors, side: str) -> Tiles:
    """P, which is Uᴴ A, or for the left side A Uᴴ."""
    U, A = F.U, safe_range.rescaled(F.A, F.scales)
    P = hermitian_part(U, A, "CN") if side == "right" else hermitian_part(A, U, "NC")
    return safe_range.rescaled(pblas.general(P), F.scales, -1)


def hermitian_part(X: Tiles, Y: Tiles, ops: str, sign: int = 1) -> Tiles:
    """The Hermitian part of ± op(X) op(Y).

    One triangle of the product alone would take the skew errors into A's null space.
    """
    P, Q = (pblas.product(*pair, ops, Structure.HERMITIAN) for pair in ((X, Y), (Y, X)))
    return pblas.each(P, lambda i, j: axpby(P[i, j], Q[i, j], times=sign / 2, plus=sign / 2))
