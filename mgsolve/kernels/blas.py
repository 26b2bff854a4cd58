"""Products and triangular solves of tiles."""

from typing import Any

from mgsolve.backends import backend_of
from mgsolve.backends.protocol import Array
from mgsolve.flow.record import kernel
from mgsolve.kernels import flops
from mgsolve.kernels.leaves import solve_by_leaves
from mgsolve.kernels.tiles import flipped


@kernel(flops=flops.gemm)
def gemm(
    c: Array, a: Array, b: Array, transa: str = "N", transb: str = "N", terms: int = 0
) -> Array:
    """c − op(a) op(b). A real ``c`` that is row-major stays so, which saves transposing it."""
    backend = backend_of(c)
    if c.dtype.kind == "f" and c.strides[-2] > c.strides[-1] > 0:
        first, second = ("T" if op == "N" else "N" for op in (transb, transa))
        return flipped(gemm(flipped(c), b, a, first, second, terms))
    out = backend.empty(c.shape, c.dtype)
    backend.gemm(c, a, b, out, transa=transa, transb=transb, terms=terms)
    return out


@kernel(flops=flops.herk)
def herk(c: Array, a: Array, terms: int = 0) -> Array:
    """c − a aᴴ, of which only the lower triangle is meaningful."""
    if terms:
        return gemm(c, a, a, transb="C", terms=terms)
    backend = backend_of(c)
    out = backend.copy(c, part="hermitian")
    backend.herk(out, a)
    return out


@kernel(flops=flops.trsm)
def trsm(b: Array, a: Array, **options: Any) -> Array:
    """op(a)⁻¹ b, or with ``side="right"`` b op(a)⁻¹, for a lower triangular a."""
    backend = backend_of(b)
    out = backend.copy(b)
    backend.trsm(a, out, **options)
    return out


@kernel(flops=flops.trsm)
def trsm_below(b: Array, a: Array, leaves: Array, terms: int = 0) -> Array:
    """b a⁻ᴴ, with the inverses of a's ``leaves`` if there are any.

    A real result is then row-major, as the products that read it like best.
    """
    if leaves is None:
        return trsm(b, a, side="right", trans="C")
    backend, adjoint = backend_of(b), flipped(b)
    out = backend.empty(adjoint.shape, b.dtype)
    solve_by_leaves(a, leaves, adjoint, out, terms)
    return backend.copy(flipped(out)) if b.dtype.kind == "c" else flipped(out)
