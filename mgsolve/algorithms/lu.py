"""P A = L U, on full-height block columns, so that every pivot search sees its whole column."""

from operator import itemgetter

from mgsolve.algorithms import safe_range
from mgsolve.algorithms.factored import Factored, at_once, norm
from mgsolve.flow.record import Tiles, Value
from mgsolve.kernels import determinant
from mgsolve.kernels.columns import (
    compose,
    eliminate,
    eliminate_transposed,
    getrf,
    reorder,
    share,
    substitute,
    substitute_transposed,
)
from mgsolve.kernels.cuts import concatenate, diagonal
from mgsolve.kernels.safe_range import rescale_columns
from mgsolve.kernels.status import first_failure


def factor(A: Tiles) -> Factored:
    fused, scales = safe_range.at_once_in_range("lu", A, itemgetter(-1), kept=True)
    if fused:
        A[0, 0], swaps, code, order, size = fused
        return Factored(A, code, size, [(swaps, order)], scales=scales)
    return _factor(A, *safe_range.scale_columns(A), rough=False)


def factor_in_range(A: Tiles, rough: bool = False) -> Factored:
    """For an A that needs no scaling. A ``rough`` factor is made by products in 16 bits."""
    if fused := at_once("lu", A, dtype=A.dtype, kept=True):
        A[0, 0], swaps, code, order, size = fused
        return Factored(A, code, size, [(swaps, order)])
    return _factor(A, norm(A), None, rough)


def _factor(A: Tiles, size: Value, scales: Value, rough: bool) -> Factored:
    terms = 3 if rough else 0  # The entries grow to about √n times A's, too much for one term.
    info, steps = {}, []
    for k, start in enumerate(A.columns[:-1]):
        if k and start >= A.rows[-1]:
            break  # The rest of a wide matrix is all U.
        A[0, k], swaps, order, leaves, info[k] = getrf(
            A[0, k], start, last=k == A.count - 1, rough=rough
        )
        steps.append((swaps, order))
        options = {"terms": terms, "shared": share(A[0, k], start)}
        for j in range(k + 1, A.count):
            A[0, j] = eliminate(A[0, j], A[0, k], order, start, leaves, **options)  # Lk⁻¹ Pk Aj
    return Factored(A, first_failure(size, *info.values()), size, steps, scales=scales)


def solve(F: Factored, B: list[Value], trans: str = "N") -> list[Value]:
    """op(A)⁻¹ B, where A⁻¹ = U0⁻¹ U1⁻¹ … L1⁻¹ P1 L0⁻¹ P0."""
    (x,) = B
    flags = {"transposed": trans != "N", "conjugated": trans == "C", "order": F.steps[0][1]}
    if fused := at_once("substitute", F.tiles, x, lower="unit", upper="plain", **flags):
        return list(fused)
    panels = [(F.tiles[0, k], order, F.tiles.columns[k]) for k, (_, order) in enumerate(F.steps)]
    if trans == "N":
        for panel, order, start in panels:
            x = eliminate(x, panel, order, start)
        for panel, _, start in reversed(panels):
            x = substitute(x, panel, start)
    else:
        for panel, _, start in panels:
            x = substitute_transposed(x, panel, start, trans)
        for panel, order, start in reversed(panels):
            x = eliminate_transposed(x, panel, order, start, trans)
    return [x]


def packed(F: Factored) -> Tiles:
    """L and U as LAPACK stores them: each panel with the swaps of all later steps applied."""
    LU, later = F.tiles.blank(), None
    for k in reversed(range(LU.count)):
        panel = rescale_columns(F.tiles[0, k], F.scales, LU.columns[k], -1, upper=True)
        LU[0, k] = panel if later is None else reorder(panel, later)
        if 0 < k < len(F.steps):
            _, order = F.steps[k]
            later = order if later is None else compose(order, later)
    return LU


def pivots(F: Factored) -> Value:
    return concatenate(*(swaps for swaps, _ in F.steps))


def sign(F: Factored) -> Value:
    if fused := at_once("determinant", F.tiles, F.steps[0][0], sign=True):
        return fused[0]
    return determinant.sign(_diagonal(F), pivots(F))


def logabsdet(F: Factored) -> Value:
    if F.scales is None and (fused := at_once("determinant", F.tiles)):
        return fused[0]
    return determinant.log_magnitude(_diagonal(F), F.scales)


def det(F: Factored) -> Value:
    if F.scales is None and (fused := at_once("determinant", F.tiles, F.steps[0][0])):
        return fused[0]
    return determinant.product(_diagonal(F), pivots(F), F.scales)


def _diagonal(F: Factored) -> Value:
    return concatenate(*(diagonal(F.tiles[0, k], F.tiles.columns[k]) for k in range(len(F.steps))))
