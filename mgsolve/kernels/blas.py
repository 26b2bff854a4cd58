"""Products and triangular solves of tiles."""

from typing import Any

from mgsolve.backends import backend_of
from mgsolve.backends.protocol import Array
from mgsolve.flow.record import kernel
from mgsolve.kernels import flops


@kernel(flops=flops.gemm)
def gemm(c: Array, a: Array, b: Array, transa: str = "N", transb: str = "N") -> Array:
    """c − op(a) op(b)"""
    backend = backend_of(c)
    out = backend.empty(c.shape, c.dtype)
    backend.gemm(c, a, b, out, transa=transa, transb=transb)
    return out


@kernel(flops=flops.herk)
def herk(c: Array, a: Array) -> Array:
    """c − a aᴴ, of which only the lower triangle is meaningful."""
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
