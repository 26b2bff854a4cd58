"""Triangular solves: fused or blocked for a stack, and otherwise by cuBLAS."""

from mgsolve.backends.cuda.auxiliary import casts
from mgsolve.backends.cuda.auxiliary.copies import copy
from mgsolve.backends.cuda.blocked import sizes, triangular
from mgsolve.backends.cuda.dispatch import try_fused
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
    transposed, conjugated = (trans == "N") != (side == "left"), trans == "C"
    options = {"lower" if lower else "upper": "unit" if unit else "plain", "out": left}
    options |= {"transposed": transposed, "conjugated": conjugated}
    if not b.size or try_fused(resources, "substitute", (a, left), options):
        return
    if sizes.is_stack((x := Stack(left)).count, x.m):
        given = _as_read(resources, a.swapaxes(-1, -2) if transposed else a, x, conjugated)
        lower ^= transposed
        triangular.trsm(resources, given, x, lower=lower, unit=unit, conjugated=conjugated)
    else:
        triangles = products.readable(resources.device, a, b.dtype)
        routines.trsm(resources, triangles, Stack(b), side, lower, trans, unit)


def _as_read(resources: Resources, a: Array, x: Stack, conjugated: bool) -> Stack:
    """Return ``a`` in x's dtype and in a layout that the products with ``x`` can read."""
    given = Stack(a := casts.cast(a, x.dtype))
    crosswise = given.T if x.column_major else given
    plain = (given.column_major or given.T.column_major) and not (
        conjugated and a.dtype.kind == "c"
    )
    if x.n <= triangular.FEW_RHS or (given.step >= 0 and (plain or crosswise.column_major)):
        return given
    if x.column_major:
        return Stack(copy(resources.device, a.swapaxes(-1, -2))).T
    return Stack(copy(resources.device, a))
