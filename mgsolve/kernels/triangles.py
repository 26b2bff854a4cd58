"""Reduce the least-squares problem of each column of b, with its own rows, to a small triangle.

The triangle is the R of [A b], with each row times the root of its weight. It has the problem's
solution, residual and singular values, and the triangles of two sets of rows can be merged.

``a`` is (count, m, n), and ``b`` and the ``weights`` are (count, m, k). The problems are numbered
by matrix, and then by column.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from mgsolve.backends import backend_of
from mgsolve.backends.protocol import Array, on_gpu
from mgsolve.errors import NOT_FINITE
from mgsolve.kernels.fused import try_fused

_ZERO = -4000  # the exponent of what is zero, which is below that of anything else


class Triangles(NamedTuple):
    """Each field has an entry for each problem. A failed problem's triangle is zero."""

    r: Array
    """The triangles, of order n + 1. The last column is NaN where b held NaN or inf."""
    exponents: Array
    """The first n columns stand for themselves times 2 to the first, and the last to the second."""
    counts: Array
    """How many rows were kept."""
    info: Array
    """NOT_FINITE for NaN or inf in A, or else the first row with a bad weight, counting from 1."""


def triangles(a: Array, b: Array, *weights: Array, omit: bool, dtype: np.dtype) -> Triangles:
    """Reduce all problems. With ``omit``, each leaves out the rows where its b is NaN."""
    xp, total, n = backend_of(b).xp, len(b) * b.shape[-1], a.shape[-1]
    exponents, info = xp.zeros((total, 2), np.int32), xp.zeros(total, np.int32)
    if fused := try_fused("triangles", a, b, *weights, dtype=dtype, omit=omit):
        found = Triangles(fused[0], exponents, fused[1], info)
        exponents[found.counts == 0] = _ZERO
        chosen = xp.flatnonzero(xp.isnan(found.r[:, 0, 0]))
    else:
        r, counts = xp.empty((total, n + 1, n + 1), dtype), xp.empty(total, np.int64)
        found, chosen = Triangles(r, exponents, counts, info), xp.arange(total)
    for some, own in of_chosen(chosen, a, b, *weights, omit=omit, dtype=dtype):
        for whole, part in zip(found, own, strict=True):
            whole[some] = part
    return found


def of_chosen(
    chosen: Array, a: Array, b: Array, *weights: Array, omit: bool, dtype: np.dtype
) -> Iterator[tuple[Array, Triangles]]:
    """Yield the ``chosen`` problems in slices, with their triangles. Each gets a copy of its A."""
    backend, (_, m, n), k = backend_of(b), a.shape, b.shape[-1]
    length = max(slice_entries(b) // ((m + n + 1) * (n + 1)), 1)
    for first in range(0, len(chosen), length):
        some = chosen[first : first + length]
        matrices, columns = some // k, some % k
        ab = backend.empty((len(some), m, n + 1), dtype)
        ab[..., :n] = backend.cast(a[matrices] if len(a) > 1 else a, dtype)
        ab[..., n] = backend.cast(b[matrices, :, columns], dtype)
        own = (backend.cast(w[matrices, :, columns], float) for w in weights)
        yield some, _weighted(ab, *own, omit=omit)


def merge(parts: list[Triangles]) -> Triangles:
    """The triangles of the rows of all these ``parts`` together."""
    xp, order = backend_of(parts[0].r).xp, parts[0].r.shape[-1]
    exponents, info = xp.stack([x.exponents for x in parts]).max(0), parts[0].info
    ab = backend_of(info).empty((len(info), len(parts) * order, order), parts[0].r.dtype)
    for i, part in enumerate(parts):
        block = ab[:, i * order : (i + 1) * order]
        block[...] = part.r
        _scale_columns(block, part.exponents - exponents)
        info = xp.where(info == 0, part.info, info)
    return _reduce(ab, None, exponents, sum(x.counts for x in parts), info)


def slice_entries(like: Array) -> int:
    """How many entries to work on at a time: enough to fill a GPU, or few enough for a cache."""
    return 1 << (24 if on_gpu(like) else 17)


def power_factors(exponents: Array) -> tuple[Array, Array]:
    """Two numbers whose product is 2 ^ exponents, which may itself be too large for a number."""
    xp = backend_of(exponents).xp
    exponents = xp.clip(exponents, -2044, 2044).astype(np.int32)
    return xp.ldexp(1.0, exponents // 2), xp.ldexp(1.0, exponents - exponents // 2)


def _weighted(ab: Array, weights: Array = None, *, omit: bool) -> Triangles:
    xp, (count, m, _) = backend_of(ab).xp, ab.shape
    kept = ~xp.isnan(ab[..., -1]) if omit else xp.ones((count, m), bool)
    info, exponents, roots = xp.zeros(count, np.int32), xp.zeros((count, 2), np.int32), None
    if weights is not None and m:
        bad = kept & ~((weights >= 0) & (weights < np.inf))
        info = xp.where(bad.any(-1), bad.argmax(-1) + 1, 0).astype(np.int32)
        kept &= ~bad & (weights != 0)
        roots = xp.sqrt(xp.where(kept, weights, 0))
        exponents += xp.frexp(roots.max(-1, keepdims=True))[1]
        roots = xp.ldexp(roots, -exponents[:, :1])
    xp.copyto(ab.swapaxes(1, 2), 0, where=~kept[:, None])
    return _reduce(ab, roots, exponents, kept.sum(-1), info)


def _reduce(ab: Array, roots: Array, exponents: Array, counts: Any, info: Array) -> Triangles:
    """Screen and scale ``ab``, multiply its rows by the ``roots``, if any, and factor it."""
    backend, (count, _, order) = backend_of(ab), ab.shape
    xp, sums = backend.xp, backend.column_sums(ab)
    sizes = xp.stack([sums[:, :-1].sum(-1), sums[:, -1]], -1)
    broken = xp.isnan(sizes)
    info = xp.where(broken[:, 0] & (info == 0), np.int32(NOT_FINITE), info)
    if broken.any() or info.any():
        ab[info != 0] = 0
        ab[..., -1][broken[:, 1]] = 0
    own = xp.where(sizes > 0, xp.frexp(xp.minimum(sizes, np.finfo(float).max))[1], _ZERO)
    _scale_columns(ab, -own)
    if roots is not None:
        ab *= roots[..., None]
    if count == 1:
        ab = backend.copy(backend.streaming_tsqr(ab[0], order - 1)[None])
    backend.geqrf(ab)
    r = xp.zeros((count, order, order), ab.dtype)
    r[:, : ab.shape[1]] = xp.triu(ab[:, :order])
    xp.copyto(r[..., -1], np.nan, where=broken[:, 1:])
    return Triangles(r, (exponents + own).astype(np.int32), counts, info)


def _scale_columns(ab: Array, exponents: Array) -> None:
    columns = ab.swapaxes(1, 2)
    for factors in power_factors(exponents):
        columns[:, :-1] *= factors[:, :1, None]
        columns[:, -1] *= factors[:, 1:]
