"""Whole routines that screen their input themselves and keep nothing for later."""

from typing import Any

from mgsolve.backends import backend_of
from mgsolve.backends.protocol import Array
from mgsolve.kernels.broadcast import fold, unfold
from mgsolve.kernels.gate import blank
from mgsolve.kernels.status import no_failures


def cholesky(a: Array, *, dtype: Any) -> tuple[Array, Array]:
    backend, info = backend_of(a), no_failures(a)
    factor = backend.copy(a, dtype, part="hermitian", info=info)
    backend.potrf(factor, info)
    blank(factor, info != 0)
    return factor, info


def lu(a: Array, *, dtype: Any) -> tuple[Array, Array, Array]:
    backend, info = backend_of(a), no_failures(a)
    factor = backend.copy(a, dtype, info=info)
    pivots = backend.getrf(factor, info)
    blank(factor, info < 0)
    blank(pivots, info < 0)
    return factor, pivots, info


def solve(a: Array, b: Array, *, dtype: Any) -> tuple[Array, Array]:
    x, info = backend_of(a).gesv(a, fold(b, a.shape[:-2]), dtype)
    blank(x, info != 0)
    return unfold(x, b.shape), info
