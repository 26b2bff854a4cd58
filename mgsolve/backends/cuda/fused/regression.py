"""Launch ``regression.cu``: least squares for each column of b by itself, in one pass.

``a`` is (count, m, n), and ``b`` and the ``weights`` are (count, m, k). They may have any layout
and any of the four dtypes, and the arithmetic is in the double-precision ``dtype``.
"""

from typing import Any, get_args

import cupy
import numpy as np

from mgsolve.backends.cuda.runtime.driver import Device
from mgsolve.backends.cuda.runtime.launch import launch
from mgsolve.backends.cuda.runtime.resources import Resources
from mgsolve.backends.cuda.runtime.stack import Stack
from mgsolve.backends.protocol import Array, Fit

_OUTPUTS = "triangles", *get_args(Fit)
_ORDERS = "neighbours", "rows", "columns", "shared", "absent"
_THREADS = 64
_MOST_COLUMNS = 64
_REGISTER_BYTES = 784  # of a thread, for its rows and its triangle
_ALONE = 14  # Up to this many real columns, spilling registers costs less than sharing a problem.
_FEWEST_PROBLEMS = 2  # Below this many, and with few rows, the kernel is not worth compiling.
_LONG = 4096  # Rounding errors grow with the rows that one triangle takes, so longer ones are cut.


def regression(
    resources: Resources,
    a: Array,
    b: Array,
    weights: Array = None,
    *,
    dtype: np.dtype,
    omit: bool,
    rcond: float,
    output: Fit,
) -> dict[str, Array] | None:
    """Return ``kernels/regression.py``'s arrays, with a rank of −1 for an unsolved problem."""
    if not _suits(a, b, dtype):
        return None
    operands, omit, given = _shortened(device := resources.device, (a, b, weights), dtype, omit)
    (count, m, n), k = operands[0].shape, operands[1].shape[-1]
    rows = {"covariance": n * n} if output == "covariance" else {"x": n, "residuals": 1}
    rows |= {"rank": 1} | ({"stderr": n, "count": 1} if output == "errors" else {})
    kinds = {"residuals": float, "stderr": float, "rank": np.int32, "count": np.int64}
    found = {name: cupy.empty((count, x, k), kinds.get(name, dtype)) for name, x in rows.items()}
    names = next(iter(found)), "stderr", "residuals", "rank", "count"
    tail = omit, given, float(rcond), *map(found.get, names)
    _launch(device, operands, dtype, output, m, *tail)
    if given is None:
        return found
    return {name: x.reshape(len(a), b.shape[-1], -1).swapaxes(1, 2) for name, x in found.items()}


def triangles(
    resources: Resources, a: Array, b: Array, weights: Array = None, *, dtype: np.dtype, omit: bool
) -> tuple[Array, Array] | None:
    """Return the R of each problem's [A b], and its number of rows, with count · k problems.

    A triangle that is not to be used holds NaN.
    """
    if not _suits(a, b, dtype):
        return None
    operands, omit, given = _shortened(resources.device, (a, b, weights), dtype, omit)
    return _segments(resources.device, operands, dtype, operands[0].shape[1], omit, given)


def _suits(a: Array, b: Array, dtype: np.dtype) -> bool:
    worthwhile = b.size >= min(_FEWEST_PROBLEMS * b.shape[1], _LONG)
    return worthwhile and a.shape[-1] <= _MOST_COLUMNS


def _shape(n: int, dtype: np.dtype) -> tuple[int, int]:
    """Choose the lanes of a team, and the rows that it takes at a time."""
    room = _REGISTER_BYTES // dtype.itemsize
    if (height := (room - n * (n + 3) // 2) // (n + 1)) >= 3:
        return 1, min(height, 8)
    if dtype.kind == "f" and n <= _ALONE:
        return 1, 5
    columns = 56 // dtype.itemsize
    return max(1 << (n // columns).bit_length(), 4), 8


def _shortened(
    device: Device, operands: tuple[Array, ...], dtype: np.dtype, omit: bool
) -> tuple[tuple[Array, ...], bool, Array]:
    """Replace long problems by the triangles of their segments, until they are short.

    Also return whether rows are still to be omitted, and how many the new ones stand for, or None.
    """
    given = None
    while True:
        (count, m, n), k = operands[0].shape, operands[1].shape[-1]
        team, height = _shape(n, dtype)
        busy = 512 * device.multiprocessor_count  # threads that keep the GPU so
        length = min(max(m * count * k * team // busy, 16 * (n + 1)), _LONG)
        if m < 2 * length:
            return operands, omit, given
        r, counts = _segments(device, operands, dtype, -(-length // height) * height, omit, given)
        r, given = r.reshape(count * k, -1, n + 1), counts.reshape(count * k, -1).sum(-1)
        operands, omit = (r[..., :n], r[..., n:], None), False


def _segments(
    device: Device, operands: tuple[Array, ...], dtype: np.dtype, length: int, *how: Any
) -> tuple[Array, Array]:
    (count, m, n), k = operands[0].shape, operands[1].shape[-1]
    total = count * k * -(-m // length)
    r, counts = cupy.empty((total, n + 1, n + 1), dtype), cupy.empty(total, np.int64)
    _launch(device, operands, dtype, "triangles", length, *how, 0.0, r, None, None, None, counts)
    return r, counts


def _launch(
    device: Device,
    operands: tuple[Array, ...],
    dtype: np.dtype,
    output: str,
    length: int,
    *tail: Any,
) -> None:
    a, b, weights = operands
    (count, m, n), k = a.shape, b.shape[-1]
    shared = k >= 8
    stacks = [Stack(cupy.ascontiguousarray(a) if shared else a), Stack(b)]
    stacks.append(stacks[1] if weights is None else Stack(weights))
    orders = ["shared" if shared else _design_order(stacks[0]), _order(stacks[1])]
    orders.append("absent" if weights is None else _order(stacks[2]))
    constants = {"N": n, "THREADS": _THREADS, "OUTPUT": _OUTPUTS.index(output)}
    constants["TEAM"], constants["HEIGHT"] = _shape(n, dtype)
    for name, x, order in zip("ABW", stacks, orders, strict=True):
        constants[f"{name}_TYPE"] = "fdFD".index(x.dtype.char)
        constants[f"{name}_ORDER"] = _ORDERS.index(order)
    threads = count * k * -(-m // length) * constants["TEAM"]
    arguments = *stacks, count, m, k, length, *tail
    options: dict[str, Any] = {"items": threads, "threads": _THREADS, **constants}
    launch(device, "fused/regression.regression", dtype, *arguments, **options)


def _design_order(a: Stack) -> str:
    if a.count > 1 and abs(a.step) < abs(a.down):
        return "neighbours"
    return "rows" if abs(a.across) <= abs(a.down) else "columns"


def _order(b: Stack) -> str:
    """Are neighbouring problems closer in memory than a problem's own rows?"""
    stride = b.across if b.n > 1 else b.step if b.count > 1 else b.down
    return "neighbours" if abs(stride) < abs(b.down) else "rows"
