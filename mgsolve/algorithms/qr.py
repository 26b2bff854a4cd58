"""What is done with a QR factor, whether it was made on block columns or by the tree."""

from types import ModuleType

from mgsolve.algorithms import qr_columns, qr_tree
from mgsolve.algorithms.factored import Factored, at_once, by_columns, identity_column
from mgsolve.flow.record import Tiles, Value
from mgsolve.kernels.columns import substitute
from mgsolve.kernels.cuts import concatenate, diagonal, pad, rows
from mgsolve.kernels.householder import upper
from mgsolve.kernels.safe_range import rescale_columns, rescale_rows
from mgsolve.kernels.status import first_failure, first_zero
from mgsolve.kernels.tiles import constant


def factor(A: Tiles) -> Factored:
    return _variant(A).factor(A)


def factor_reduced(A: Tiles) -> Factored:
    """For when only ``reduced_q`` and ``reduced_r`` are wanted, which may be formed at once."""
    if fused := at_once("qr", A, dtype=A.dtype):
        A[0, 0], R, info = fused
        return Factored(A, info, spectrum=(R,))
    return factor(A)


def reduced_q(F: Factored, columns: tuple[int, ...]) -> Tiles:
    return F.tiles if F.spectrum else orthogonal(F, columns)


def reduced_r(F: Factored, edges: tuple[int, ...]) -> Value:
    return F.spectrum[0] if F.spectrum else triangle(F, edges)


def apply(F: Factored, B: list[Value], trans: str, height: int | None = None) -> list[Value]:
    return _variant(F.tiles).apply(F, B, trans, height)


def expand(F: Factored, head: Value) -> list[Value]:
    """Q times ``head`` with zeros below it."""
    return apply(F, [pad(head, *span) for span in F.tiles.row_spans], "N")


def orthogonal(F: Factored, columns: tuple[int, ...]) -> Tiles:
    """Q, as far as the edges ``columns`` reach."""

    def make(left: int, right: int) -> list[Value]:
        return apply(F, identity_column(F, left, right), "N", height=right)

    return by_columns(F.tiles.rows, columns, F.tiles.dtype, make)


def triangle(F: Factored, edges: tuple[int, ...], scaled: bool = False) -> Tiles:
    """R, or if ``scaled`` s R, with its rows cut at ``edges``. Below the second it is zero."""
    R = Tiles(edges, F.tiles.columns, F.tiles.dtype)
    for j in range(R.count):
        own = upper(F.tiles[0, j], R.columns[j], edges[1])
        R[0, j] = rescale_columns(own, F.scales, R.columns[j], -1, not scaled)
        for i, (top, bottom) in enumerate(R.row_spans[1:], 1):
            R[i, j] = constant(F.info, 0, (bottom - top, R.columns[-1]), R.dtype)
    return R


def whole_triangle(F: Factored) -> Value:
    """The n×n s R of a tall matrix."""
    R = triangle(F, (0, F.tiles.columns[-1]), scaled=True)
    return R[0, 0] if R.count == 1 else concatenate(*R.values.values())


def reflectors(F: Factored) -> Tiles:
    X = F.tiles.blank()
    for j in range(X.count):
        X[0, j] = rescale_columns(F.tiles[0, j], F.scales, X.columns[j], -1, upper=True)
    return X


def taus(F: Factored) -> Value:
    return concatenate(*(tau for tau, _ in F.steps))


def solve(F: Factored, B: list[Value]) -> list[Value]:
    """R⁻¹ Qᴴ B, for a matrix that is not wide."""
    A = F.tiles
    x = rows(apply(F, B, "C")[0], 0, A.columns[-1])
    for k in reversed(range(A.count)):
        x = substitute(x, A[0, k], A.columns[k])
    return [rescale_rows(x, F.scales, 0, 1)]


def solve_codes(F: Factored) -> Value:
    """As LAPACK's gels gives them: the first zero on the diagonal of R."""
    A = F.tiles
    pivots = concatenate(*(diagonal(A[0, k], A.columns[k]) for k in range(A.count)))
    return first_failure(F.norm, first_zero(pivots))


def _variant(A: Tiles) -> ModuleType:
    return qr_tree if len(A.row_spans) > 1 else qr_columns
