"""Whole routines that screen their input themselves and keep nothing for later.

Each has the name and the results of a fused routine, and serves where the back end offers none.
"""

from typing import Any

from mgsolve.backends import backend_of
from mgsolve.backends.protocol import Array
from mgsolve.kernels.broadcast import fold, unfold
from mgsolve.kernels.fused import try_fused
from mgsolve.kernels.householder import geqrf, larfb, upper
from mgsolve.kernels.spectral import geev, gesvd, heevd
from mgsolve.kernels.status import blanked, no_failures
from mgsolve.kernels.tiles import identity


def cholesky(a: Array, *, dtype: Any) -> tuple[Array, Array]:
    backend, info = backend_of(a), no_failures(a)
    factor = backend.copy(a, dtype, part="hermitian", info=info)
    scales = backend.scale_into_range(factor)
    backend.potrf(factor, info)
    backend.rescale(factor, scales, -1 / 2)
    backend.blank(factor, info)
    return factor, info


def lu(a: Array, *, dtype: Any) -> tuple[Array, Array, Array]:
    backend, info = backend_of(a), no_failures(a)
    factor = backend.copy(a, dtype, info=info)
    scales = backend.scale_into_range(factor)
    pivots = backend.getrf(factor, info)
    backend.rescale(factor, scales, -1, upper=True)
    backend.blank(factor, info, singular=False)
    return factor, pivots, info


def solve(a: Array, b: Array, *, dtype: Any) -> tuple[Array, Array]:
    x, info = gesv(a, fold(b, a.shape[:-2]), dtype)
    return unfold(x, b.shape), info


def gesv(a: Array, b: Array, dtype: Any) -> tuple[Array, Array]:
    """a⁻¹ b and info, for a ``b`` that has the batch shape of ``a``."""
    return try_fused("solve", a, b, dtype=dtype) or backend_of(a).gesv(a, b, dtype)


def qr(a: Array, *, dtype: Any) -> tuple[Array, Array, Array]:
    q, r, info, scales = _scaled_qr(a, dtype)
    backend_of(a).rescale(r, scales, -1)
    return blanked(q, info != 0), blanked(r, info != 0), info


def eigh(a: Array, *, dtype: Any) -> tuple[Array, Array, Array]:
    v, w, info = heevd(backend_of(a).cast(a, dtype), vectors=True, subset=(0, a.shape[-1]))
    return blanked(w, info != 0), blanked(v, info != 0), info


def eig(a: Array, *, dtype: Any) -> tuple[Array, Array, Array]:
    v, w, info = geev(backend_of(a).cast(a, dtype), vectors=True)
    return blanked(w, info != 0), blanked(v, info != 0), info


def svd(a: Array, *, dtype: Any) -> tuple[Array, Array, Array, Array]:
    m, n = a.shape[-2:]
    if m < n:
        v, s, uh, info = svd(a.swapaxes(-1, -2), dtype=dtype)
        return uh.swapaxes(-1, -2), s, v.swapaxes(-1, -2), info
    if m == n:
        u, s, vh, info = gesvd(backend_of(a).cast(a, dtype), vectors=True)
    else:
        q, r, info, scales = _scaled_qr(a, dtype)
        u, s, vh, info = gesvd(blanked(r, info != 0), vectors=True)
        backend_of(a).rescale(s[..., None], scales, -1)
        u = backend_of(q).matmul(q, u)
    return blanked(u, info != 0), blanked(s, info != 0), blanked(vh, info != 0), info


def _scaled_qr(a: Array, dtype: Any) -> tuple[Array, Array, Array, Any]:
    """Q, R and info of ``a`` in the safe range, and the back end's record of that scaling."""
    backend, info, k = backend_of(a), no_failures(a), min(a.shape[-2:])
    scales = backend.scale_into_range(work := backend.copy(a, dtype, info=info))
    panel, _, blocks = geqrf(work, 0)
    q = larfb(identity(info, (0, a.shape[-2], 0, k), dtype), panel, blocks, 0, "N", left=0)
    return q, upper(panel, 0, k), info, scales
