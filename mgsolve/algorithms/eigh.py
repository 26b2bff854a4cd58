"""A V = B V diag(w), in one task on whole matrices."""

from mgsolve.algorithms.factored import Factored
from mgsolve.flow.record import Tiles, Value
from mgsolve.kernels.spectral import heevd


def factor(A: Tiles, *B: Tiles, vectors: bool, subset: tuple[int, int]) -> Factored:
    A[0, 0], w, info = heevd(*(X[0, 0] for X in (A, *B)), vectors=vectors, subset=subset)
    return Factored(A, info, spectrum=(w,))


def eigenvalues(F: Factored) -> Value:
    return F.spectrum[0]


def eigenvectors(F: Factored) -> Value:
    return F.tiles[0, 0]
