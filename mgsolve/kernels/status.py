"""What is known of each matrix besides its factor: its 1-norm and its info code."""

from typing import Any

import numpy as np

from mgsolve.backends import backend_of
from mgsolve.backends.protocol import Array, Part
from mgsolve.errors import NOT_FINITE
from mgsolve.flow.record import kernel


def no_failures(a: Array) -> Array:
    return backend_of(a).xp.zeros(a.shape[:-2], np.int32)


@kernel(small=True)
def code(like: Array, value: int, matrices: bool = False) -> Array:
    """One info code for each entry of ``like``, or for each of its ``matrices``."""
    return backend_of(like).xp.full(like.shape[:-2] if matrices else like.shape, value, np.int32)


@kernel(small=True)
def beside(like: Array, values: Array) -> Array:
    """Bring ``values``, which a steered program has worked out on the host, to ``like``."""
    return backend_of(like).adopt(values)


@kernel(small=True)
def own(x: Array) -> Array:
    """A copy of a small value, which a record can keep without all that was made with it."""
    return x.copy()


def shifted(info: Array, start: int) -> Array:
    """A tile's codes as indices into the whole matrix."""
    return backend_of(info).xp.where(info > 0, info + start, info) if start else info


@kernel(small=True)
def column_sums(tile: Array, part: Part = "full", mirror: Part | None = None) -> Array:
    """The column sums of ``part``, followed by the row sums of ``mirror``."""
    backend = backend_of(tile)
    sums = backend.column_sums(tile, part)
    if mirror is None:
        return sums
    return backend.xp.concatenate([sums, backend.column_sums(tile, mirror, transpose=True)], -1)


@kernel(small=True)
def one_norm(*sums: Array, spans: tuple[tuple[int, int, int, int], ...]) -> Array:
    """The norm from the tiles' ``column_sums``. It is NaN just if NaN or inf was read."""
    xp, n = backend_of(sums[0]).xp, max(right for *_, right in spans)
    totals = xp.zeros((*sums[0].shape[:-1], max(n, 1)))
    for terms, (top, bottom, left, right) in zip(sums, spans, strict=True):
        totals[..., left:right] += terms[..., : right - left]
        if terms.shape[-1] > right - left:
            totals[..., top:bottom] += terms[..., right - left :]
    return totals.max(-1)


@kernel(small=True)
def first_failure(norm: Array, *codes: Array) -> Array:
    """The matrix's info from those of its steps, in order."""
    xp = backend_of(norm).xp
    info = xp.where(xp.isnan(norm), np.int32(NOT_FINITE), np.int32(0))
    for code in codes:
        info = xp.where(info == 0, code, info)
    return info


@kernel(small=True)
def first_zero(diagonal: Array, start: int = 0) -> Array:
    """The code of a triangle with this diagonal, as trtrs gives it."""
    backend = backend_of(diagonal)
    xp, zero = backend.xp, backend.cast(diagonal, np.result_type(diagonal.dtype, float)) == 0
    if diagonal.size == 0:
        return xp.zeros(diagonal.shape[:-1], np.int32)
    return xp.where(zero.any(-1), zero.argmax(-1) + start + 1, 0).astype(np.int32)


def blanked(value: Array, failed: Array) -> Array:
    """``value`` with NaN for the failed matrices. Pivots become no swaps, and a rank -1."""
    xp = backend_of(value).xp
    filler: Any = complex(np.nan, np.nan) if value.dtype.kind == "c" else np.nan
    if value.dtype.kind == "i":
        filler = xp.arange(value.shape[-1]) if value.ndim > failed.ndim else -1
    where = failed[(..., *[None] * (value.ndim - failed.ndim))]
    return xp.where(where, xp.asarray(filler, value.dtype), value)
