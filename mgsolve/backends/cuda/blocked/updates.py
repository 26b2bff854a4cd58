"""Update Cholesky factors by reflections, in panels whose triangles each take one block."""

from typing import Any

from mgsolve.backends.cuda.runtime.driver import Device
from mgsolve.backends.cuda.runtime.launch import launch
from mgsolve.backends.cuda.runtime.stack import Stack, empty
from mgsolve.backends.protocol import Array

_PANEL = 256
_THREADS = 64  # A tile has few rows for a GPU, so they are spread over many blocks.


def tplqt(device: Device, lower: Array, v: Array, sign: int, info: Array) -> Array:
    """Overwrite L with the factor of L Lᴴ + sign · v vᴴ, and return the reflectors."""
    out = empty((*info.shape, v.shape[-1] + 2, lower.shape[-1]), lower.dtype)
    reflectors, a, rows = Stack(out), Stack(lower), Stack(v)
    for first in range(0, a.n, _PANEL):
        own, below = slice(first, first + _PANEL), slice(first + _PANEL, None)
        n = min(a.n - first, _PANEL)
        arguments = reflectors[:, own], a[own, own], rows[own, :], a.count, n, rows.n, sign
        options: dict[str, Any] = {
            "items": a.count,
            "per_block": 1,
            "threads": 32 * -(-n // 32),
            **_width(rows),
        }
        launch(device, "blocked/updates.tplqt", a.dtype, *arguments, info, first, **options)
        tpmlqt(device, reflectors[:, own], a[below, own], rows[below, :], sign)
    return out


def tpmlqt(device: Device, reflectors: Stack, a: Stack, v: Stack, sign: int) -> None:
    """Apply the reflectors to these rows of L and of v."""
    arguments, items = (
        (reflectors, a, v, a.count, a.n, v.n, sign, a.m),
        a.count * -(-a.m // _THREADS),
    )
    options = {"items": items, "per_block": 1, "threads": _THREADS, **_width(v)}
    launch(device, "blocked/updates.tpmlqt", a.dtype, *arguments, **options)


def _width(v: Stack) -> dict[str, int]:
    return {"WIDTH": next(x for x in (1, 4, 16) if x >= v.n)}
