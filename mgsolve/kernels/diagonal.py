"""The steps on a diagonal tile. Their codes count from ``start``, its first row in the matrix."""

import numpy as np

from mgsolve.backends import backend_of
from mgsolve.backends.protocol import Array
from mgsolve.flow.record import kernel
from mgsolve.kernels.status import no_failures, shifted


@kernel(outputs=2)
def potrf(a: Array, start: int) -> tuple[Array, Array]:
    """L with a = L Lᴴ, and info."""
    backend, info = backend_of(a), no_failures(a)
    factor = backend.copy(a, part="hermitian")
    backend.potrf(factor, info)
    return factor, shifted(info, start)


@kernel(outputs=2)
def triangle(a: Array, start: int, unit: bool) -> tuple[Array, Array]:
    """The lower triangle of a, and as info its first zero on the diagonal, as trtrs gives it."""
    backend = backend_of(a)
    lower = backend.copy(a, part="strict" if unit else "lower")
    if unit or a.size == 0:
        return lower, no_failures(a)
    zero = lower.diagonal(0, -2, -1) == 0
    info = backend.xp.where(zero.any(-1), zero.argmax(-1) + start + 1, 0)
    return lower, info.astype(np.int32)
