"""P A = L U, on full-height block columns, so that every pivot search sees its whole column."""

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
from mgsolve.kernels.status import first_failure


def factor(A: Tiles, rough: bool = False) -> Factored:
    """A ``rough`` factor is made by products in 16 bits."""
    if fused := at_once("lu", A, dtype=A.dtype, kept=True):
        A[0, 0], swaps, code, order, size = fused
        return Factored(A, code, size, [(swaps, order)])
    terms = 3 if rough else 0  # The entries grow to about √n times A's, too much for one term.
    size, info, steps = norm(A), {}, []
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
    return Factored(A, first_failure(size, *info.values()), size, steps)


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
        LU[0, k] = F.tiles[0, k] if later is None else reorder(F.tiles[0, k], later)
        if 0 < k < len(F.steps):
            _, order = F.steps[k]
            later = order if later is None else compose(order, later)
    return LU


def pivots(F: Factored) -> Value:
    return concatenate(*(swaps for swaps, _ in F.steps))


def sign(F: Factored) -> Value:
    if fused := at_once("determinant", F.tiles, F.steps[0][0]):
        return fused[1]
    return determinant.sign(_diagonal(F), pivots(F))


def logabsdet(F: Factored) -> Value:
    if fused := at_once("determinant", F.tiles):
        return fused[0]
    return determinant.log_magnitude(_diagonal(F))


def det(F: Factored) -> Value:
    if fused := at_once("determinant", F.tiles, F.steps[0][0]):
        logarithm, phase = fused
        return determinant.signed_exp(phase, logarithm)
    d = _diagonal(F)
    return determinant.signed_exp(determinant.sign(d, pivots(F)), determinant.log_magnitude(d))


def _diagonal(F: Factored) -> Value:
    return concatenate(*(diagonal(F.tiles[0, k], F.tiles.columns[k]) for k in range(len(F.steps))))
