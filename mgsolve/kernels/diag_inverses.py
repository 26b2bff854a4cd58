"""Lower triangular solves made of products, by the inverses of the blocks on the diagonal.

Multiplying by an inverse magnifies rounding errors, the more the worse its condition. So a panel's
blocks are measured once, and if any is too poor its solves are left to substitution.
"""

from mgsolve.backends import backend_of
from mgsolve.backends.math_mode import MathMode, math_mode
from mgsolve.backends.protocol import Array, Part
from mgsolve.kernels.status import no_failures
from mgsolve.kernels.tiles import identity

# Small beside the n that a factorization's error bound has anyway, for any n that is so cut up.
_MOST_GROWTH = 128
FEWEST_BLOCKS = 4


def invert_diag_blocks(a: Array, part: Part) -> Array:
    """A stack of the inverses, or None where substitution is better."""
    if (blocks := _diag_blocks(a, part)) is None:
        return None
    inverses = _inverse(blocks)
    lengths = (abs(inverses) ** 2).sum(-1)
    growth = (abs(blocks) ** 2 * lengths[:, None, :]).sum(-1).max()  # of |L| |L⁻¹|, squared
    return inverses if growth <= _MOST_GROWTH**2 else None


def trsm_by_inverses(a: Array, diag_inverses: Array, b: Array, out: Array) -> None:
    """Write a⁻¹ b to ``out``, which may be ``b``."""
    backend, half = backend_of(b), len(diag_inverses) // 2
    if not half:
        with math_mode(MathMode.NATIVE):  # The errors of this product are magnified.
            backend.matmul(diag_inverses[0], backend.copy(b) if out is b else b, out=out)
        return
    upper, lower = (
        slice(half * diag_inverses.shape[-1]),
        slice(half * diag_inverses.shape[-1], None),
    )
    top, rest = out[upper], backend.empty(b[lower].shape, b.dtype)
    trsm_by_inverses(a[upper, upper], diag_inverses[:half], top if out is b else b[upper], top)
    backend.gemm(b[lower], a[lower, upper], top, rest)
    trsm_by_inverses(a[lower, lower], diag_inverses[half:], rest, out[lower])


def invert_whole(a: Array) -> Array:
    """The inverse of a lower triangular ``a``, however poor its condition."""
    if (blocks := _diag_blocks(a, "lower")) is None:
        return _inverse(a)
    backend = backend_of(a)
    out = backend.xp.zeros(a.shape, a.dtype).T
    backend.copy(_inverse(blocks), out=_diagonal_blocks(out, backend.diag_block))
    with math_mode(MathMode.NATIVE):
        _join_inverses(a, out)
    return out


def _join_inverses(a: Array, out: Array) -> None:
    """Complete the inverse in ``out``, which has those of the diagonal blocks."""
    backend = backend_of(a)
    if half := len(a) // backend.diag_block // 2 * backend.diag_block:
        upper, lower = slice(half), slice(half, None)
        for own in upper, lower:
            _join_inverses(a[own, own], out[own, own])
        corner, inner = out[lower, upper], backend.matmul(a[lower, upper], out[upper, upper])
        backend.gemm(corner, out[lower, lower], inner, corner)


def _diag_blocks(a: Array, part: Part) -> Array:
    backend, n, size = backend_of(a), a.shape[-1], backend_of(a).diag_block
    if not size or a.shape != (n, n) or n < FEWEST_BLOCKS * size or n % size:
        return None
    return backend.copy(_diagonal_blocks(a, size), part=part)


def _diagonal_blocks(a: Array, size: int) -> Array:
    """A view of them as a stack."""
    shape, strides = (len(a) // size, size, size), (size * sum(a.strides), *a.strides)
    return backend_of(a).xp.lib.stride_tricks.as_strided(a, shape, strides)


def _inverse(a: Array) -> Array:
    backend, n = backend_of(a), a.shape[-1]
    out = backend.copy(identity(no_failures(a), (0, n, 0, n), a.dtype))
    backend.trsm(a, out)
    return out
