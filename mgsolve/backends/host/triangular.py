"""Triangular solves: across the whole batch for small matrices, and otherwise by the BLAS."""

from scipy.linalg import get_blas_funcs

from mgsolve.backends.host import vectorized
from mgsolve.backends.protocol import Array


def trsm(
    a: Array,
    b: Array,
    *,
    side: str = "left",
    lower: bool = True,
    trans: str = "N",
    unit: bool = False,
) -> None:
    """Overwrite ``b`` with op(a)⁻¹ b, or on the right side with b op(a)⁻¹."""
    if b.size == 0:
        return
    a, b = a.reshape(-1, *a.shape[-2:]), b.reshape(-1, *b.shape[-2:], copy=False)
    # On the right side, x op(a) = b is op(a)ᵀ xᵀ = bᵀ.
    left, transposed = b if side == "left" else b.mT, (trans == "N") != (side == "left")
    if vectorized.suits_trsm(left):
        vectorized.trsm(a.mT if transposed else a, left, lower != transposed, unit, trans == "C")
        return
    routine = get_blas_funcs("trsm", dtype=b.dtype)
    options = side == "right", lower, "NTC".index(trans), unit
    for triangle, matrix in zip(a, b, strict=True):
        matrix[...] = routine(1, triangle, matrix, *options, overwrite_b=True)
