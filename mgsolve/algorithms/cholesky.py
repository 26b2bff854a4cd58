"""A = L Lᴴ, on the square tiles of the lower triangle."""

from dataclasses import dataclass, replace

from mgsolve.algorithms import triangular
from mgsolve.algorithms.triangular import TriangularFactors
from mgsolve.flow.record import Value
from mgsolve.flow.tiles import Structure, Tiles
from mgsolve.kernels import gathering
from mgsolve.kernels.blas import gemm, herk, trsm_below
from mgsolve.kernels.cuts import concatenate, diagonal
from mgsolve.kernels.determinant import log_magnitude
from mgsolve.kernels.diagonal import potrf
from mgsolve.kernels.safe_range import rescale_columns
from mgsolve.kernels.status import first_failure
from mgsolve.kernels.tiles import constant


@dataclass(frozen=True)
class CholeskyFactors(TriangularFactors):
    """The L of s A D = L Lᴴ, where D is a multiple of the identity."""

    jitter: Value = None
    """What was added to the diagonal of the user's matrix to give A, where that was allowed."""


def factor(A: Tiles, anorm: Value, scales: Value = None) -> CholeskyFactors:
    """The right-looking loop, as LAPACK's potrf has it. It uses A up."""
    info, depth = {}, gathering.depth(A.columns[1])
    for k in range(A.count):
        A[k, k], diag_inverses, info[k] = potrf(A[k, k], A.rows[k], last=k == A.count - 1)
        for i in range(k + 1, A.count):
            A[i, k] = trsm_below(A[i, k], A[k, k], diag_inverses)  # Aik Lkk⁻ᴴ
        _update(A, *gathering.due(k, A.count, depth))
    L = replace(A, structure=Structure.LOWER, diagonal_filled=True)
    return CholeskyFactors(L, first_failure(anorm, *info.values()), anorm, scales)


def _update(A: Tiles, steps: range, columns: range) -> None:
    """Update these columns by the panels of these steps, which as a rule are just the last one."""
    rows = {i: [A[i, k] for k in steps] for i in range(columns.start, A.count)}
    shared = {i: gathering.share(row[0]) for i, row in rows.items()}
    for j in columns:
        A[j, j] = herk(A[j, j], *rows[j], shared=shared[j])  # Ajj − Ljk Ljkᴴ
        for i in range(j + 1, A.count):  # Aij − Lik Ljkᴴ
            pairs = gathering.pairs(rows[i], rows[j])
            A[i, j] = gemm(A[i, j], *pairs, transb="C", shared=(shared[i], shared[j]))
        del shared[j]


def solve(F: CholeskyFactors, B: list[Value]) -> list[Value]:
    """L⁻ᴴ L⁻¹ B"""
    return triangular.solve(F.L, triangular.solve(F.L, B), trans="C")


def lower(F: CholeskyFactors) -> Tiles:
    """The L of A itself, with its zero tiles."""
    L = F.L.blank()
    for i, j in sorted(L.positions()):
        if i >= j:
            L[i, j] = rescale_columns(F.L[i, j], F.scales, L.columns[j], -1 / 2)
        else:
            L[i, j] = constant(F.info, 0, L.shape(i, j), L.dtype)
    return L


def logdet(F: CholeskyFactors) -> Value:
    """log det A"""
    pivots = concatenate(*(diagonal(F.L[k, k], 0) for k in range(F.L.count)))
    return log_magnitude(pivots, F.scales, power=2)
