"""``numpy.linalg``'s functions on Dask arrays. mgsolve's own have their signatures already."""

from collections.abc import Callable
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from mgsolve import checks
from mgsolve.acceleration.served import serves
from mgsolve.cutoffs import numpys_cutoff
from mgsolve.errors import AS_NUMPY
from mgsolve.least_squares import lstsq, matrix_rank, pinv
from mgsolve.linalg import eigenvalues, factorizations, singular_values, systems


def array_function(_array: da.Array, function: Any, _types: Any, args: Any, kwargs: Any) -> Any:
    """What ``Array.__array_function__`` gives, or NotImplemented to leave the call to Dask."""
    if function not in _CALLS:
        return NotImplemented
    given = [
        *args[: 1 + (function in _BINARY)],
        *(kwargs[x] for x in ("a", "A", "b") if x in kwargs),
    ]
    if not serves(*given, table=function in _OF_TABLES):
        return NotImplemented
    return _CALLS[function](*args, **kwargs)


def _matrix_rank(A: da.Array, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Any:
    if tol is None and rtol is None and A.ndim > 1:
        rtol = numpys_cutoff(A.shape, checks.working_dtype(A=A))
    return matrix_rank(A, tol, hermitian, rtol=rtol)


_GIVING_NAN: tuple[Callable[..., Any], ...] = (  # NumPy's raise nothing for a NaN in their input.
    eigenvalues.eigh,
    eigenvalues.eigvalsh,
    factorizations.cholesky,
    factorizations.qr,
    systems.det,
    systems.inv,
    systems.slogdet,
    systems.solve,
)
_RAISING: tuple[Callable[..., Any], ...] = (
    eigenvalues.eig,
    eigenvalues.eigvals,
    lstsq,
    pinv,
    singular_values.svd,
    singular_values.svdvals,
)
_CALLS: dict[Any, Callable[..., Any]] = {
    **{getattr(np.linalg, f.__name__): partial(f, errors=AS_NUMPY) for f in _GIVING_NAN},
    **{getattr(np.linalg, f.__name__): f for f in _RAISING},
    np.linalg.matrix_rank: _matrix_rank,
    np.linalg.matmul: lambda a, b: a @ b,
}
_BINARY = np.linalg.lstsq, np.linalg.matmul, np.linalg.solve
_OF_TABLES = np.linalg.lstsq, np.linalg.qr, np.linalg.svd, np.linalg.svdvals
