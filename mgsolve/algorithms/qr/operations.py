"""What is done with a QR factor, whether it was made on block columns or by TSQR."""

import itertools
from dataclasses import dataclass, replace

from mgsolve.algorithms import safe_range
from mgsolve.algorithms.factored import Factorization, by_columns, identity_column
from mgsolve.algorithms.qr import blocked, tsqr
from mgsolve.algorithms.qr import rows as by_rows
from mgsolve.algorithms.qr.blocked import QRFactors
from mgsolve.algorithms.qr.rows import RowQRFactors
from mgsolve.algorithms.qr.tsqr import TSQRFactors
from mgsolve.algorithms.triangular import block_columns, solve_upper
from mgsolve.flow.record import Value, kernel
from mgsolve.flow.tiles import Edges, Tiles
from mgsolve.kernels.cuts import concatenate, diagonal, pad, rows
from mgsolve.kernels.householder import larft, upper
from mgsolve.kernels.safe_range import rescale_columns, rescale_rows, scales_of
from mgsolve.kernels.status import first_failure, first_zero, own
from mgsolve.kernels.tiles import constant

HouseholderFactors = QRFactors | TSQRFactors | RowQRFactors


@dataclass(frozen=True)
class ExplicitQRFactors(Factorization):
    """The reduced Q and R themselves."""

    Q: Tiles
    R: Tiles
    info: Value


def factor_blocked(A: Tiles) -> QRFactors:
    """Bring A's block columns into the safe range, and factor them."""
    return blocked.factor(A, *safe_range.scale_columns(A))


def read_q(F: ExplicitQRFactors | HouseholderFactors, columns: Edges) -> Tiles:
    """Q, which is formed only if it is not there already."""
    return F.Q if isinstance(F, ExplicitQRFactors) else orthogonal(F, columns)


def read_r(F: ExplicitQRFactors | HouseholderFactors, edges: Edges) -> Tiles:
    """R, which is cut out only if it is not there already."""
    return F.R if isinstance(F, ExplicitQRFactors) else triangle(F, edges)


def apply(
    F: HouseholderFactors, B: list[Value], trans: str, span: tuple[int, int] | None = None
) -> list[Value]:
    """op(Q) B. For Q B, B may be the identity's columns within ``span``."""
    if isinstance(F, TSQRFactors):
        return tsqr.apply(F, B, trans)
    if isinstance(F, RowQRFactors):
        return by_rows.apply(F, B, trans)
    return blocked.apply(F, B, trans, span)


def expand(F: HouseholderFactors, head: Value) -> list[Value]:
    """Q times ``head`` with zeros below it."""
    return apply(F, [pad(head, *span) for span in F.QR.row_spans], "N")


def orthogonal(F: HouseholderFactors, columns: Edges) -> Tiles:
    """Q, as far as the edges ``columns`` reach."""

    def make(left: int, right: int) -> list[Value]:
        return apply(F, identity_column(F, left, right), "N", span=(left, right))

    return by_columns(F.QR.rows, columns, F.QR.dtype, make)


def triangle(F: HouseholderFactors, edges: Edges, scaled: bool = False) -> Tiles:
    """R, or if ``scaled`` s R, with its rows cut at ``edges``. Below the second it is zero."""
    R = Tiles(edges, F.QR.columns, F.QR.dtype)
    for j in range(R.count):
        part = upper(F.QR[0, j], R.columns[j], edges[1])
        R[0, j] = rescale_columns(part, F.scales, R.columns[j], -1, not scaled)
        for i, (top, bottom) in enumerate(R.row_spans[1:], 1):
            R[i, j] = constant(F.info, 0, (bottom - top, R.columns[-1]), R.dtype)
    return R


def whole_triangle(F: HouseholderFactors) -> Value:
    """The n×n s R of a tall matrix."""
    R = triangle(F, (0, F.QR.columns[-1]), scaled=True)
    return R[0, 0] if R.count == 1 else concatenate(*R.values.values())


def reflectors(F: HouseholderFactors) -> Tiles:
    """R and the reflectors of A itself, as LAPACK's geqrf leaves them."""
    if isinstance(F, TSQRFactors):
        return _reconstructed(F)[0]
    X = replace(F.QR, placed=False, values=dict(F.QR.values))
    for j in range(X.count):
        X[0, j] = rescale_columns(F.QR[0, j], F.scales, X.columns[j], -1, upper=True)
    return X


def taus(F: HouseholderFactors) -> Value:
    return _reconstructed(F)[1] if isinstance(F, TSQRFactors) else concatenate(*F.tau)


def _reconstructed(F: TSQRFactors) -> tuple[Tiles, Value]:
    n = F.QR.columns[-1]
    return by_rows.reconstructed(orthogonal(F, (0, n)), triangle(F, (0, n))[0, 0])


def record(QR: Tiles, tau: Value, info: Value, s: Value, anorm: Value) -> HouseholderFactors:
    """The record of a saved factor, in block columns or in blocks of rows."""
    notes = own(info), own(anorm), scales_of(s)
    if len(QR.row_spans) > 1:
        return RowQRFactors(QR, [own(tau)], by_rows.triangle_of(QR, tau), *notes)
    spans = [x for x in itertools.pairwise(QR.columns) if not x[0] or x[0] < QR.rows[-1]]
    each = [_part(tau, *span) for span in spans]
    return QRFactors(
        QR, each, [larft(QR[0, k], x, spans[k][0]) for k, x in enumerate(each)], *notes
    )


@kernel(small=True)
def _part(tau: Value, start: int, stop: int) -> Value:
    return tau[..., start:stop].copy()


def solve(F: HouseholderFactors, B: list[Value]) -> list[Value]:
    """R⁻¹ Qᴴ B, for a matrix that is not wide."""
    y = rows(apply(F, B, "C")[0], 0, F.QR.columns[-1])
    return [rescale_rows(solve_upper(block_columns(F.QR), y), F.scales, 0, 1)]


def solve_codes(F: HouseholderFactors) -> Value:
    """The codes of ``solve``, as LAPACK's gels gives them: the first zero on the diagonal of R."""
    pivots = concatenate(*(diagonal(panel, start) for panel, start in block_columns(F.QR)))
    return first_failure(F.anorm, first_zero(pivots))
