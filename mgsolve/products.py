"""The matrix product."""

from typing import Any

import dask.array as da
import numpy as np

from mgsolve import checks, operands
from mgsolve.solvers.products import product


def matmul(a: Any, b: Any, *, errors: str = "raise") -> da.Array:
    """The product a b of shape (..., m, n), for ``a`` of (..., m, k) and ``b`` of (..., k, n).

    As in NumPy, the batch axes broadcast, a 1-D operand is a vector, and the product of integers is
    an exact integer. NaN and inf spread as they do in NumPy, so nothing fails, and ``errors`` has
    no effect.
    """
    checks.errors(errors)
    a, b = operands.lazy("a", a), operands.lazy("b", b)
    if not (a.ndim and b.ndim):
        raise ValueError(
            f"a has shape {a.shape} and b {b.shape}, but matmul takes no scalars; use * for those."
        )
    left = operands.matrices(a[None] if a.ndim == 1 else a, square=False)
    right = operands.matrices(b[:, None] if b.ndim == 1 else b, square=False, name="b")
    if left.shape[-1] != right.shape[-2]:
        raise ValueError(
            f"a has shape {a.shape} and b {b.shape}, so a has {left.shape[-1]} columns but b has "
            f"{right.shape[-2]} rows; transpose one of them, or pass operands that agree."
        )
    checks.batches(left.shape, right.shape)
    dtype = np.result_type(a.dtype, b.dtype)
    c = product(left, right, dtype) if dtype.kind in "fc" else da.matmul(left, right)
    dropped = [axis for axis, x in ((-2, a), (-1, b)) if x.ndim == 1]
    return c.squeeze(tuple(dropped)) if dropped else c
