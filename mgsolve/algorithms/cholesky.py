"""A = L Lᴴ, on the square tiles of the lower triangle."""

from operator import itemgetter

from mgsolve.algorithms import safe_range, triangular
from mgsolve.algorithms.factored import Factored, at_once, norm
from mgsolve.flow.record import Tiles, Value
from mgsolve.kernels.blas import gemm, herk, trsm_below
from mgsolve.kernels.cuts import concatenate, diagonal
from mgsolve.kernels.determinant import log_magnitude
from mgsolve.kernels.diagonal import potrf
from mgsolve.kernels.safe_range import rescale_columns
from mgsolve.kernels.status import first_failure
from mgsolve.kernels.tiles import constant


def factor(A: Tiles) -> Factored:
    fused, scales = safe_range.at_once_in_range(
        "cholesky", A, itemgetter(-1), "hermitian", "strict", kept=True
    )
    if fused:
        A[0, 0], code, size = fused
        return Factored(A, code, size, scales=scales)
    return _factor(A, *safe_range.scale_definite(A), rough=False)


def factor_in_range(A: Tiles, rough: bool = False) -> Factored:
    """For an A that needs no scaling.

    A ``rough`` factor is made by products in 16 bits, and has its diagonal tiles inverted.
    """
    if not rough and (fused := at_once("cholesky", A, dtype=A.dtype, kept=True)):
        A[0, 0], code, size = fused
        return Factored(A, code, size)
    return _factor(A, one_norm(A), None, rough)


def _factor(A: Tiles, size: Value, scales: Value, rough: bool) -> Factored:
    info = {}
    for k in range(A.count):
        terms = 0 if not rough else 1 if k else 3  # The first columns tend to be far the largest.
        A[k, k], leaves, info[k] = potrf(A[k, k], A.rows[k], last=k == A.count - 1, rough=rough)
        for i in range(k + 1, A.count):
            A[i, k] = trsm_below(A[i, k], A[k, k], leaves, terms=terms)  # Aik Lkk⁻ᴴ
        for j in range(k + 1, A.count):
            A[j, j] = herk(A[j, j], A[j, k], terms=terms)  # Ajj − Ljk Ljkᴴ
            for i in range(j + 1, A.count):
                A[i, j] = gemm(A[i, j], A[i, k], A[j, k], transb="C", terms=terms)  # Aij − Lik Ljkᴴ
    return Factored(A, first_failure(size, *info.values()), size, scales=scales)


def one_norm(A: Tiles) -> Value:
    return norm(A, diagonal=("hermitian", "strict"), elsewhere=("full", "full"))


def solve(F: Factored, B: list[Value]) -> list[Value]:
    if fused := at_once("substitute", F.tiles, *B, lower="plain", upper="adjoint"):
        return list(fused)
    return triangular.solve(F, triangular.solve(F, B), trans="C")


def lower(F: Factored) -> Tiles:
    """L, with its zero tiles."""
    L = F.tiles.blank()
    for i in range(L.count):
        for j in range(L.count):
            top, bottom, left, right = L.span(i, j)
            shape = bottom - top, right - left
            if i >= j:
                L[i, j] = rescale_columns(F.tiles[i, j], F.scales, left, -1 / 2)
            else:
                L[i, j] = constant(F.info, 0, shape, L.dtype)
    return L


def logdet(F: Factored) -> Value:
    if F.scales is None and (fused := at_once("determinant", F.tiles)):
        return 2 * fused[0]
    pivots = concatenate(*(diagonal(F.tiles[k, k], 0) for k in range(F.tiles.count)))
    return log_magnitude(pivots, F.scales, power=2)
