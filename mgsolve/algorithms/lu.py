"""P A = L U, on full-height block columns, so that every pivot search sees its whole column."""

from collections.abc import Sequence
from dataclasses import dataclass

from mgsolve.algorithms.factored import SolvingFactors
from mgsolve.algorithms.triangular import block_columns, solve_upper
from mgsolve.flow.record import Value
from mgsolve.flow.tiles import Tiles
from mgsolve.kernels import determinant
from mgsolve.kernels.columns import compose, eliminate, eliminate_transposed, getrf, permute_rows
from mgsolve.kernels.cuts import concatenate, diagonal
from mgsolve.kernels.gathering import share
from mgsolve.kernels.safe_range import rescale_columns
from mgsolve.kernels.status import first_failure


@dataclass(frozen=True)
class LUFactors(SolvingFactors):
    """The L and U of s A D. Each panel lacks the swaps of the later steps."""

    LU: Tiles
    ipiv: list[Value]
    """Each step's pivots, counted from 0 at the top row."""
    permutations: list[Value]
    """The order of the rows that each step's pivots give."""
    info: Value
    anorm: Value
    scales: Value = None

    @property
    def grid(self) -> Tiles:
        return self.LU


def factor(A: Tiles, anorm: Value, scales: Value = None) -> LUFactors:
    """The right-looking loop with partial pivoting, as LAPACK's getrf has it. It uses A up."""
    ipiv, permutations, info = [], [], {}
    for k, start in enumerate(A.columns[:-1]):
        if k and start >= A.rows[-1]:
            break  # The rest of a wide matrix is all U.
        A[0, k], swaps, P, diag_inverses, info[k] = getrf(A[0, k], start, last=k == A.count - 1)
        ipiv.append(swaps)
        permutations.append(P)
        shared = share(A[0, k])
        for j in range(k + 1, A.count):  # Lk⁻¹ Pk Aj
            A[0, j] = eliminate(A[0, j], A[0, k], P, start, diag_inverses, shared=shared)
    return LUFactors(A, ipiv, permutations, first_failure(anorm, *info.values()), anorm, scales)


def solve(F: LUFactors, B: list[Value], trans: str = "N") -> list[Value]:
    """op(A)⁻¹ B, where A⁻¹ = U⁻¹ … L1⁻¹ P1 L0⁻¹ P0."""
    (x,), panels = B, block_columns(F.LU)
    if trans == "N":
        return [solve_upper(panels, solve_lower(panels, F.permutations, x))]
    return [solve_lower(panels, F.permutations, solve_upper(panels, x, trans), trans)]


def solve_lower(
    panels: Sequence[tuple[Value, int]], permutations: Sequence[Value], x: Value, trans: str = "N"
) -> Value:
    """op(… L1⁻¹ P1 L0⁻¹ P0) x, for these panels."""
    steps = list(zip(panels, permutations, strict=True))
    if trans == "N":
        for (panel, start), P in steps:
            x = eliminate(x, panel, P, start)
    else:
        for (panel, start), P in reversed(steps):
            x = eliminate_transposed(x, panel, P, start, trans)
    return x


def packed(F: LUFactors) -> Tiles:
    """L and U as LAPACK stores them: each panel with the swaps of all later steps applied."""
    LU, later = F.LU.blank(), None
    for k in reversed(range(LU.count)):
        panel = rescale_columns(F.LU[0, k], F.scales, LU.columns[k], -1, upper=True)
        LU[0, k] = panel if later is None else permute_rows(panel, later)
        if 0 < k < len(F.permutations):
            later = F.permutations[k] if later is None else compose(F.permutations[k], later)
    return LU


def pivots(F: LUFactors) -> Value:
    """The pivots of all steps, as LAPACK's getrf gives them but counted from 0."""
    return concatenate(*F.ipiv)


def sign(F: LUFactors) -> Value:
    """The sign of A's determinant."""
    return determinant.sign(_diagonal(F), pivots(F))


def logabsdet(F: LUFactors) -> Value:
    """log |det A|"""
    return determinant.log_magnitude(_diagonal(F), F.scales)


def det(F: LUFactors) -> Value:
    """det A"""
    return determinant.product(_diagonal(F), pivots(F), F.scales)


def _diagonal(F: LUFactors) -> Value:
    return concatenate(*(diagonal(panel, start) for panel, start in block_columns(F.LU)))
