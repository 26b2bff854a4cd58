"""Copy stacks between layouts, reorder their rows, and fill them."""

from typing import Any, get_args

import cupy

from mgsolve.backends.cuda.auxiliary import casts
from mgsolve.backends.cuda.runtime.driver import Device
from mgsolve.backends.cuda.runtime.launch import block_size, launch
from mgsolve.backends.cuda.runtime.stack import Stack, empty
from mgsolve.backends.protocol import Array, Part

_PARTS = get_args(Part)
_BLANK_RUN = 256


def copy(
    device: Device,
    a: Array,
    dtype: Any = None,
    *,
    part: Part = "full",
    info: Array = None,
    out: Array = None,
) -> Array:
    """Copy ``part`` of ``a``, zero the rest, and put NOT_FINITE in ``info`` where it is so."""
    if out is None:
        out = empty(a.shape, a.dtype if dtype is None else dtype)
    copy_into(device, out, a, part, info)
    return out


def permute(
    device: Device, a: Array, order: Array, dtype: Any = None, *, inverse: bool = False
) -> Array:
    """Return a copy whose row i is row ``order[i]`` of ``a``, or with ``inverse`` the other way."""
    out = empty(a.shape, a.dtype if dtype is None else dtype)
    if a.ndim == 2 and a.size and a.dtype == out.dtype and not inverse:
        gather_rows(device, out, a, cupy.ascontiguousarray(order))
    else:
        copy_into(device, out, a, order=cupy.ascontiguousarray(order), inverse=inverse)
    return out


def gather_rows(device: Device, out: Array, a: Array, rows: Array) -> None:
    """Write row ``rows[i]`` of the single matrix ``a`` to row i of ``out``."""
    arguments, run = (Stack(out), Stack(a), *out.shape, rows), 8 * block_size(device)
    items = out.shape[0] * max(out.shape[1], 8)
    launch(device, "auxiliary/copy.gather_rows", a.dtype, *arguments, items=items, per_block=run)


def copy_into(
    device: Device,
    out: Array,
    a: Array,
    part: Part = "full",
    info: Array = None,
    order: Array = None,
    inverse: bool = False,
) -> None:
    """Do the work of both ``copy`` and ``permute`` in one pass. ``order`` is contiguous."""
    if out.shape != a.shape:
        raise ValueError(f"Cannot copy an array of shape {a.shape} to one of {out.shape}.")
    if a.size == 0:
        return
    x = Stack(casts.cast(a, out.dtype))
    head = x.dtype, Stack(out), x, x.count, x.m, x.n
    if order is None and x.down > x.across and min(x.m, x.n) > 32:
        tiles = x.count * -(-x.m // 32) * -(-x.n // 32)
        tail: tuple[Any, ...] = _PARTS.index(part), info
        launch(device, "auxiliary/copy.copy_transposing", *head, *tail, items=tiles, per_block=1)
    else:
        run = 8 * block_size(device)
        tail = run, _PARTS.index(part), info, order, inverse
        launch(device, "auxiliary/copy.copy_flat", *head, *tail, items=a.size, per_block=run)


def blank(device: Device, a: Array, info: Array, *, singular: bool = True) -> None:
    """Fill with NaN the matrices with a nonzero code, or unless ``singular`` a negative one."""
    size = a.shape[-2] * a.shape[-1]
    arguments = a, info, singular, info.size, size, _BLANK_RUN
    runs = info.size * -(-size // _BLANK_RUN)
    launch(device, "auxiliary/copy.blank", a.dtype, *arguments, items=runs)


def list_addresses(device: Device, out: int, a: Stack, start: int, count: int) -> None:
    """Write at the address ``out`` a pointer to each of ``count`` matrices, from ``start`` on."""
    arguments = out, a.address(start), a.step, count
    launch(device, "auxiliary/copy.list_addresses", a.dtype, *arguments, items=count)
