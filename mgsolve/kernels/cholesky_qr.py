"""The Householder QR of a tall panel, made almost wholly of products.

Two passes of Cholesky QR give an orthonormal Q. The LU factorization of Q − S, where S holds signs,
then gives the very reflectors that geqrf would, and their T, as LAPACK's orhr_col does. That is
several times faster than geqrf on a GPU, but serves only a panel of moderate condition.
"""

import numpy as np

from mgsolve.backends import backend_of
from mgsolve.backends.math_mode import normwise
from mgsolve.backends.protocol import Array
from mgsolve.kernels import recursive
from mgsolve.kernels.status import no_failures
from mgsolve.kernels.tiles import adjoint_view

_LEAF = 128


def factor(a: Array) -> Array:
    """Overwrite one matrix as geqrf does, and return its T. If that is None, ``a`` is unchanged."""
    backend, (m, n) = backend_of(a), a.shape
    xp, eps = backend.xp, float(np.finfo(a.dtype).eps)
    if m < 2 * n or (first := _gram_factor(a)) is None:
        return None
    q = backend.copy(a)
    recursive.trsm(first, q, side="right", trans="C")
    # The second pass makes Q orthonormal to the last digits only if the first came near.
    if (second := _gram_factor(q, farthest=1 / 2)) is None:
        return None
    head, rest = q[:n], q[n:]
    recursive.trsm(second, head, side="right", trans="C")
    signs = lu_with_signs(head)
    # Where a column needs no reflection, LAPACK has none, and so gives R another sign.
    if not abs(head.diagonal()).max() < 2 - eps**0.5:
        return None
    u = backend.copy(head.T, part="lower").T
    recursive.trsm(backend.matmul(u, second, transb="C"), rest, side="right", lower=False)
    t = backend.lascl(u, -signs, backend.empty(u.shape, u.dtype))
    backend.trsm(head, t, side="right", trans="C", unit=True)
    r = backend.matmul(second, first, transa="C", transb="C")
    xp.copyto(head.T, backend.lascl(r, signs[:, None]).T, where=xp.tri(n, dtype=bool))
    backend.copy(q, out=a)
    return t


def _gram_factor(a: Array, farthest: float | None = None) -> Array:
    """L with L Lᴴ = aᴴ a, or None if there is none or aᴴ a is farther than that from I."""
    backend, n, info = backend_of(a), a.shape[-1], no_failures(a)
    xp, gram = backend.xp, backend.xp.zeros((n, n), a.dtype).T
    with normwise():
        recursive.herk(gram, [adjoint_view(a)])
    gram = backend.copy(backend.lascl(gram, xp.full((1, 1), -1.0)), part="hermitian", info=info)
    if farthest and not 2 * xp.square(abs(gram.T - xp.eye(n, dtype=a.dtype))).sum() <= farthest**2:
        return None
    backend.potrf(gram, info)
    return None if info else gram


def lu_with_signs(a: Array) -> Array:
    """Overwrite ``a`` with the L and U of a − S, without pivoting, and return S's diagonal."""
    backend, n = backend_of(a), len(a)
    if n <= _LEAF:
        return backend.getrfnp(a)
    half = -(-n // (2 * _LEAF)) * _LEAF
    first, second = slice(half), slice(half, None)
    signs = lu_with_signs(a[first, first])
    backend.trsm(a[first, first], a[first, second], unit=True)
    backend.trsm(a[first, first], a[second, first], side="right", lower=False)
    backend.gemm(corner := a[second, second], a[second, first], a[first, second], corner)
    return backend.xp.concatenate([signs, lu_with_signs(corner)])
