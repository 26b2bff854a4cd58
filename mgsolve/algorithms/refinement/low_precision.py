"""Cholesky and LU in single precision with products in float16, to precondition a refinement.

Their codes say only that they have failed. The matrices must be equilibrated, so that their entries
are within float16's range.
"""

from dataclasses import dataclass, replace

from mgsolve.algorithms import dispatch
from mgsolve.algorithms.factored import Factorization, norm
from mgsolve.algorithms.lu import LUFactors
from mgsolve.backends import backend_of
from mgsolve.backends.math_mode import MathMode, math_mode
from mgsolve.backends.protocol import Array
from mgsolve.backends.shared import Shared
from mgsolve.flow.record import Ref, Value, kernel
from mgsolve.flow.tiles import Structure, Tiles
from mgsolve.kernels import columns, flops
from mgsolve.kernels.blas import from_the_right, gemm, herk
from mgsolve.kernels.cuts import from_diagonal
from mgsolve.kernels.diag_inverses import FEWEST_BLOCKS, invert_whole
from mgsolve.kernels.status import first_failure, no_failures


@dataclass(frozen=True)
class InvertedCholeskyFactors(Factorization):
    """A Cholesky factor that solves by products alone."""

    L: Tiles
    """L below the diagonal, and on it the inverses of L's diagonal tiles."""
    info: Value
    anorm: Value


def cholesky(A: Tiles) -> InvertedCholeskyFactors:
    """The right-looking loop, in which a diagonal tile's factor is never formed. It uses A up."""
    anorm, info = norm(A), {}
    for k in range(A.count):
        A[k, k], info[k] = inverse_potrf(A[k, k])
        # The first columns tend to be far the largest.
        with math_mode(MathMode.FP16 if k else MathMode.FP16X3):
            for i in range(k + 1, A.count):
                A[i, k] = times_adjoint(A[i, k], A[k, k])  # Aik Lkk⁻ᴴ
            for j in range(k + 1, A.count):
                A[j, j] = herk(A[j, j], A[j, k])
                for i in range(j + 1, A.count):
                    A[i, j] = gemm(A[i, j], A[i, k], A[j, k], transb="C")
    L = replace(A, structure=Structure.LOWER, diagonal_filled=True)
    return InvertedCholeskyFactors(L, first_failure(anorm, *info.values()), anorm)


def lu(A: Tiles) -> LUFactors:
    """The right-looking loop for a square A. It keeps the row orders alone, and uses A up."""
    if F := dispatch.fused_lu(A, in_range=True):
        return F
    anorm, permutations, info = norm(A), [], {}
    for k, start in enumerate(A.columns[:-1]):
        A[0, k], _, P, diag_inverses, info[k] = low_precision_getrf(
            A[0, k], start, last=k == A.count - 1
        )
        permutations.append(P)
        shared = None if type(A[0, k]) is Ref else Shared()
        # The entries grow to about √n times A's, which is too much for one float16.
        with math_mode(MathMode.FP16X3):
            for j in range(k + 1, A.count):
                A[0, j] = columns.eliminate(
                    A[0, j], A[0, k], P, start, diag_inverses, shared=shared
                )
    return LUFactors(A, [], permutations, first_failure(anorm, *info.values()), anorm)


@kernel(outputs=2, flops=flops.potrf)
def inverse_potrf(a: Array) -> tuple[Array, Array]:
    """L⁻¹ with a = L Lᴴ, and info."""
    inverse, info = backend_of(a).xp.zeros(a.shape, a.dtype).swapaxes(-1, -2), no_failures(a)
    with math_mode(MathMode.FP16):
        _invert_cholesky(a, inverse, info)
    return inverse, info


@kernel(flops=flops.trsm)
def times_adjoint(b: Array, a: Array) -> Array:
    """b aᴴ"""
    return from_the_right(b, lambda adjoint, out: backend_of(b).matmul(a, adjoint, out=out))


@kernel(outputs=5, flops=flops.getrf, trim=from_diagonal)
def low_precision_getrf(column: Array, start: int, last: bool) -> tuple[Array, ...]:
    """The results of ``getrf``, by the back end's quicker way if it has one. That has no pivots."""
    backend = backend_of(column)
    panel = backend.empty(column.shape, column.dtype)
    order = backend.low_precision_getrf(column[..., start:, :], panel[..., start:, :])
    if order is None:
        del panel
        return columns.getrf(column, start, last)
    backend.copy(column[..., :start, :], out=panel[..., :start, :])
    return panel, None, *columns.for_updates(panel, order, start, last), no_failures(column)


def _invert_cholesky(a: Array, out: Array, info: Array) -> None:
    """Put L⁻¹ in the zeros ``out``, by halving ``a`` until it is small."""
    backend, half = backend_of(a), a.shape[-1] // 32 * 16
    if not backend.diag_block or a.shape[-1] <= FEWEST_BLOCKS * backend.diag_block:
        backend.potrf(factor := backend.copy(a, part="hermitian"), info)
        backend.copy(invert_whole(factor), out=out)
        return
    upper, lower = slice(half), slice(half, None)
    first, second, corner = out[..., upper, upper], out[..., lower, lower], out[..., lower, upper]
    _invert_cholesky(a[..., upper, upper], first, info)
    below = backend.matmul(a[..., lower, upper], first, transb="C")
    rest = backend.empty(second.shape, a.dtype)
    backend.gemm(a[..., lower, lower], below, below, rest, transb="C")
    _invert_cholesky(rest, second, info)
    backend.gemm(corner, second, backend.matmul(below, first), corner)
