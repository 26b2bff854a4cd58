"""A = Q R by Householder reflections on full-height block columns, with LAPACK's result."""

from mgsolve.algorithms import safe_range
from mgsolve.algorithms.factored import Factored, norm
from mgsolve.flow.record import Tiles, Value
from mgsolve.kernels.householder import geqrf, reflect
from mgsolve.kernels.status import first_failure


def factor(A: Tiles) -> Factored:
    return _factor(A, *safe_range.scale_columns(A))


def factor_in_range(A: Tiles) -> Factored:
    """For an A that needs no scaling."""
    return _factor(A, norm(A), None)


def _factor(A: Tiles, size: Value, scales: Value) -> Factored:
    steps = []
    for k, start in enumerate(A.columns[:-1]):
        if k and start >= A.rows[-1]:
            break  # The rest of a wide matrix is all R.
        A[0, k], tau, T = geqrf(A[0, k], start)
        steps.append((tau, T))
        for j in range(k + 1, A.count):
            A[0, j] = reflect(A[0, j], A[0, k], T, start, "C")  # Qkᴴ Aj
    return Factored(A, first_failure(size), size, steps, scales=scales)


def apply(F: Factored, B: list[Value], trans: str, height: int | None = None) -> list[Value]:
    """op(Q) B, where Q = Q0 Q1 …. For Q B, B may be known to be zero from row ``height`` down."""
    (x,) = B
    for k, (_, T) in list(enumerate(F.steps))[:: 1 if trans == "C" else -1]:
        if k == 0 or height is None or F.tiles.columns[k] < height:
            x = reflect(x, F.tiles[0, k], T, F.tiles.columns[k], trans)
    return [x]
