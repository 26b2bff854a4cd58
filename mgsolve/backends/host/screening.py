"""Keep a stack's bad matrices away from NumPy's batched LAPACK, which would fail as a whole."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mgsolve.backends.protocol import Array
from mgsolve.backends.scaling import any_unsafe
from mgsolve.errors import NOT_FINITE

_PARTS = 16  # into which a stack is cut in the search for its failures


class OutOfRange(Exception):
    """A matrix must be scaled first. That is rare, and is left to the routines for each matrix."""


def squares(a: Array) -> Array:
    """Each matrix's squared Frobenius norm."""
    parts = (a.real, a.imag) if a.dtype.kind == "c" else (a,)
    first, *second = (np.einsum("kij,kij->k", x, x) for x in parts)
    return sum(second, first)


def screened(a: Array, hermitian: bool = False) -> tuple[Array, Array]:
    """Return the stack with the identity for each matrix that is not finite, and the codes.

    Of a ``hermitian`` matrix only the lower triangle counts.
    """
    info, sizes = np.zeros(len(a), np.int32), squares(a)
    tiny = np.finfo(a.dtype).tiny
    if sizes.min() >= tiny and sizes.max() < np.inf:
        return a, info
    suspects = np.flatnonzero(~((sizes >= tiny) & (sizes < np.inf)))
    info[suspects] = codes_of(a[suspects], hermitian)
    return without(a, info), info


def codes_of(a: Array, hermitian: bool) -> Array:
    """NOT_FINITE or 0 for each matrix, from a look at each of its entries."""
    if hermitian:
        a = np.where(np.eye(a.shape[-1], dtype=bool), a.real, np.tril(a))
    finite = np.isfinite(a).all((1, 2))
    if any_unsafe(abs(a[finite]).max((1, 2), initial=0).astype(float), a.dtype):
        raise OutOfRange
    return np.where(finite, 0, NOT_FINITE).astype(np.int32)


def without(a: Array, info: Array) -> Array:
    """Return the stack with the identity for each matrix that has a code."""
    if info.any():
        a = a.copy()
        a[info != 0] = np.eye(*a.shape[1:])
    return a


def despite_failures(
    routine: Callable[..., Any], code: Callable[[Array], int], info: Array, a: Array, *others: Array
) -> Any:
    """Call ``routine``, with the identity for each matrix that it refuses.

    ``info`` gets their codes, which NumPy does not tell and ``code`` finds for one matrix.
    """

    def search(first: int, stop: int) -> None:
        step = -(-(stop - first) // _PARTS)
        for start in range(first, stop, step):
            part = slice(start, min(start + step, stop))
            try:
                routine(*(x[part] for x in (a, *others)))
            except np.linalg.LinAlgError:
                if step > 1:
                    search(part.start, part.stop)
                else:
                    info[start] = code(a[start]) or len(a[start])

    try:
        return routine(a, *others)
    except np.linalg.LinAlgError:
        search(0, len(a))
    return routine(without(a, info), *others)


def blank(failed: Array, *results: Array) -> None:
    """Fill the results of the ``failed`` matrices with NaN."""
    if failed.any():
        for x in results:
            x[failed != 0] = np.nan * x.dtype.type(np.nan)
