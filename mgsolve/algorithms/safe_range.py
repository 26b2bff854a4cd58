"""Factor and solve at a scale at which nothing underflows or overflows, as LAPACK's drivers do.

A factorization of tiles cannot wait for the norm of the whole matrix, which may not fit in memory.
So LU and QR scale each block column by itself, and Cholesky goes by its first tile.
"""

from dataclasses import replace

from mgsolve.algorithms.factored import Factorization, Solver, SolvingFactors, parts
from mgsolve.flow.record import Value
from mgsolve.flow.steering import now
from mgsolve.flow.tiles import Tiles
from mgsolve.kernels import safe_range
from mgsolve.kernels.safe_range import Policy, rescale, rescale_rhs, rescale_rows

Screens = dict[tuple[int, int], Value]


def screens(A: Tiles) -> Screens:
    """Each tile's ``screen``. A Hermitian matrix is read from its lower triangle."""
    return {(i, j): safe_range.screen(A[i, j], *parts(A, i, j)) for i, j in A.values}


def measure(A: Tiles, found: Screens, policy: Policy = "together") -> tuple[Value, Value]:
    """The 1-norm of s A, and the scales."""
    spans = tuple(A.span(i, j) for i, j in found)
    return safe_range.norm_and_scales(*found.values(), spans=spans, policy=policy, dtype=A.dtype)


def scale_columns(A: Tiles) -> tuple[Value, Value]:
    """Bring each of A's block columns into the safe range, and return its norm and scales."""
    found = screens(A)
    for position, own in found.items():
        A[position] = safe_range.by_own_scale(A[position], own)
    return measure(A, found, "columns")


def scale_definite(A: Tiles) -> tuple[Value, Value]:
    """Scale A up if it is subnormal, and return its norm and scales. Cholesky cannot overflow."""
    found = screens(A)
    for position in found:
        A[position] = safe_range.by_first_scale(A[position], found[0, 0])
    return measure(A, found, "first")


def rescaled(A: Tiles, scales: Value, power: int = 1) -> Tiles:
    """A times a power of s."""
    X = replace(A, placed=True, values={})
    for position, tile in A.values.items():
        X[position] = rescale(tile, scales, power)
    return X


def in_range(A: Tiles) -> tuple[Tiles, Value, Value]:
    """Return s A, its norm, and the scales. Only a steered program can wait for those."""
    anorm, scales = measure(A, screens(A))
    if not now(safe_range.is_set(scales)):
        return A, anorm, scales
    tiny = (safe_range.tiny_entries(A[i, j], *parts(A, i, j)) for i, j in A.values)
    anorm, scales = safe_range.only_if_exact(anorm, scales, *tiny)
    return rescaled(A, scales), anorm, scales


def solve(
    F: SolvingFactors, B: list[Value], solver: Solver, transposed: bool = False, power: float = 1
) -> list[Value]:
    """A⁻¹ B from a ``solver`` for s A D, or for its transpose. Cholesky's L has the ``power`` ½.

    B is scaled too, but only if A was. Tiles beyond B's own are the solver's notes, and stay.
    """
    rhs = safe_range.rhs_scales(F.scales, *B)
    B = [rescale_rhs(b, rhs, 1) for b in B]
    X = solve_in_range(F, B, solver, transposed, power)
    return [*(rescale_rhs(x, rhs, -1) for x in X[: len(B)]), *X[len(B) :]]


def solve_in_range(
    F: SolvingFactors,
    B: list[Value],
    solver: Solver,
    transposed: bool = False,
    power: float = 1,
    with_s: bool = True,
) -> list[Value]:
    """Do what ``solve`` does, but leave B unscaled. If not ``with_s``, it solves with s A."""
    tops = F.grid.rows[: len(B)]
    if transposed:
        B = [rescale_rows(b, F.scales, top, 1, False) for b, top in zip(B, tops, strict=True)]
    X = solver(F, B)
    for i, top in enumerate(tops):
        if not transposed:
            X[i] = rescale_rows(X[i], F.scales, top, power, with_s)
        elif with_s:
            X[i] = rescale(X[i], F.scales, 1)
    return X


def with_rhs_in_range(
    F: Factorization, B: list[Value], solver: Solver, squares: bool = False
) -> list[Value]:
    """A ``solver`` that is linear in B, for B at any scale. Its last tile may hold ``squares``."""
    if len(B) == 1:
        rhs = safe_range.rhs_scales(True, *B)
    else:  # A tall B stays where it lies.
        rhs = safe_range.common_scale(*map(safe_range.screen_columns, B))
    X = solver(F, [rescale_rhs(b, rhs, 1) for b in B])
    powers = [-1] * (len(X) - squares) + [-2] * squares
    return [rescale_rhs(x, rhs, power) for x, power in zip(X, powers, strict=True)]
