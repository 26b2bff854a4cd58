"""``dask.array``'s functions, with Dask's signatures, defaults, signs and chunks.

Each returns NotImplemented for operands that it leaves to Dask.
"""

import math
import warnings
from collections.abc import Iterable
from typing import Any

import dask.array as da
import numpy as np
from dask.layers import ArraySliceDep

from mgsolve import checks, least_squares, operands, products, settings
from mgsolve.acceleration.served import serves
from mgsolve.acceleration.signs import with_signs
from mgsolve.backends import backend_of, move
from mgsolve.backends.protocol import Array
from mgsolve.capacity import capacity
from mgsolve.errors import AS_NUMPY
from mgsolve.factors.lu import LU
from mgsolve.linalg import factorizations, singular_values, systems
from mgsolve.structured import written_out

_Axis = tuple[int, ...] | None


def cholesky(a: Any, lower: bool = False) -> Any:
    if not serves(a):
        return NotImplemented
    L = factorizations.cholesky(a)
    return _like(L if lower else operands.transposed(L, conjugate=True), a)


def inv(a: Any) -> Any:
    return _like(systems.inv(a), a) if serves(a) else NotImplemented


def solve(a: Any, b: Any, sym_pos: bool | None = None, assume_a: str = "gen") -> Any:
    if not serves(a, b):
        return NotImplemented
    if sym_pos is not None:
        message = 'The sym_pos keyword is deprecated in Dask; pass assume_a="pos" instead.'
        warnings.warn(message, FutureWarning, stacklevel=3)
    return _like(systems.solve(a, b, assume_a=assume_a, sym_pos=sym_pos, lower=True), b)


def solve_triangular(a: Any, b: Any, lower: bool = False) -> Any:
    if not serves(a, b):
        return NotImplemented
    return _like(systems.solve_triangular(a, b, lower=bool(lower)), b)


def lu(a: Any) -> Any:
    """``(p, l, u)`` with a = p l u."""
    if not serves(a):
        return NotImplemented
    f, (m, n), rows = LU(a), a.shape[-2:], a.chunks[-2]
    packed, axes = _like(f.lu, a), tuple(range(a.ndim))
    order = f.piv.map_blocks(_row_order, m, chunks=(*f.piv.chunks[:-1], m), meta=f.piv._meta)
    p = da.blockwise(
        _permutation,
        axes,
        *(ArraySliceDep((rows, rows)), axes[-2:], order, (*axes[:-2], -1)),
        np.finfo(f.dtype).dtype,
        None,
        new_axes=dict.fromkeys(axes[-2:], rows),
        concatenate=True,
        align_arrays=False,
        meta=packed._meta.real,
    )
    lower = written_out(packed[..., :m], "lower triangular", unit=True)
    return p, lower, written_out(packed[..., :n, :], "upper triangular")


def qr(a: Any) -> Any:
    if not serves(a, table=True):
        return NotImplemented
    q, r = factorizations.qr(a, errors=AS_NUMPY)
    return _chunked(q, a.chunks[-2], None), _chunked(r, None, a.chunks[-1])


def sfqr(data: Any, name: str | None = None) -> Any:
    return qr(data) if name is None else NotImplemented


def tsqr(data: Any, compute_svd: bool = False, _max_vchunk_size: int | None = None) -> Any:
    """Dask's gives a square Vh for a wide matrix too."""
    if not serves(data, table=True) or data.ndim < 2:
        return NotImplemented
    if not compute_svd:
        return qr(data)
    return svd(data, coerce_signs=False, full_matrices=data.shape[-2] < data.shape[-1])


def svd(a: Any, coerce_signs: bool = True, full_matrices: bool = False) -> Any:
    """With ``coerce_signs`` each right singular vector has a sum that is not negative.

    Dask takes NumPy's SVD for NumPy chunks, and that computes in double precision.
    """
    if not serves(a, table=True) or a.ndim < 2:
        return NotImplemented
    dtype = checks.working_dtype(a=a)
    work = a if operands.holds_cupy(a) else operands.cast(a, np.result_type(dtype, float))
    u, s, vh = singular_values.svd(work, bool(full_matrices))
    u, s, vh = map(operands.cast, (u, s, vh), (dtype, np.finfo(dtype).dtype, dtype))
    u, vh = _chunked(u, a.chunks[-2], None), _chunked(vh, None, a.chunks[-1])
    if coerce_signs:
        sums = vh.real.sum(-1)
        u, vh = with_signs(u, sums, -1), with_signs(vh, sums, -2)
    return u, s, vh


def lstsq(a: Any, b: Any) -> Any:
    """Dask gives the residuals of a square system too."""
    if not serves(a, b, table=True):
        return NotImplemented
    x, residuals, rank, s = least_squares.lstsq(a, b)
    if not residuals.shape[-1]:
        residuals = least_squares.residual_squares(a, b, x)
    return x, residuals, rank.astype(int), s


def matmul(a: Any, b: Any) -> Any:
    """Only floating-point products with a split matrix gain from mgsolve."""
    split = any(
        isinstance(x, da.Array) and x.ndim > 1 and max(x.numblocks[-2:]) > 1 for x in (a, b)
    )
    arrays = all(hasattr(x, "dtype") and math.isfinite(x.size) for x in (a, b))
    if not (split and arrays and serves(a, b) and np.result_type(a.dtype, b.dtype).kind in "fc"):
        return NotImplemented
    try:
        c = products.matmul(a, b)
    except ValueError:  # Dask has no limits, and has its own words for bad shapes.
        return NotImplemented
    kept = [(x, axis) for x, axis in ((a, -2), (b, -1)) if x.ndim > 1]
    return _chunked(c, *(x.chunks[axis] if isinstance(x, da.Array) else None for x, axis in kept))


def tensordot(lhs: Any, rhs: Any, axes: Any = 2) -> Any:
    """A sum over one axis of two matrices or vectors, as ``dot`` asks for, is a product."""
    if not (serves(lhs, rhs) and {getattr(x, "ndim", 0) for x in (lhs, rhs)} <= {1, 2}):
        return NotImplemented
    pair = axes if isinstance(axes, Iterable) else (range(-axes, 0), range(axes))
    left, right = map(np.atleast_1d, pair)
    if len(left) != 1 or len(right) != 1 or not {*left, *right} <= {-2, -1, 0, 1}:
        return NotImplemented
    return matmul(lhs if left[0] % 2 else lhs.T, rhs.T if right[0] % 2 else rhs)


LINALG = cholesky, inv, lstsq, lu, qr, sfqr, solve, solve_triangular, svd, tsqr
PRODUCTS = matmul, tensordot


def _like(result: da.Array, operand: Any) -> da.Array:
    return _chunked(result, *operand.chunks[-2:]) if isinstance(operand, da.Array) else result


def _chunked(result: da.Array, *core: _Axis) -> da.Array:
    """``result`` with these chunks along its last axes. None keeps an axis as it is."""
    first = result.ndim - len(core)
    pairs = zip(result.chunks[first:], core, strict=True)
    chunks = (*result.chunks[:first], *(new or own for own, new in pairs))
    if chunks == result.chunks:
        return result
    alone = capacity(settings.device(), fresh=False).workers == 1
    return operands.rechunked_result(result, chunks, alone)


def _row_order(piv: Array, m: int) -> Array:
    """Which row of the matrix is in each place after LAPACK's swaps."""
    swaps = move(piv, gpu=False).reshape(-1, piv.shape[-1])
    order, each = np.tile(np.arange(m, dtype=piv.dtype), (len(swaps), 1)), np.arange(len(swaps))
    for i, other in enumerate(swaps.T):
        order[each, i], order[each, other] = order[each, other], order[each, i]
    return backend_of(piv).xp.asarray(order.reshape(*piv.shape[:-1], m))


def _permutation(span: tuple[slice, slice], order: Array, dtype: np.dtype) -> Array:
    rows = backend_of(order).xp.arange(span[0].start, span[0].stop)
    return (rows[:, None] == order[..., None, span[1]]).astype(dtype)
