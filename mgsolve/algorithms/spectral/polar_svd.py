"""The SVD of whole squares by way of the polar decomposition: A = Up H, and H = V S Vᴴ.

cuSOLVER's Xgesvdp takes the same way, but perturbs a nearly singular matrix, and its Xgesvd is ten
times slower. This is accurate at any rank.
"""

from mgsolve.algorithms.spectral import polar
from mgsolve.backends import backend_of
from mgsolve.backends.protocol import Array
from mgsolve.flow.tiles import Tiles
from mgsolve.kernels.spectral import heevd
from mgsolve.kernels.tiles import adjoint_view


def by_polar(a: Array, vectors: bool) -> tuple[Array, Array, Array] | None:
    """U, S and Vᴴ of finite matrices with norms near 1 or 0, or None if an iteration fails."""
    backend, A = backend_of(a), Tiles.whole(a)
    if not (a.size and (U := polar.unitary(A))):
        return None
    # The eigenvalues of −H ascend as the singular values descend.
    h = polar.hermitian_part(U, A, "CN", sign=-1)[0, 0]
    v, w, info = heevd(h, vectors=vectors, subset=(0, a.shape[-1]))
    if info.any():
        return None
    del h
    s = backend.xp.where(w < 0, -w, 0)
    return (backend.matmul(U[0, 0], v), s, adjoint_view(v)) if vectors else (v, s, v)
