"""Triangular solves: by the fused kernel if it takes the stack, and otherwise by cuBLAS."""

from mgsolve.backends.cuda.fused.dispatch import try_fused
from mgsolve.backends.cuda.libraries import products, routines
from mgsolve.backends.cuda.runtime.resources import Resources
from mgsolve.backends.cuda.runtime.stack import Stack
from mgsolve.backends.protocol import Array


def trsm(
    resources: Resources,
    a: Array,
    b: Array,
    *,
    side: str = "left",
    lower: bool = True,
    trans: str = "N",
    unit: bool = False,
) -> None:
    """Overwrite ``b`` with op(a)⁻¹ b, or on the right side with b op(a)⁻¹."""
    # On the right side, x op(a) = b is op(a)ᵀ xᵀ = bᵀ.
    left = b if side == "left" else b.swapaxes(-1, -2)
    options = {"lower" if lower else "upper": "unit" if unit else "plain", "out": left}
    options |= {"transposed": (trans == "N") != (side == "left"), "conjugated": trans == "C"}
    if b.size and not try_fused(resources, "substitute", (a, left), options):
        triangles = products.readable(resources.device, a, b.dtype)
        routines.trsm(resources, triangles, Stack(b), side, lower, trans, unit)
