"""Which routine multiplies two stacks, and how it reads them."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from cupy.lib.stride_tricks import as_strided

from mgsolve.backends.cuda import halves, routines
from mgsolve.backends.cuda.stack import Stack
from mgsolve.backends.protocol import Array

if TYPE_CHECKING:
    from mgsolve.backends.cuda.context import Context

_LARGE = 1 << 20  # entries of a result that is worth a cuBLASLt plan even in place
_SMALLEST_HALF = 512
HALVES = True


def multiply(
    context: Context, c: Array, a: Array, b: Array, out: Array, ops: str, terms: int
) -> None:
    """out = c − op(a) op(b), or the product itself if ``c`` is None. No operand is empty."""
    backend, result = context._backend, Stack(out)
    if c is not None and c is not out and not (result.count == 1 and _is_ready(c, out.dtype)):
        c = backend.copy(c, out=out)
    rough = terms and halves.suits(context, out, a, b, ops[0])
    if rough and halves.multiply(context, c, a, b, out, ops, terms):
        return
    left, transa = _operand(context, a, ops[0], out.dtype)
    right, transb = _operand(context, b, ops[1], out.dtype)
    apart = c is not None and c is not out
    if result.count == 1 and (apart or out.size >= _LARGE):
        base = None if c is None else Stack(c)
        if context._plans.multiply(context, base, left, right, result, transa + transb):
            return
    if apart:
        backend.copy(c, out=out)
    routines.gemm(context, result, left, right, transa, transb, subtract=c is not None)


def herk(context: Context, c: Array, a: Array) -> None:
    """cuBLAS's own is a sixth slower than its product, so a large triangle is cut into squares."""
    n = size = c.shape[-1]
    if not HALVES or c.ndim > 2 or n < 8 * _SMALLEST_HALF or n % _SMALLEST_HALF:
        routines.herk(context, Stack(c), readable(context, a, c.dtype))
        return

    def subtract(step: int, side: int) -> None:
        """The squares of this side in the bottom left corners of the diagonal's blocks."""
        count, depth, offset = n // step, a.shape[-1], step - side
        out = as_strided(c[offset:], (count, side, side), (step * sum(c.strides), *c.strides))
        shape, strides = (count, side, depth), (step * a.strides[0], *a.strides)
        rows, columns = (as_strided(x, shape, strides) for x in (a[offset:], a))
        multiply(context, out, rows, columns, out, "NC", 0)

    while size // 2 >= _SMALLEST_HALF * 3 // 4:
        subtract(size, size // 2)
        size //= 2
    subtract(size, size)


def readable(context: Context, a: Array, dtype: np.dtype) -> Stack:
    return Stack(a if _is_ready(a, dtype) else context._backend.copy(a, dtype))


def _is_ready(a: Array, dtype: np.dtype) -> bool:
    stack = Stack(a)
    return stack.column_major and stack.step >= 0 and stack.dtype == dtype


def _operand(context: Context, a: Array, op: str, dtype: np.dtype) -> tuple[Stack, str]:
    """A row-major matrix is the transpose of a column-major one, and need not be copied."""
    op = op if dtype.kind == "c" else op.replace("C", "T")
    if _is_ready(a, dtype):
        return Stack(a), op
    if op != "C" and _is_ready(flipped := a.swapaxes(-1, -2), dtype):
        return Stack(flipped), "T" if op == "N" else "N"
    return Stack(context._backend.copy(a, dtype)), op
