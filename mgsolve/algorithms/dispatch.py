"""The ways into the loops of Cholesky, LU and QR, and into the solves with their factors.

A matrix that is one tile in memory is first offered to a fused kernel. Any other is brought into
the safe range and goes to the loop, which so needs to know of neither.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any

from mgsolve.algorithms import cholesky, lu, safe_range, triangular
from mgsolve.algorithms.cholesky import CholeskyFactors
from mgsolve.algorithms.factored import Results, Shortcut, Solution, Solver, norm, parts
from mgsolve.algorithms.lu import LUFactors
from mgsolve.algorithms.qr import operations as qr
from mgsolve.algorithms.triangular import TriangularFactors
from mgsolve.backends import backend_of
from mgsolve.backends.math_mode import normwise
from mgsolve.backends.protocol import Array
from mgsolve.flow.record import Value
from mgsolve.flow.tiles import Structure, Tiles
from mgsolve.kernels.cuts import rows, stack
from mgsolve.kernels.fused import try_fused
from mgsolve.kernels.safe_range import retried
from mgsolve.kernels.tiles import adjoint_view


def by_shortcut(A: Tiles, shortcut: Shortcut, factor: Callable[..., Any], **arguments: Any) -> Any:
    """The results of the ``shortcut``, or if the back end has none for A, its factorization."""
    fused = try_whole(shortcut.routine, A, dtype=A.dtype, **shortcut.options)
    return (
        Results(list(fused[:-1]), fused[-1], shortcut.labels) if fused else factor(A, **arguments)
    )


def factor_cholesky(A: Tiles, in_range: bool = False) -> CholeskyFactors:
    """A's Cholesky factor. ``in_range`` says that A is known to need no scaling."""
    fused, scales = factor_fused("cholesky", A, None if in_range else itemgetter(-1), kept=True)
    if not fused:
        measured = (norm(A), None) if in_range else safe_range.scale_definite(A)
        with normwise():
            return cholesky.factor(A, *measured)
    A[0, 0], info, anorm = fused
    L = replace(A, structure=Structure.LOWER, diagonal_filled=True)
    return CholeskyFactors(L, info, anorm, scales)


def factor_lu(A: Tiles, in_range: bool = False) -> LUFactors:
    """A's LU factors. ``in_range`` says that A is known to need no scaling."""
    if F := fused_lu(A, in_range):
        return F
    return lu.factor(A, *((norm(A), None) if in_range else safe_range.scale_columns(A)))


def fused_lu(A: Tiles, in_range: bool) -> LUFactors | None:
    """A's LU factors by a fused kernel, or None if there is none for A."""
    fused, scales = factor_fused("lu", A, None if in_range else itemgetter(-1), kept=True)
    if not fused:
        return None
    A[0, 0], ipiv, info, permutation, anorm = fused
    return LUFactors(A, [ipiv], [permutation], info, anorm, scales)


def factor_reduced_qr(A: Tiles) -> qr.ExplicitQRFactors | qr.HouseholderFactors:
    """A QR of which only the reduced Q and R will be read, so that they may be formed at once."""
    if not (fused := try_whole("qr", A, dtype=A.dtype)):
        return qr.factor_blocked(A)
    (Q, R, info), m, n = fused, A.rows[-1], A.columns[-1]
    return qr.ExplicitQRFactors(A.holding(Q, m, min(m, n)), A.holding(R, min(m, n), n), info)


def solve_cholesky(F: CholeskyFactors, B: list[Value]) -> list[Value]:
    """A⁻¹ B"""
    fused = try_whole("substitute", F.L, *B, lower="plain", upper="adjoint")
    return list(fused or cholesky.solve(F, B))


def solve_lu(F: LUFactors, B: list[Value], trans: str = "N") -> list[Value]:
    """op(A)⁻¹ B"""
    options = {"order": F.permutations[0], **_transposition(trans)}
    fused = try_whole("substitute", F.LU, *B, lower="unit", upper="plain", **options)
    return list(fused or lu.solve(F, B, trans))


def solve_triangular(
    F: TriangularFactors, B: list[Value], trans: str = "N", unit: bool = False
) -> list[Value]:
    """op(L)⁻¹ B"""
    fused = try_whole(
        "substitute", F.L, *B, lower="unit" if unit else "plain", **_transposition(trans)
    )
    return list(fused or triangular.solve(F.L, B, trans, unit))


def solve_once(A: Tiles, b: Value, factor: Callable[[Tiles], Any], solver: Solver) -> Solution:
    """Factor A and solve for ``b``, which is one tile of full height, and keep no factor."""
    F, whole = factor(A), len(A.row_spans) == 1
    X = safe_range.solve(F, [b] if whole else [rows(b, *span) for span in A.row_spans], solver)
    return Solution(X[0] if whole else stack(*X), F.info)


def posv(a: Array, b: Array, dtype: Any, upper: bool) -> tuple[Array, Array]:
    """a⁻¹ b and info for a chunk of whole, definite matrices, of which one triangle is read."""
    if results := try_fused("posv", a, b, dtype=dtype, upper=upper):
        return results
    backend = backend_of(a)
    a = backend.cast(adjoint_view(a) if upper else a, dtype)
    A = Tiles.whole(a, Structure.HERMITIAN)
    found = solve_once(A, backend.cast(b, dtype), factor_cholesky, solve_cholesky)
    return found.x, found.info


def logdet(F: CholeskyFactors) -> Value:
    """log det A"""
    fused = F.scales is None and try_whole("determinant", F.L)
    return 2 * fused[0] if fused else cholesky.logdet(F)


def sign(F: LUFactors) -> Value:
    """The sign of A's determinant."""
    fused = try_whole("determinant", F.LU, F.ipiv[0], sign=True)
    return fused[0] if fused else lu.sign(F)


def logabsdet(F: LUFactors) -> Value:
    """log |det A|"""
    fused = F.scales is None and try_whole("determinant", F.LU)
    return fused[0] if fused else lu.logabsdet(F)


def det(F: LUFactors) -> Value:
    """det A"""
    fused = F.scales is None and try_whole("determinant", F.LU, F.ipiv[0])
    return fused[0] if fused else lu.det(F)


def try_whole(routine: str, A: Tiles, *operands: Value, **options: Any) -> Any:
    """A fused routine's results if A is one tile in memory, and the back end has that routine."""
    return try_fused(routine, A[0, 0], *operands, **options) if len(A.values) == 1 else None


def factor_fused(routine: str, A: Tiles, anorm: Any, **options: Any) -> tuple[Any, Value]:
    """A fused factorization's results or None, and the scales.

    ``anorm`` finds a norm among the results, by which a matrix out of range is found and factored
    again. It is None if there can be no such matrix.
    """
    if anorm is None or len(A.values) > 1:
        return try_whole(routine, A, dtype=A.dtype, **options), None
    fused = partial(try_fused, routine, dtype=A.dtype, **options)
    return retried(fused, A[0, 0], anorm, *parts(A, 0, 0))


def _transposition(trans: str) -> dict[str, Any]:
    return {"transposed": trans != "N", "conjugated": trans == "C"}
