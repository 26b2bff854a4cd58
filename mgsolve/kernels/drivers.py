"""Whole routines that screen their input themselves and keep nothing for later."""

from typing import Any

from mgsolve.backends import backend_of
from mgsolve.backends.protocol import Array
from mgsolve.kernels.broadcast import fold, unfold
from mgsolve.kernels.status import no_failures


def cholesky(a: Array, *, dtype: Any) -> tuple[Array, Array]:
    backend, info = backend_of(a), no_failures(a)
    factor = backend.copy(a, dtype, part="hermitian", info=info)
    backend.potrf(factor, info)
    backend.blank(factor, info)
    return factor, info


def lu(a: Array, *, dtype: Any) -> tuple[Array, Array, Array]:
    backend, info = backend_of(a), no_failures(a)
    factor = backend.copy(a, dtype, info=info)
    pivots = backend.getrf(factor, info)
    backend.blank(factor, info, singular=False)
    return factor, pivots, info


def solve(a: Array, b: Array, *, dtype: Any) -> tuple[Array, Array]:
    backend = backend_of(a)
    x, info = backend.gesv(a, fold(b, a.shape[:-2]), dtype)
    backend.blank(x, info)
    return unfold(x, b.shape), info
