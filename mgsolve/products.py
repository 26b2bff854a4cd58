"""The matrix product."""

from typing import Any

import dask.array as da
import numpy as np

from mgsolve import checks, operands
from mgsolve.solvers.products import product


def matmul(a: Any, b: Any, *, errors: str = "raise") -> da.Array:
    """Multiply matrices. On a GPU, large products run on the integer tensor cores.

    Parameters
    ----------
    a : array of shape (..., m, k), or (k,) for a vector
    b : array of shape (..., k, n), or (k,) for a vector
    errors : {"raise", "nan"}
        It has no effect, because NaN and inf spread as they do in NumPy and no matrix fails.

    Returns
    -------
    product : lazy array of shape (..., m, n)
        As in NumPy, the batch axes broadcast, and a product of integers is an exact integer.

    Raises
    ------
    ValueError
        If the shapes do not agree.

    Examples
    --------
    >>> mg.matmul([[1.0, 2.0], [3.0, 4.0]], [1.0, 1.0]).compute()
    array([3., 7.])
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
