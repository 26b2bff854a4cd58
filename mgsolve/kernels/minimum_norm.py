"""Least squares from an SVD."""

from mgsolve.backends import backend_of
from mgsolve.backends.protocol import Array
from mgsolve.flow.record import kernel
from mgsolve.kernels.dense import squares

Range = tuple[int, int | None]


@kernel()
def divide(
    y: Array,
    u: Array,
    s: Array,
    vh: Array,
    r: Array = None,
    *,
    rcond: float,
    adjoint: bool,
    own: Range = (0, None),
) -> Array:
    """(U S Vᴴ)⁺ y, or with ``adjoint`` (V S Uᴴ)⁺ y, counting S up to rcond · S₀ as zero.

    Where the matrix is the triangle ``r`` and has full rank, substitution gives the result. Unlike
    the SVD, it loses no digits to columns of very different sizes. ``u`` and ``vh`` may be just
    the vectors in the range ``own``.
    """
    backend, kept = backend_of(y), above_cutoff(s, rcond)[..., slice(*own), :]
    first, second, trans = (vh, u, "N") if adjoint else (u, vh, "C")
    scaled = backend.xp.where(
        kept, backend.matmul(first, y, transa=trans) / s[..., slice(*own), None], 0
    )
    x = backend.matmul(second, scaled, transa=trans)
    if r is None:
        return x
    direct = backend.copy(y)
    backend.trsm(r, direct, lower=False, trans="C" if adjoint else "N")
    return if_full_rank(direct, x, s, rcond)


@kernel()
def if_full_rank(direct: Array, x: Array, s: Array, rcond: float) -> Array:
    """Take the ``direct`` solution for each matrix of full rank, and ``x`` for the others."""
    return backend_of(x).xp.where(above_cutoff(s, rcond).all(-2, keepdims=True), direct, x)


@kernel(small=True)
def residual_squares(
    y: Array, u: Array, s: Array, *others: Array, rcond: float, own: Range = (0, None)
) -> Array:
    """The squares of what ``divide`` leaves of y unexplained, added to ``others``."""
    backend = backend_of(y)
    lost = backend.xp.where(
        above_cutoff(s, rcond)[..., slice(*own), :], 0, backend.matmul(u, y, transa="C")
    )
    return sum(others, squares(lost, 0)).astype(y.dtype)


def drop_rows(x: Array, b: Array) -> Array:
    """``x``, broadcast against the columns ``b``, with zeros in the rows where b is NaN."""
    xp = backend_of(x).xp
    return xp.where(xp.isnan(b), x.dtype.type(0), x)


def above_cutoff(s: Array, rcond: float) -> Array:
    """Which singular values count, as a column."""
    return (s > rcond * s[..., :1])[..., None]
