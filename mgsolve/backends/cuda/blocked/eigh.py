"""A = V diag(w) Vᴴ across a stack, as LAPACK's heevd has it.

The matrices are reduced to tridiagonal ones, those are divided and conquered, and the reflectors
of the reduction are applied to their vectors.
"""

from typing import Any

import cupy
import numpy as np

from mgsolve.backends.cuda.auxiliary import casts
from mgsolve.backends.cuda.auxiliary.copies import blank, copy_into
from mgsolve.backends.cuda.blocked import sizes, stedc
from mgsolve.backends.cuda.blocked.products import multiply
from mgsolve.backends.cuda.blocked.triangular import trsm
from mgsolve.backends.cuda.runtime.launch import launch, most_shared
from mgsolve.backends.cuda.runtime.resources import Resources
from mgsolve.backends.cuda.runtime.stack import Stack, empty
from mgsolve.backends.protocol import Array

_PANEL = 16
_ROWS_EACH = 32  # One block reduces a matrix, so there must be a matrix for each so many rows.
_REFLECTORS = 64  # that are applied at once


def eigh(
    resources: Resources, a: Array, *, dtype: np.dtype, vectors: bool = True
) -> tuple[Array, ...] | None:
    """Return what the fused ``eigh`` does, or None if the matrices are too few or too large."""
    n, batch, device = a.shape[-1], a.shape[:-2], resources.device
    count, real = a.size // n**2, np.finfo(dtype).dtype
    enough = sizes.is_stack(count, n) and count >= n // _ROWS_EACH
    if not enough or stedc.shared_bytes(n) > most_shared(device):
        return None
    a, order = a.reshape(count, n, n), n * vectors
    w, v = cupy.empty((count, n), real), cupy.empty((count, order, order), dtype)
    info = cupy.zeros(count, np.int32)
    each = n * n * dtype.itemsize + 5 * stedc.padded_order(n) ** 2 * real.itemsize // 2
    for part in sizes.slices(device, count, each // 2):
        _solve(resources, casts.cast(a[part], dtype), w[part], v[part], info[part])
    if vectors:
        blank(device, v, info)
    return w.reshape(*batch, n), v.reshape(*batch, order, order), info.reshape(batch)


def _solve(resources: Resources, a: Array, w: Array, v: Array, info: Array) -> None:
    (count, n), device, dtype = w.shape, resources.device, a.dtype
    each = {"items": count, "per_block": 1, "threads": _threads(n), "PANEL": _PANEL}
    work, exponents = empty(a.shape, dtype), cupy.empty(count, np.int32)
    launch(device, "blocked/latrd.prepare", dtype, work, exponents, Stack(a), count, n, **each)
    bands, inverse_taus = _tridiagonalize(resources, work)
    values, z = stedc.stedc(resources, bands, info, vectors=v.size > 0)
    arguments = w, info, values, exponents, count, n, values.shape[-1]
    launch(device, "blocked/latrd.finish", dtype, *arguments, **each)
    if v.size:
        copy_into(device, v.swapaxes(1, 2), z[:, :n, :n].swapaxes(1, 2))
        del z
        _apply_reflectors(resources, Stack(work), inverse_taus, Stack(v))


def _threads(n: int) -> int:
    return min(32 * -(-n // 16), 1024)


def _tridiagonalize(resources: Resources, work: Array) -> tuple[Array, Array]:
    """Return the bands, and 1 / tau for the reflectors that are left in the columns of ``work``."""
    a, dtype = Stack(work), work.dtype
    bands = cupy.empty((a.count, 2, a.n), np.finfo(dtype).dtype)
    inverse_taus = cupy.empty((a.count, a.n), dtype)
    panels, threads = Stack(empty((a.count, a.n, 3 * _PANEL), dtype)), _threads(a.n)
    options: dict[str, Any] = {
        "items": a.count,
        "per_block": 1,
        "threads": threads,
        "PANEL": _PANEL,
    }
    options["shared"] = (2 * _PANEL + a.n + max(threads, a.n + 32)) * dtype.itemsize
    for start in range(0, a.n, _PANEL):
        arguments = work, panels.array, bands, inverse_taus, a.count, a.n, start
        launch(resources.device, "blocked/latrd.latrd", dtype, *arguments, **options)
        if (stop := start + _PANEL) < a.n:
            left, right = panels[stop:, : 2 * _PANEL], panels[stop:, _PANEL:]
            multiply(resources, a[stop:, stop:], left, right.T, "b")
    return bands, inverse_taus


def _apply_reflectors(resources: Resources, u: Stack, inverse_taus: Array, z: Stack) -> None:
    """Overwrite the row-major ``z`` with Q z, in blocks I − U T Uᴴ, the last one first.

    T is the inverse of the triangle that has 1 / tau on its diagonal, and Uᴴ U above it.
    """
    for start in reversed(range(0, u.n - 1, _REFLECTORS)):
        stop = min(start + _REFLECTORS, u.n - 1)
        # Row `start` of U is zero. It is taken along to keep the blocks aligned.
        block, below, width = u[start:, start:stop], z[start:, :], stop - start
        gram, products = (empty((u.count, width, x), u.dtype) for x in (width, z.n))
        multiply(resources, Stack(gram), block.T, block, "a", subtract=False)
        gram.swapaxes(1, 2).reshape(u.count, -1)[:, :: width + 1] = inverse_taus[:, start:stop]
        multiply(resources, Stack(products), block.T, below, "a", subtract=False)
        trsm(resources, Stack(gram), Stack(products), lower=False)
        multiply(resources, below, block, Stack(products))
