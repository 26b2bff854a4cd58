"""The work on the thin matrices of a truncated SVD. V is whole, and W = A V in blocks of rows."""

from typing import Any

import numpy as np

from mgsolve.backends import backend_of
from mgsolve.backends.protocol import Array
from mgsolve.flow.record import kernel
from mgsolve.kernels import drivers
from mgsolve.kernels.cuts import concatenate, stack
from mgsolve.kernels.dense import squares
from mgsolve.kernels.tiles import adjoint_view


@kernel(outputs=2)
def orthogonalize(*parts: Array) -> tuple[Array, Array]:
    """Q and R of these side by side."""
    whole = concatenate(*parts)
    return drivers.qr(whole, dtype=whole.dtype)[:2]


@kernel()
def fresh(new: Array, *basis: Array) -> Array:
    """Orthonormal columns that add ``new`` to the basis. Householder's are so whatever its rank."""
    known = basis[0].shape[-1] if basis else 0
    return backend_of(new).copy(orthogonalize(*basis, new)[0][..., known:])


@kernel(outputs=4)
def ritz(*triangles: Array, keep: int) -> tuple[Array, ...]:
    """The leading U, S and V of the stacked triangles, and info."""
    whole = stack(*triangles)
    u, s, vh, info = drivers.svd(whole, dtype=whole.dtype)
    return u[..., :keep].copy(), s[..., :keep].copy(), adjoint_view(vh[..., :keep, :]).copy(), info


@kernel()
def rotate(small: Array, *parts: Array, top: int = 0) -> Array:
    """The ``parts`` side by side, times as many rows of ``small`` as they have columns."""
    whole = concatenate(*parts)
    return backend_of(whole).matmul(whole, small[..., top : top + whole.shape[-1], :])


@kernel()
def weigh(u: Array, s: Array) -> Array:
    return u * s[..., None, :]


@kernel(outputs=2)
def residuals(v: Array, s: Array, *image: Array) -> tuple[Array, Array]:
    """Aᴴ u − s v over the largest s, given the blocks of Aᴴ u, and the columns' lengths."""
    xp, whole = backend_of(v).xp, stack(*image)
    count, largest = whole.shape[-1], xp.where(s[..., :1] == 0, 1, s[..., :1])
    r = (whole - weigh(v[..., :count], s[..., :count])) / largest[..., None]
    return r, squares(r, 0)[..., 0, :] ** 0.5


@kernel(small=True)
def misses(image: Array, u: Array, s: Array) -> Array:
    """The squares of A v − s u over the largest s, summed down one block of rows."""
    count, largest = u.shape[-1], backend_of(s).xp.where(s[..., :1] == 0, 1, s[..., :1])
    return squares((image - weigh(u, s[..., :count])) / largest[..., None], 0)[..., 0, :]


@kernel(small=True)
def larger(lengths: Array, *sums: Array) -> Array:
    return backend_of(lengths).xp.maximum(lengths, sum(sums[1:], sums[0]) ** 0.5)


@kernel(small=True)
def leading(values: Array, k: int) -> Array:
    return values[..., :k].copy()


@kernel(small=True)
def shortfalls(lengths: Array, s: Array, tol: float, own: float) -> Array:
    """Each residual over its bound: the larger of ``tol`` and ``own`` times s / s₀."""
    backend, k = backend_of(s), lengths.shape[-1]
    shares = s[..., :k] / backend.xp.where(s[..., :1] == 0, 1, s[..., :1])
    return backend.cast(lengths, float) / backend.xp.maximum(own * shares.astype(float), tol)


@kernel(small=True)
def verdict(info: Array, shortfalls: Array) -> Any:
    """``info``, or else how many triplets miss their bounds."""
    missed = (~(shortfalls <= 1)).sum(-1).astype(np.int32)
    return backend_of(info).xp.where(info == 0, missed, info)
