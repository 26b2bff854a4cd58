"""The steps on a diagonal tile. Their codes count from ``start``, its first row in the matrix."""

from mgsolve.backends import backend_of
from mgsolve.backends.protocol import Array
from mgsolve.flow.record import kernel
from mgsolve.kernels import flops, recursive
from mgsolve.kernels.diag_inverses import invert_diag_blocks
from mgsolve.kernels.status import first_zero, no_failures, shifted
from mgsolve.kernels.tiles import writable


@kernel(outputs=3, flops=flops.potrf, in_place=True)
def potrf(a: Array, start: int, last: bool = True) -> tuple[Array, ...]:
    """L with a = L Lᴴ, its ``invert_diag_blocks`` unless it is the ``last``, and info."""
    factor, info = writable(a, "hermitian"), no_failures(a)
    recursive.potrf(factor, info)
    diag_inverses = None if last else invert_diag_blocks(factor, "lower")
    return factor, diag_inverses, shifted(info, start)


@kernel(outputs=2)
def triangle(a: Array, start: int, unit: bool) -> tuple[Array, Array]:
    """The lower triangle of a, and info."""
    lower = backend_of(a).copy(a, part="unit" if unit else "lower")
    return lower, first_zero(lower.diagonal(0, -2, -1), start)
