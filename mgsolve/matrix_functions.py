"""The eigenvalues of general square matrices, and their exponential, square root and logarithm.

All take ``a`` of shape ``(..., n, n)``, and ``errors`` as the functions in ``linalg.py`` do.
"""

from typing import Any, NamedTuple

import dask.array as da

from mgsolve import methods
from mgsolve.factors.general import Eig, Function


class EigResult(NamedTuple):
    eigenvalues: Any
    eigenvectors: Any


def eig(a: Any, *, errors: str = "raise") -> EigResult:
    """``(eigenvalues, eigenvectors)``, in no particular order, and always complex.

    The eigenvectors are columns of length 1. A real matrix's complex eigenvalues come in exact
    conjugate pairs. Each matrix must fit one worker. For Hermitian matrices ``eigh`` is faster.
    """
    f = Eig(a, True, errors)
    return EigResult(f.values(), f.vectors())


def eigvals(a: Any, *, errors: str = "raise") -> da.Array:
    """The eigenvalues of ``eig`` alone, which costs less."""
    return Eig(a, False, errors).values()


def expm(a: Any, *, errors: str = "raise") -> da.Array:
    """The matrix exponential. A matrix fails if its exponential overflows."""
    return Function(a, methods.expm(), errors).value()


def sqrtm(a: Any, *, errors: str = "raise") -> da.Array:
    """The principal square root, in the dtype of ``a``.

    A matrix fails if it has none. So does a real matrix with a negative eigenvalue, whose root is
    complex; pass that one as complex.
    """
    return Function(a, methods.principal(logarithm=False), errors).value()


def logm(a: Any, *, errors: str = "raise") -> da.Array:
    """The principal logarithm, in the dtype of ``a``.

    A singular matrix fails. So does a real matrix with a negative eigenvalue, whose logarithm is
    complex; pass that one as complex.
    """
    return Function(a, methods.principal(logarithm=True), errors).value()
