"""Which routine multiplies two stacks, and how it reads them."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from mgsolve.backends.cuda import halves, routines
from mgsolve.backends.cuda.stack import Stack
from mgsolve.backends.protocol import Array

if TYPE_CHECKING:
    from mgsolve.backends.cuda.context import Context

_LARGE = 1 << 20  # entries of a result that is worth a cuBLASLt plan even in place


def multiply(
    context: Context, c: Array, a: Array, b: Array, out: Array, ops: str, terms: int
) -> None:
    """out = c − op(a) op(b), or the product itself if ``c`` is None. No operand is empty."""
    backend, result = context._backend, Stack(out)
    if c is not None and c is not out and not (result.count == 1 and _is_ready(c, out.dtype)):
        c = backend.copy(c, out=out)
    a = a if isinstance(a, halves.Shared) else halves.Shared(a)
    rough = terms and halves.suits(context, out, a.array, b, ops[0])
    if rough and halves.multiply(context, c, a, b, out, ops, terms):
        return
    left, transa = _operand(context, a.array, ops[0], out.dtype)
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
    real = c.dtype.kind == "f"
    given = _operand(context, a, "N", c.dtype) if real else (readable(context, a, c.dtype), "N")
    routines.herk(context, Stack(c), *given)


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
