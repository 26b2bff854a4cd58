"""Update a Cholesky factor by reflections, a column at a time across the whole stack.

For the row (l, v) on the diagonal and λ² = l² ± ‖v‖², a reflector is l / λ, λ / (l + λ) and v / λ.
Each row (x, y) below gets its new x first, and its new y from that. In this order a downdate is
stable too.
"""

import numpy as np

from mgsolve.backends.protocol import Array


def tplqt(lower: Array, v: Array, sign: int, info: Array) -> Array:
    reflectors = np.empty((*info.shape, v.shape[-1] + 2, lower.shape[-1]), lower.dtype)
    for j in range(lower.shape[-1]):
        old, row, own = lower[..., j, j].real, v[..., j, :], reflectors[..., j : j + 1]
        size = np.linalg.norm(row, axis=-1)
        new = np.hypot(old, size) if sign > 0 else np.sqrt((old - size) * (old + size))
        failed = ~((new > 0) & (new < np.inf))
        np.copyto(info, j + 1, where=failed & ((info == 0) | (info > j + 1)))
        own[..., 0, 0], own[..., 1, 0], own[..., 2:, 0] = (
            old / new,
            new / (old + new),
            row / new[..., None],
        )
        lower[..., j, j] = new
        tpmlqt(own, lower[..., j + 1 :, j : j + 1], v[..., j + 1 :, :], sign)
    return reflectors


def tpmlqt(reflectors: Array, lower: Array, v: Array, sign: int) -> None:
    for j in range(lower.shape[-1]):
        own, x = reflectors[..., j, None], lower[..., j, None]
        new = own[..., :1, :] * x + sign * (v @ own[..., 2:, :].conj())
        v -= (own[..., 1:2, :] * (x + new)) * own[..., 2:, :].mT
        x[...] = new
