"""Products and triangular solves of tiles."""

from collections.abc import Callable
from typing import Any

from mgsolve.backends import backend_of
from mgsolve.backends.math_mode import MathMode, current_mode
from mgsolve.backends.protocol import Array
from mgsolve.flow.record import kernel
from mgsolve.kernels import flops
from mgsolve.kernels.diag_inverses import trsm_by_inverses
from mgsolve.kernels.tiles import adjoint_view, writable


@kernel(flops=flops.gemm)
def gemm(c: Array, a: Array, b: Array, transa: str = "N", transb: str = "N") -> Array:
    """c − op(a) op(b). A real ``c`` that is row-major stays so, which saves transposing it."""
    backend = backend_of(c)
    if c.dtype.kind == "f" and c.strides[-2] > c.strides[-1] > 0:
        first, second = ("T" if op == "N" else "N" for op in (transb, transa))
        return adjoint_view(gemm(adjoint_view(c), b, a, first, second))
    out = backend.empty(c.shape, c.dtype)
    backend.gemm(c, a, b, out, transa=transa, transb=transb)
    return out


@kernel(flops=flops.herk, in_place=True)
def herk(c: Array, a: Array) -> Array:
    """c − a aᴴ, of which only the lower triangle is meaningful."""
    if current_mode() is not MathMode.NATIVE:  # The back end's herk does not obey the mode.
        return gemm(c, a, a, transb="C")
    out = writable(c, "hermitian")
    backend_of(c).herk(out, a)
    return out


@kernel(flops=flops.trsm, in_place=True)
def trsm(b: Array, a: Array, **options: Any) -> Array:
    """op(a)⁻¹ b, or with ``side="right"`` b op(a)⁻¹, for a lower triangular a."""
    out = writable(b)
    backend_of(b).trsm(a, out, **options)
    return out


@kernel(flops=flops.trsm, in_place=True)
def trsm_below(b: Array, a: Array, diag_inverses: Array) -> Array:
    """b a⁻ᴴ, by the inverses of a's diagonal blocks if there are any."""
    if diag_inverses is None:
        return trsm(b, a, side="right", trans="C")
    return from_the_right(b, lambda adjoint, out: trsm_by_inverses(a, diag_inverses, adjoint, out))


def from_the_right(b: Array, apply: Callable[[Array, Array], Any]) -> Array:
    """b Mᴴ, where ``apply(x, out)`` writes M x to ``out``.

    A real result is row-major, as the products that read it like best.
    """
    backend, adjoint = backend_of(b), adjoint_view(b)
    apply(adjoint, out := backend.empty(adjoint.shape, b.dtype))
    return backend.copy(adjoint_view(out)) if b.dtype.kind == "c" else adjoint_view(out)
