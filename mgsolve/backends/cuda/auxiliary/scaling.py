"""Scale whole matrices into the safe range and back, or scale their rows and columns."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import cupy

from mgsolve.backends.cuda.runtime.driver import Device
from mgsolve.backends.cuda.runtime.launch import block_per_matrix, launch
from mgsolve.backends.cuda.runtime.resources import Resources
from mgsolve.backends.cuda.runtime.stack import Stack
from mgsolve.backends.protocol import Array

_scale = cupy.ElementwiseKernel(
    "T a, R row, R column", "U y", "y = U(a * row * column)", "mgsolve_scale"
)


def scale_into_range(resources: Resources, a: Array, name: str = "a") -> Array:
    """Bring each matrix into the safe range, in place, and return the exponents, or None if empty.

    They are in scratch memory, and last until the next call with the same ``name``.
    """
    if not a.size:
        return None
    x, device = Stack(a), resources.device
    shifts = resources.scratch.device(f"shifts of {name}", 4 * x.count)
    arguments, options = (x, shifts, x.count, x.m, x.n), block_per_matrix(device, x)
    launch(device, "auxiliary/rescale.scale_into_range", x.dtype, *arguments, **options)
    return shifts


def rescale(device: Device, a: Array, shifts: Array, power: float, *, upper: bool = False) -> None:
    """Multiply each matrix, or its ``upper`` triangle, by that power of its recorded scale."""
    if a.size and shifts is not None:
        x = Stack(a)
        arguments = x, shifts, x.count, x.m, x.n, round(2 * power), upper
        launch(device, "auxiliary/rescale.rescale", x.dtype, *arguments, items=x.count * x.n)


@contextmanager
def rhs_in_range(resources: Resources, b: Array, shifts: Array) -> Iterator[None]:
    """Scale the columns of ``b`` around its solve with matrices that got these ``shifts``."""
    columns = b.swapaxes(-1, -2)[..., None]
    own = scale_into_range(resources, columns, "b")
    yield
    rescale(resources.device, b, shifts, 1)
    rescale(resources.device, columns, own, -1)


def scale(a: Array, rows: Array, columns: Array, dtype: Any) -> Array:
    """Return diag(rows) a diag(columns), in ``dtype`` and in the layout of ``a``."""
    rows, columns = (x.astype(a.dtype.char.lower(), copy=False) for x in (rows, columns))
    if abs(a.strides[-2]) >= abs(a.strides[-1]):
        return _scale(a, rows[..., None], columns[..., None, :], cupy.empty(a.shape, dtype))
    a = a.swapaxes(-1, -2)  # CuPy's threads run along the last axis.
    transposed = _scale(a, rows[..., None, :], columns[..., None], cupy.empty(a.shape, dtype))
    return transposed.swapaxes(-1, -2)
