"""Eigenvalues and singular values of whole square matrices."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from mgsolve.backends import backend_of
from mgsolve.backends.protocol import Array
from mgsolve.backends.scaling import power_of_two
from mgsolve.errors import NOT_FINITE
from mgsolve.flow.record import kernel
from mgsolve.kernels.blas import trsm
from mgsolve.kernels.fused import try_fused
from mgsolve.kernels.safe_range import retried
from mgsolve.kernels.status import no_failures, shifted
from mgsolve.kernels.tiles import symmetrize


@kernel(outputs=3)
def heevd(
    a: Array, b: Array = None, *, vectors: bool, subset: tuple[int, int]
) -> tuple[Array, Array, Array]:
    """V, w and info for a V = b V diag(w), from the lower triangles. ``subset`` is a range of w.

    As in LAPACK's hegv, a code of n + k says that b's leading minor of order k is not positive.
    """
    backend = backend_of(a)
    factor = None
    if b is None:
        w, v, info = _eigh(a, vectors, overwrite=False)
    elif results := try_fused("hegv", a, b, dtype=a.dtype, vectors=vectors):
        w, v, info = results
    else:
        a, factor, info, of_a, of_b = _standard_form(a, b)
        w, v, codes = _eigh(a, vectors, overwrite=True)
        backend.rescale(w[..., None], of_b, 1)
        backend.rescale(w[..., None], of_a, -1)
        info = backend.xp.where(info == 0, codes, info)
    if subset != (0, a.shape[-1]):
        w, v = w[..., slice(*subset)].copy(), backend.copy(v[..., slice(*subset)])
    if factor is not None and vectors:
        v = trsm(v, factor, trans="C")
        backend.rescale(v, of_b, 1 / 2)
    return v, w, info


@kernel(outputs=3)
def geev(a: Array, *, vectors: bool) -> tuple[Array, Array, Array]:
    """V, w and info for a V = V diag(w). Both are complex, and V is 0×0 without ``vectors``."""
    backend, info = backend_of(a), no_failures(a)
    if results := try_fused("eig", a, dtype=a.dtype, vectors=vectors):
        w, v, info = results
    elif a.size:
        scale = _normalize(work := backend.copy(a), info)
        w, v = backend.geev(work, info, vectors)
        w = backend.lascl(w, 1 / scale[..., None])
        if vectors and a.dtype.kind == "f" and isinstance(w, np.ndarray):
            _keep_pairs(w, v)
    else:
        order, kind = a.shape[-1] * vectors, a.dtype.char.upper()
        w, v = (
            backend.xp.empty(a.shape[:-1], kind),
            backend.empty((*info.shape, order, order), kind),
        )
    return v, w, info


def _keep_pairs(w: np.ndarray, v: np.ndarray) -> None:
    """Round away from zero the imaginary parts that underflowed, so that a pair stays complex.

    NumPy works in double precision, where it finds pairs that are far too small for single.
    """
    lost = (w.imag == 0) & v.imag.any(-2)
    w.imag[lost] = np.where(lost.cumsum(-1) % 2, 1, -1)[lost] * np.finfo(w.dtype).smallest_subnormal


@kernel(outputs=5)
def gesvd_in_range(a: Array, *, hermitian: bool, **options: Any) -> tuple[Any, ...]:
    """``gesvd`` of s a, and then the scales."""
    routine = partial(gesvd, hermitian=hermitian, **options)
    results, scales = retried(routine, a, largest_values, "hermitian" if hermitian else "full")
    return *results, scales


def largest_values(results: tuple[Array, ...]) -> Array:
    """Each matrix's largest singular value, from the results of an SVD."""
    return results[1][..., :1]


@kernel(outputs=4)
def gesvd(
    a: Array, *, vectors: bool, hermitian: bool = False, large: Callable[..., Any] | None = None
) -> tuple[Array, ...]:
    """U, S, Vᴴ and info. A ``hermitian`` matrix is given by its lower triangle.

    From the back end's ``qdwh_order`` on, ``large`` is tried in place of its ``gesvd``.
    """
    backend = backend_of(a)
    if hermitian:
        a = symmetrize(a)
    if results := try_fused("svd", a, dtype=a.dtype, vectors=vectors):
        return results
    work, info = a if hermitian else backend.copy(a), no_failures(a)
    scale = _normalize(work, info)
    found = large(work, vectors) if large and 0 < backend.qdwh_order <= a.shape[-1] else None
    u, s, vh = found or backend.gesvd(work, info, vectors)
    return u, backend.lascl(abs(s), 1 / scale[..., None]), vh, info  # LAPACK may give −0.


@kernel(small=True)
def merge(*parts: Array) -> Array:
    """Consecutive runs of eigenvalues. Only rounding can leave a cluster out of order."""
    xp = backend_of(parts[0]).xp
    return xp.sort(xp.concatenate(parts, -1))


@kernel(small=True)
def magnitudes(w: Array, scale: Array) -> Array:
    """The singular values, from the eigenvalues of −scale · H. Only rounding makes one positive."""
    return backend_of(w).xp.where(w < 0, -w, 0) / scale[..., None]


def _standard_form(a: Array, b: Array) -> tuple[Any, ...]:
    """The lower triangle of L⁻¹ a L⁻ᴴ, L, info, and how a and b = L Lᴴ were scaled for that."""
    backend, info = backend_of(a), no_failures(a)
    work, factor = (backend.copy(x, part="hermitian", info=info) for x in (a, b))
    scales = backend.scale_into_range(work, "a"), backend.scale_into_range(factor, "b")
    work = symmetrize(work)
    backend.potrf(factor, info)
    backend.trsm(factor, work)
    backend.trsm(factor, work, side="right", trans="C")
    backend.copy(work, part="hermitian", out=work)
    return work, factor, shifted(info, a.shape[-1]), *scales


def _eigh(a: Array, vectors: bool, overwrite: bool) -> tuple[Array, Array, Array]:
    """w, V and info. With ``overwrite``, ``a`` is a copy of the lower triangle alone."""
    backend = backend_of(a)
    if results := try_fused("eigh", a, dtype=a.dtype, vectors=vectors):
        return results
    work, info = a if overwrite else backend.copy(a, part="hermitian"), no_failures(a)
    scale = _normalize(work, info)
    w = backend.lascl(backend.heevd(work, info, vectors), 1 / scale[..., None])
    return w, work if vectors else backend.empty((*info.shape, 0, 0), a.dtype), info


def _normalize(a: Array, info: Array) -> Array:
    """Ready ``a`` for an iteration: scale each matrix to a norm near 1, and return the factors.

    One that holds NaN or inf, on which an iteration may never end, becomes zero and gets a code.
    """
    backend = backend_of(a)
    xp, sums = backend.xp, backend.column_sums(a)
    norm = sums.max(-1) if sums.size else xp.zeros(info.shape)
    broken, scale = xp.isnan(norm), power_of_two(xp, norm, a.dtype).astype(float)
    xp.copyto(info, np.int32(NOT_FINITE), where=broken & (info == 0))
    columns = a.swapaxes(-1, -2)
    backend.lascl(columns, scale[..., None, None], columns)
    xp.copyto(columns, 0, where=broken[..., None, None])
    return scale
