"""Triangular solves across a stack, by recursion down to small triangles, and by substitution."""

from mgsolve.backends.cuda.blocked.products import multiply
from mgsolve.backends.cuda.blocked.sizes import half
from mgsolve.backends.cuda.runtime.launch import launch
from mgsolve.backends.cuda.runtime.resources import Resources
from mgsolve.backends.cuda.runtime.stack import Stack

FEW_RHS = 4  # Up to this many are solved for one by one, in a single launch.
ORDER = 64  # of the triangles that one launch takes
_THREADS = 128


def trsm(
    resources: Resources,
    a: Stack,
    b: Stack,
    *,
    lower: bool = True,
    unit: bool = False,
    conjugated: bool = False,
) -> None:
    """Overwrite ``b`` with a⁻¹ b, for one triangle of ``a`` or of its conjugate.

    With more than FEW_RHS columns both must be as ``multiply`` takes them.
    """
    if b.n <= FEW_RHS or a.n <= ORDER:
        if not lower:  # An upper triangle is a lower one, read backwards.
            a, b = a.flipped(columns=True), b.flipped(columns=False)
        _substitute(resources, a, b, unit, conjugated)
        return
    middle = half(a.n, ORDER)
    first, second = (slice(middle), slice(middle, None))[:: 1 if lower else -1]
    options = {"lower": lower, "unit": unit, "conjugated": conjugated}
    trsm(resources, a[first, first], b[first, :], **options)
    multiply(resources, b[second, :], a[second, first], b[first, :], "a" * conjugated)
    trsm(resources, a[second, second], b[second, :], **options)


def invert_lower(resources: Resources, a: Stack, x: Stack) -> None:
    """Overwrite the identity ``x`` with the inverse of a's lower triangle."""
    if a.n <= ORDER:
        trsm(resources, a, x)
        return
    middle = half(a.n, ORDER)
    first, second = slice(middle), slice(middle, None)
    invert_lower(resources, a[first, first], x[first, first])
    multiply(resources, x[second, first], a[second, first], x[first, first])
    trsm(resources, a[second, second], x[second, first])
    invert_lower(resources, a[second, second], x[second, second])


def _substitute(resources: Resources, a: Stack, b: Stack, unit: bool, conjugated: bool) -> None:
    device, arguments = resources.device, (a, b, a.count, a.n, b.n, unit)
    if b.n <= FEW_RHS:
        options = {"items": a.count * b.n, "per_block": 1, "threads": 256, "THREADS": 256}
        launch(device, "blocked/trsv.trsv", a.dtype, *arguments, conjugated, **options)
        return
    warps = -(-b.n // 32)
    pieces = -(-32 * warps // _THREADS)
    options = {"items": a.count * pieces, "per_block": 1, "threads": 32 * -(-warps // pieces)}
    options |= {"ORDER": ORDER, "MOST_THREADS": _THREADS, "CONTIGUOUS": abs(b.down) == 1}
    options["CONJUGATED"] = conjugated and a.dtype.kind == "c"
    launch(device, "blocked/trsm.trsm", a.dtype, *arguments, **options)
