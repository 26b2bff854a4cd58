"""A = U S Vᴴ for an A that is not wide. A tall one is Q R first, and one task then takes R."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from mgsolve.algorithms import dispatch
from mgsolve.algorithms.factored import Factorization, Solver, by_columns
from mgsolve.algorithms.qr import operations as qr
from mgsolve.algorithms.spectral.polar_svd import by_polar
from mgsolve.backends import backend_of
from mgsolve.flow.record import Ref, Value
from mgsolve.flow.tiles import Edges, Structure, Tiles
from mgsolve.kernels.cuts import rows
from mgsolve.kernels.dense import squares
from mgsolve.kernels.minimum_norm import divide, residual_squares
from mgsolve.kernels.safe_range import rescale
from mgsolve.kernels.spectral import gesvd, gesvd_in_range, largest_values
from mgsolve.kernels.status import first_failure
from mgsolve.kernels.tiles import extend, identity


@dataclass(frozen=True)
class SVDFactors(Factorization):
    """The reduced SVD of s A. U and Vh have no entries where the vectors are not wanted."""

    U: Tiles
    """The left singular vectors, in block columns."""
    S: Value
    Vh: Tiles
    """The adjoints of the right singular vectors, in the matching blocks of rows."""
    info: Value
    scales: Value


@dataclass(frozen=True)
class TallSVDFactors(SVDFactors):
    """The SVD of the R of s A, with the QR factor that extends U to the left vectors of A."""

    qr: qr.HouseholderFactors
    R: Value = None
    """That R, where it is kept as one array."""


def factor_square(A: Tiles, vectors: bool) -> SVDFactors:
    """The SVD by one call. A is general or Hermitian."""
    hermitian = A.structure is Structure.HERMITIAN
    found = gesvd_in_range(A[0, 0], vectors=vectors, hermitian=hermitian, large=by_polar)
    return _explicit(A, vectors, *found)


def factor_tall(
    A: Tiles, vectors: bool, factor_qr: Callable[[Tiles], qr.HouseholderFactors]
) -> TallSVDFactors:
    """The SVD by ``factor_qr``, and then by one call for R."""
    F, n = factor_qr(A), A.columns[-1] * vectors
    R = qr.whole_triangle(F)
    U, S, Vh, info = gesvd(R, vectors=vectors, large=by_polar)
    U, Vh = (A.blank().holding(x, n, n) for x in (U, Vh))
    info = first_failure(F.anorm, info)
    return TallSVDFactors(U, S, Vh, info, F.scales, replace(F, info=info), R)


def factor_reduced(A: Tiles, vectors: bool) -> SVDFactors:
    """The SVD of a tall A, of which only S, Vᴴ and the reduced U will be read."""
    fused, scales = dispatch.factor_fused("svd", A, largest_values, vectors=vectors)
    if not fused:
        return factor_tall(A, vectors, qr.factor_blocked)
    U, S, Vh, info = fused
    return _explicit(A, vectors, U, S, Vh, info, scales)


def _explicit(
    A: Tiles, vectors: bool, U: Value, S: Value, Vh: Value, info: Value, scales: Value
) -> SVDFactors:
    """The record for the results of one call on A."""
    m, n = (A.rows[-1], A.columns[-1]) if vectors else (0, 0)
    return SVDFactors(A.holding(U, m, n), S, A.holding(Vh, n, n), info, scales)


def values(F: SVDFactors) -> Value:
    """The singular values of A itself."""
    return rescale(F.S, F.scales, -1)


def unscaled(F: SVDFactors, B: list[Value], solver: Solver, residuals: bool = False) -> list[Value]:
    """A⁺ B from a ``solver`` for s A, whose last tile may hold the ``residuals``."""
    X = solver(F, B)
    count = len(X) - residuals
    return [*(rescale(x, F.scales, 1) for x in X[:count]), *X[count:]]


def left(F: SVDFactors, columns: Edges) -> Tiles:
    """A's left singular vectors, as far as the edges ``columns`` reach."""
    if not isinstance(F, TallSVDFactors):
        return F.U
    A = F.qr.QR

    def make(*span: int) -> list[Value]:
        return qr.apply(F.qr, [extend(F.U[0, 0], (*own, *span)) for own in A.row_spans], "N")

    return by_columns(A.rows, columns, A.dtype, make)


def solve(F: SVDFactors, B: list[Value], rcond: float, residuals: bool) -> list[Value]:
    """A⁺ B, and with ``residuals``, for a tall A, a last row of each column's ‖b − A x‖²."""
    U, Vh = F.U[0, 0], F.Vh[0, 0]
    if not isinstance(F, TallSVDFactors):
        return [divide(*B, U, F.S, Vh, rcond=rcond, adjoint=False)]
    n = F.qr.QR.columns[-1]
    if (
        not residuals
        and type(B[0]) is not Ref
        and len(B) == F.qr.QR.count == 1
        and B[0].shape[-1] > n
    ):
        # For many columns it is quicker to form the reduced Q, and B is then read only once.
        y = backend_of(B[0]).matmul(qr.orthogonal(F.qr, (0, n))[0, 0], B[0], transa="C")
        return [divide(y, U, F.S, Vh, F.R, rcond=rcond, adjoint=False)]
    Y = qr.apply(F.qr, B, "C")
    y = rows(Y[0], 0, n)
    x = divide(y, U, F.S, Vh, F.R, rcond=rcond, adjoint=False)
    if not residuals:
        return [x]
    beyond = (squares(block, 0 if i else n) for i, block in enumerate(Y))
    return [x, residual_squares(y, U, F.S, *beyond, rcond=rcond)]


def solve_adjoint(F: SVDFactors, B: list[Value], rcond: float) -> list[Value]:
    """(Aᴴ)⁺ B"""
    U, Vh = F.U[0, 0], F.Vh[0, 0]
    if not isinstance(F, TallSVDFactors):
        return [divide(*B, U, F.S, Vh, rcond=rcond, adjoint=True)]
    return qr.expand(F.qr, divide(*B, U, F.S, Vh, F.R, rcond=rcond, adjoint=True))


def pinv_adjoint(F: SVDFactors, solve: Solver) -> Tiles:
    """(A⁺)ᴴ, given a ``solve`` with the adjoint of s A."""
    A = F.qr.QR if isinstance(F, TallSVDFactors) else F.U

    def make(*span: int) -> list[Value]:
        return unscaled(F, [identity(F.info, (0, A.columns[-1], *span), A.dtype)], solve)

    return by_columns(A.rows, A.columns, A.dtype, make)
