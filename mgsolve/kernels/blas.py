"""Products and triangular solves of tiles."""

from collections.abc import Callable
from typing import Any

from mgsolve.backends import backend_of
from mgsolve.backends.emulation import product as emulated
from mgsolve.backends.math_mode import MathMode, current_mode
from mgsolve.backends.protocol import Array
from mgsolve.backends.shared import UNSHARED, Shared, Sharing
from mgsolve.flow.record import kernel
from mgsolve.kernels import flops, recursive
from mgsolve.kernels.diag_inverses import trsm_by_inverses
from mgsolve.kernels.tiles import adjoint_view, writable


@kernel(flops=flops.gemm)
def gemm(
    c: Array, *pairs: Array, transa: str = "N", transb: str = "N", shared: Sharing = UNSHARED
) -> Array:
    """c − op(a) op(b), for each of the pairs a, b in turn.

    A real ``c`` that is row-major stays so, which saves transposing it.
    """
    backend, each = backend_of(c), list(zip(pairs[::2], pairs[1::2], strict=True))
    if c.dtype.kind == "f" and c.strides[-2] > c.strides[-1] > 0:
        transa, transb = ("T" if op == "N" else "N" for op in (transb, transa))
        swapped = (x for a, b in each for x in (b, a))
        options = {"transa": transa, "transb": transb, "shared": shared[::-1]}
        return adjoint_view(gemm(adjoint_view(c), *swapped, **options))
    out = backend.empty(c.shape, c.dtype)
    if len(each) > 1:
        if emulated.multiply(backend.int8, c, each, [transa + transb] * len(each), out, shared):
            return out
        shared = UNSHARED
    for i, (a, b) in enumerate(each):
        backend.gemm(out if i else c, a, b, out, transa=transa, transb=transb, shared=shared)
    return out


@kernel(flops=flops.herk, in_place=True)
def herk(c: Array, *tiles: Array, shared: Shared | None = None) -> Array:
    """c − a aᴴ for each of the tiles, of which only the lower triangle is meaningful."""
    if current_mode() & (MathMode.FP16 | MathMode.FP16X3):  # The back end's herk does not round.
        return gemm(c, *(x for a in tiles for x in (a, a)), transb="C")
    recursive.herk(out := writable(c, "hermitian"), list(tiles), shared)
    return out


@kernel(flops=flops.trsm, in_place=True)
def trsm(b: Array, a: Array, **options: Any) -> Array:
    """op(a)⁻¹ b, or with ``side="right"`` b op(a)⁻¹, for a lower triangular a."""
    out = writable(b)
    recursive.trsm(a, out, **options)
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
