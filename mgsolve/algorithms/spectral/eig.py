"""A V = V diag(w) for a general A, in one task on whole matrices."""

from dataclasses import dataclass

from mgsolve.algorithms.factored import Factorization
from mgsolve.flow.record import Value
from mgsolve.flow.tiles import Tiles
from mgsolve.kernels.spectral import geev


@dataclass(frozen=True)
class EigFactors(Factorization):
    """Complex eigenvalues and their right vectors."""

    V: Value
    """The eigenvectors as columns of length 1. It has no entries where they are not wanted."""
    w: Value
    info: Value


def factor(A: Tiles, vectors: bool) -> EigFactors:
    """One call of LAPACK's geev."""
    return EigFactors(*geev(A[0, 0], vectors=vectors))
