"""Single-precision products on the 16-bit tensor cores, with float32 sums.

With one term the operands are rounded to float16. With three each is a sum of two float16, and the
products low · high, high · low and high · high are laid end to end along the summed axis. A complex
product is a real one in which x + iy on the left is [[x, −y], [y, x]], and on the right [x; y].
"""

from functools import partial

import cupy
import numpy as np

from mgsolve.backends.cuda.libraries import cublaslt, products
from mgsolve.backends.cuda.runtime.driver import Device
from mgsolve.backends.cuda.runtime.launch import block_size, launch
from mgsolve.backends.cuda.runtime.resources import Resources
from mgsolve.backends.cuda.runtime.stack import Stack
from mgsolve.backends.math_mode import MathMode
from mgsolve.backends.protocol import Array
from mgsolve.backends.shared import Shared

_TERMS = {MathMode.FP16: 1, MathMode.FP16X3: 3}
_SMALLEST = 1 << 30  # the multiplications from which the rounding pays
_ALIGNMENT = 64


def multiply(
    resources: Resources,
    c: Array,
    a: Array,
    b: Array,
    out: Array,
    ops: str,
    mode: MathMode,
    shared: Shared | None = None,
) -> None:
    """Write c − op(a) op(b) to ``out``, or the product if ``c`` is None. No operand is empty.

    The operands are rounded if ``mode`` permits it and it pays. ``shared`` keeps the rounded ``a``.
    """
    terms, device = _TERMS.get(mode), resources.device
    if terms and _suits(device, out, a, b, ops[0]):
        c = products.addend(device, c, out)
        pack = partial(
            _pack, device, a if ops[0] == "N" else a.swapaxes(-1, -2), ops[0], terms, True
        )
        left, op_left = shared.get("float16", pack) if shared else pack()
        right, op = _pack(device, b.swapaxes(-1, -2) if ops[1] == "N" else b, ops[1], terms, False)
        base, trans = None if c is None else _as_real(c), op_left + ("T" if op == "N" else "N")
        if cublaslt.multiply(resources, base, left, right, _as_real(out), trans):
            return
    products.multiply(resources, c, a, b, out, ops)


def _suits(device: Device, out: Array, a: Array, b: Array, transa: str) -> bool:
    single = out.dtype.char in "fF" and a.dtype == b.dtype == out.dtype
    large = out.size * a.shape[-1 if transa == "N" else -2] >= _SMALLEST and min(out.shape[-2:]) > 1
    lone = out.size == out.shape[-2] * out.shape[-1]
    return single and large and lone and device.compute_capability >= (8, 0)


def _pack(device: Device, x: Array, op: str, terms: int, left: bool) -> tuple[Stack, str]:
    """Round ``x``, whose last axis is summed over, to ``terms`` float16 for each entry.

    The result comes with "N", or is transposed and comes with "T", as suits the layout of ``x``.
    """
    given, parts = Stack(x), 2 if x.dtype.kind == "c" else 1
    spread = parts if left else 1
    outer, depth = given.m * spread, given.n * parts * terms
    upright = given.down <= given.across
    rows, columns = (outer, depth) if upright else (depth, outer)
    lead = -(-rows // _ALIGNMENT) * _ALIGNMENT
    out = cupy.empty((columns, lead), np.float16)
    if upright:
        strides = spread, lead, given.n * lead, 1
    else:
        given, strides = Stack(x.swapaxes(-1, -2)), (1, spread * lead, given.n, lead)
    run = 8 * block_size(device)
    launch(
        *(device, "low_precision/fp16_gemm.pack", x.dtype, out, given, given.m, given.n),
        *(*strides, op == "C", run),
        items=given.n * -(-given.m // run),
        per_block=1,
        TERMS=terms,
        LEFT=left,
    )
    return Stack(out[:, :rows].T), "N" if upright else "T"


def _as_real(x: Array) -> Stack:
    """View each complex column as a real one of twice the length."""
    stack = Stack(x)
    if x.dtype.kind == "c":
        stack.dtype, stack.m, stack.across = np.dtype(np.float32), 2 * stack.m, 2 * stack.across
    return stack
