"""A V = B V diag(w), in one task on whole matrices."""

from dataclasses import dataclass

from mgsolve.algorithms.factored import Factorization
from mgsolve.flow.record import Value
from mgsolve.flow.tiles import Tiles
from mgsolve.kernels.spectral import heevd
from mgsolve.kernels.status import own


@dataclass(frozen=True)
class EighFactors(Factorization):
    """Eigenvalues and their vectors."""

    V: Tiles
    """The eigenvectors as columns. It has no entries where they are not wanted."""
    w: Value
    """The eigenvalues, in ascending order."""
    info: Value


def factor(A: Tiles, *B: Tiles, vectors: bool, subset: tuple[int, int]) -> EighFactors:
    """The eigenvalues in the range ``subset``, by one call of LAPACK's heevd or hegvd."""
    V, w, info = heevd(*(X[0, 0] for X in (A, *B)), vectors=vectors, subset=subset)
    shape = (A.rows[-1], subset[1] - subset[0]) if vectors else (0, 0)
    return EighFactors(A.holding(V, *shape), w, info)


def record(V: Tiles, w: Value, info: Value) -> EighFactors:
    """The record of a saved factor."""
    return EighFactors(V, own(w), own(info))
