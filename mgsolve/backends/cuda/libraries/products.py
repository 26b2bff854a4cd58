"""Which library routine multiplies two stacks in their own precision, and how it reads them."""

import numpy as np

from mgsolve.backends.cuda.auxiliary.copies import copy
from mgsolve.backends.cuda.libraries import cublaslt, routines
from mgsolve.backends.cuda.runtime.driver import Device
from mgsolve.backends.cuda.runtime.resources import Resources
from mgsolve.backends.cuda.runtime.stack import Stack
from mgsolve.backends.protocol import Array

_LARGE = 1 << 20  # entries of a result that is worth a cuBLASLt plan even in place


def multiply(resources: Resources, c: Array, a: Array, b: Array, out: Array, ops: str) -> None:
    """Write c − op(a) op(b) to ``out``, or the product if ``c`` is None. No operand is empty."""
    device, result = resources.device, Stack(out)
    c = addend(device, c, out)
    left, transa = _operand(device, a, ops[0], out.dtype)
    right, transb = _operand(device, b, ops[1], out.dtype)
    apart = c is not None and c is not out
    if result.count == 1 and (apart or out.size >= _LARGE):
        base = None if c is None else Stack(c)
        if cublaslt.multiply(resources, base, left, right, result, transa + transb):
            return
    if apart:
        copy(device, c, out=out)
    routines.gemm(resources, result, left, right, transa, transb, subtract=c is not None)


def herk(resources: Resources, c: Array, a: Array) -> None:
    """Subtract a aᴴ from the lower triangle of ``c``, and anything from the rest."""
    device, real = resources.device, c.dtype.kind == "f"
    given = _operand(device, a, "N", c.dtype) if real else (readable(device, a, c.dtype), "N")
    routines.herk(resources, Stack(c), *given)


def addend(device: Device, c: Array, out: Array) -> Array:
    """Return ``c`` if cuBLASLt can read it where it lies, and otherwise its copy in ``out``."""
    if c is None or c is out:
        return c
    lone = out.size == out.shape[-2] * out.shape[-1]
    return c if lone and _is_ready(c, out.dtype) else copy(device, c, out=out)


def readable(device: Device, a: Array, dtype: np.dtype) -> Stack:
    """Return ``a`` as a column-major stack of ``dtype``, copied only if need be."""
    return Stack(a if _is_ready(a, dtype) else copy(device, a, dtype))


def _is_ready(a: Array, dtype: np.dtype) -> bool:
    stack = Stack(a)
    return stack.column_major and stack.step >= 0 and stack.dtype == dtype


def _operand(device: Device, a: Array, op: str, dtype: np.dtype) -> tuple[Stack, str]:
    """A row-major matrix is the transpose of a column-major one, and need not be copied."""
    op = op if dtype.kind == "c" else op.replace("C", "T")
    if _is_ready(a, dtype):
        return Stack(a), op
    if op != "C" and _is_ready(transposed := a.swapaxes(-1, -2), dtype):
        return Stack(transposed), "T" if op == "N" else "N"
    return Stack(copy(device, a, dtype)), op
