"""SciPy's ``assume_a``: the matrix that only some of an array's entries stand for."""

import math
from typing import Any

import dask.array as da
from dask.array.core import normalize_chunks
from dask.layers import ArraySliceDep

from mgsolve import checks, operands
from mgsolve.backends import backend_of
from mgsolve.backends.protocol import Array

_SHORT = {"general": "gen", "positive definite": "pos", "symmetric": "sym", "hermitian": "her"}
_BANDS = {  # the lowest and the highest diagonal that is read
    "diagonal": (0, 0),
    "tridiagonal": (-1, 1),
    "lower triangular": (-math.inf, 0),
    "upper triangular": (0, math.inf),
}


def structure(assume_a: Any) -> str:
    """One name for each kind of matrix. SciPy finds a band's width itself, so it reads all."""
    if assume_a is None:
        return "gen"
    checks.option("assume_a", assume_a, (*_SHORT.values(), *_SHORT, *_BANDS, "banded"))
    return "gen" if assume_a == "banded" else _SHORT.get(assume_a, assume_a)


def written_out(a: da.Array, kind: str, lower: bool = False, unit: bool = False) -> da.Array:
    """The general matrix that ``a`` stands for. Its other entries have no effect, even if NaN.

    With ``unit``, a band or a triangle gets ones on its diagonal.
    """
    if kind == "gen" or not a.size:
        return a
    if kind not in _BANDS and a.chunks[-2] != a.chunks[-1]:
        side = math.isqrt(max(a.chunks[-2]) * max(a.chunks[-1]))
        a = operands.rechunked(a, (*a.chunks[:-2], *normalize_chunks(side, a.shape[-2:])))
    axes = *batch, row, column = tuple(range(a.ndim))
    given = ArraySliceDep(a.chunks[-2:]), (row, column), a, axes
    how = {"meta": a._meta, "align_arrays": False}
    if kind in _BANDS:
        return da.blockwise(_band, axes, *given, band=_BANDS[kind], unit=unit, **how)
    mirror = a, (*batch, column, row)
    return da.blockwise(
        _mirrored, axes, *given, *mirror, lower=lower, hermitian=kind != "sym", **how
    )


def _positions(span: tuple[slice, slice], like: Array) -> tuple[Array, Array]:
    """The row and the column of each entry of a chunk, in the whole matrix."""
    rows, columns = (backend_of(like).xp.arange(x.start, x.stop) for x in span)
    return rows[:, None], columns


def _band(
    span: tuple[slice, slice], chunk: Array, *, band: tuple[float, float], unit: bool
) -> Array:
    (i, j), xp = _positions(span, chunk), backend_of(chunk).xp
    chunk = xp.where(i == j, xp.ones((), chunk.dtype), chunk) if unit else chunk
    return xp.where((j >= i + band[0]) & (j <= i + band[1]), chunk, xp.zeros((), chunk.dtype))


def _mirrored(
    span: tuple[slice, slice], chunk: Array, opposite: Array, *, lower: bool, hermitian: bool
) -> Array:
    (i, j), backend = _positions(span, chunk), backend_of(chunk)
    mirror = opposite.swapaxes(-1, -2)
    if conjugate := hermitian and chunk.dtype.kind == "c":
        mirror = backend.cast(mirror, chunk.dtype, conjugate=True)
    full = backend.xp.where(i >= j if lower else i <= j, chunk, mirror)
    if conjugate:
        backend.xp.copyto(full.imag, 0, where=i == j)
    return full
