"""Eigenvalues and singular values of whole square matrices, and least squares from the second."""

import numpy as np

from mgsolve.backends import backend_of
from mgsolve.backends.protocol import Array
from mgsolve.backends.scaling import power_of_two
from mgsolve.errors import NOT_FINITE
from mgsolve.flow.record import kernel
from mgsolve.kernels.blas import trsm
from mgsolve.kernels.status import no_failures, shifted
from mgsolve.kernels.tiles import mirrored

Range = tuple[int, int | None]


@kernel(outputs=3)
def heevd(
    a: Array, b: Array = None, *, vectors: bool, subset: tuple[int, int]
) -> tuple[Array, Array, Array]:
    """V, w and info for a V = b V diag(w), from the lower triangles. ``subset`` is a range of w.

    As in LAPACK's hegv, a code of n + k says that b's leading minor of order k is not positive.
    """
    backend = backend_of(a)
    if b is None:
        w, v, info = _eigh(a, vectors, overwrite=False)
    else:
        a, factor, info = _standard_form(a, b)
        w, v, codes = _eigh(a, vectors, overwrite=True)
        info = backend.xp.where(info == 0, codes, info)
    if subset != (0, a.shape[-1]):
        w, v = w[..., slice(*subset)].copy(), backend.copy(v[..., slice(*subset)])
    if b is not None and vectors:
        v = trsm(v, factor, trans="C")
    return v, w, info


@kernel(outputs=4)
def gesvd(a: Array, *, vectors: bool, hermitian: bool = False) -> tuple[Array, ...]:
    """U, S, Vᴴ and info. A ``hermitian`` matrix is given by its lower triangle."""
    backend = backend_of(a)
    if hermitian:
        a = mirrored(a)
    if results := backend.fused("svd", a, dtype=a.dtype, vectors=vectors):
        return results
    work, info = a if hermitian else backend.copy(a), no_failures(a)
    scale = _normalize(work, info)
    u, s, vh = backend.gesvd(work, info, vectors)
    return u, s / scale[..., None], vh, info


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
    return backend_of(x).xp.where(above_cutoff(s, rcond).all(-2, keepdims=True), direct, x)


@kernel(small=True)
def merge(*parts: Array) -> Array:
    """Consecutive runs of eigenvalues. Only rounding can leave a cluster out of order."""
    xp = backend_of(parts[0]).xp
    return xp.sort(xp.concatenate(parts, -1))


@kernel(small=True)
def magnitudes(w: Array, scale: Array) -> Array:
    """The singular values, from the eigenvalues of −scale · H. Only rounding makes one positive."""
    return backend_of(w).xp.where(w < 0, -w, 0) / scale[..., None]


@kernel(small=True)
def squares(x: Array, start: int) -> Array:
    """Each column's sum of squares from row ``start`` down, as a row."""
    xp = backend_of(x).xp
    return xp.square(xp.abs(x[..., start:, :]).swapaxes(-1, -2)).sum(-1)[..., None, :]


@kernel(small=True)
def misfit(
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


def _standard_form(a: Array, b: Array) -> tuple[Array, Array, Array]:
    """The lower triangle of L⁻¹ a L⁻ᴴ, L, and info, where b = L Lᴴ."""
    backend, info = backend_of(a), no_failures(a)
    work = mirrored(backend.copy(a, part="hermitian", info=info))
    factor = backend.copy(b, part="hermitian", info=info)
    backend.potrf(factor, info)
    backend.trsm(factor, work)
    backend.trsm(factor, work, side="right", trans="C")
    return backend.copy(work, part="hermitian", out=work), factor, shifted(info, a.shape[-1])


def _eigh(a: Array, vectors: bool, overwrite: bool) -> tuple[Array, Array, Array]:
    """w, V and info. With ``overwrite``, ``a`` is a copy of the lower triangle alone."""
    backend = backend_of(a)
    if results := backend.fused("eigh", a, dtype=a.dtype, vectors=vectors):
        return results
    work, info = a if overwrite else backend.copy(a, part="hermitian"), no_failures(a)
    scale = _normalize(work, info)
    w = backend.heevd(work, info, vectors) / scale[..., None]
    return w, work if vectors else backend.empty((*info.shape, 0, 0), a.dtype), info


def _normalize(a: Array, info: Array) -> Array:
    """Ready ``a`` for an iteration: scale each matrix to a norm near 1, and return the factors.

    One that holds NaN or inf, on which an iteration may never end, becomes zero and gets a code.
    """
    backend = backend_of(a)
    xp, sums = backend.xp, backend.column_sums(a)
    norm = sums.max(-1) if sums.size else xp.zeros(info.shape)
    broken, scale = xp.isnan(norm), power_of_two(xp, norm, a.dtype)
    xp.copyto(info, np.int32(NOT_FINITE), where=broken & (info == 0))
    columns = a.swapaxes(-1, -2)
    columns *= scale[..., None, None]
    xp.copyto(columns, 0, where=broken[..., None, None])
    return scale
