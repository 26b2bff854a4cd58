"""Turn records into the arrays of the mathematics, in LAPACK's terms, and arrays into records.

The arrays are the factors of s A for a power of two s, which is 1 unless A is extremely scaled.
"""

import itertools
from dataclasses import replace
from typing import Any

import numpy as np

from mgsolve.algorithms import condition, pblas
from mgsolve.algorithms.cholesky import CholeskyFactors
from mgsolve.algorithms.factored import norm
from mgsolve.algorithms.lu import LUFactors
from mgsolve.algorithms.triangular import block_columns
from mgsolve.backends import backend_of
from mgsolve.backends.protocol import Array
from mgsolve.flow.record import Value, kernel
from mgsolve.flow.tiles import Tiles
from mgsolve.kernels.cuts import concatenate, diagonal, stack
from mgsolve.kernels.cuts import rows as cut
from mgsolve.kernels.safe_range import rescale, scales_of
from mgsolve.kernels.status import first_failure, first_zero, own
from mgsolve.kernels.tiles import constant


def scale(F: Any) -> Value:
    """The number s of each matrix."""
    return rescale(constant(F.info, 1, (), float), F.scales, 1)


def at_common_scale(F: Any, reader: Any) -> Any:
    """What the ``reader`` would give for the factors of s A."""
    return reader(replace(F, scales=None if F.scales is None else _without_s(F.scales)))


def cholesky_record(
    L: Tiles, info: Value, s: Value, anorm: Value, jitter: Value
) -> CholeskyFactors:
    """The record of a saved factor."""
    return CholeskyFactors(pblas.filled(L), own(info), own(anorm), scales_of(s), own(jitter))


def lu_record(LU: Tiles, piv: Value, info: Value, s: Value, anorm: Value) -> LUFactors:
    """The record of a saved factor. Its first step takes all the swaps."""
    m = LU.rows[-1]
    steps = sum(not k or start < m for k, start in enumerate(LU.columns[:-1]))
    pivots, order, unchanged = _orders(piv, m)
    return LUFactors(
        LU, [pivots], [order] + [unchanged] * (steps - 1), own(info), own(anorm), scales_of(s)
    )


def given_cholesky(L: Tiles) -> CholeskyFactors:
    """The record of a user's triangle, whose diagonal may have any signs."""
    diagonals = [diagonal(L[k, k], 0) for k in range(L.count)]
    X = pblas.each(
        L, lambda i, j: _with_positive_diagonal(L[i, j], diagonals[j], i == j, first=not i)
    )
    X.diagonal_filled = True
    info = first_failure(norm(X), first_zero(concatenate(*diagonals)))
    return CholeskyFactors(X, info, constant(info, 1, (), float))


def given_lu(LU: Tiles, piv: Value) -> LUFactors:
    """The record of a user's L, U and pivots."""
    pivots = concatenate(*(diagonal(panel, start) for panel, start in block_columns(LU)))
    info = first_failure(norm(LU), first_zero(pivots))
    ones = constant(info, 1, (), float)
    return lu_record(LU, piv, info, ones, ones)


def with_estimated_norm(F: Any, reader: Any) -> Value:
    """What the ``reader`` gives once the norm has been estimated from products with the factors."""
    if isinstance(F, CholeskyFactors):
        factors = [(F.L, "C"), (F.L, "N")]
    else:  # The swaps do not change the 1-norm.
        factors = [(_factor_of(F.LU, lower), "N") for lower in (False, True)]
    adjoints = [(X, "C" if op == "N" else "N") for X, op in factors[::-1]]

    def times(steps: list[tuple[Tiles, str]]) -> Any:
        def apply(_: Any, B: list[Value]) -> list[Value]:
            for X, op in steps:
                B = _times(X, op, B, F.grid.rows)
            return B

        return apply

    inverse = condition.rcond(F, times(factors), times(adjoints))
    return reader(replace(F, anorm=_reciprocal(inverse, F.scales)))


def _factor_of(LU: Tiles, lower: bool) -> Tiles:
    return pblas.each(LU, lambda _, j: _triangle(LU[0, j], LU.columns[j], lower))


def _times(X: Tiles, op: str, B: list[Value], rows: tuple[int, ...]) -> list[Value]:
    """op(X) B, where B and the result are cut at ``rows``."""
    whole, inner = stack(*B), X.columns if op == "N" else X.rows
    V = Tiles(inner, (0, 1), X.dtype)
    V.values = {(i, 0): cut(whole, *span) for i, span in enumerate(V.row_spans)}
    whole = stack(*pblas.product(X, V, op + "N", thin=True).values.values())
    return [cut(whole, *span) for span in itertools.pairwise(rows)]


@kernel(small=True)
def _without_s(scales: Any) -> Any:
    return scales and (backend_of(scales[0]).xp.ones_like(scales[0]), scales[1])


@kernel(small=True)
def _reciprocal(x: Array, scales: Any) -> Array:
    """The norm of s A, from the reciprocal of that of s A D."""
    return 1 / x if scales is None or scales[1] is None else 1 / x / scales[1][..., 0]


@kernel(outputs=3, small=True)
def _orders(piv: Array, m: int) -> tuple[Array, Array, Array]:
    """The pivots, the order of the rows after them, and the order without them."""
    backend = backend_of(piv)
    if ((piv < backend.xp.arange(piv.shape[-1])) | (piv >= m)).any():
        raise ValueError(
            f"piv must hold LAPACK's swaps counted from 0, with i ≤ piv[i] < {m}, as LU.piv and "
            "scipy.linalg.lu_factor give them. Subtract 1 from PyTorch's or LAPACK's own."
        )
    pivots = piv.astype(np.int32, order="C")
    return pivots, backend.permutation(pivots, m), backend.permutation(pivots[..., :0], m)


@kernel()
def _with_positive_diagonal(tile: Array, d: Array, on_diagonal: bool, first: bool) -> Array:
    """Turn the columns by the phases of ``d``, which leaves L Lᴴ as it is."""
    backend = backend_of(tile)
    xp, out = backend.xp, backend.copy(tile, part="lower" if on_diagonal else "full")
    if (
        first
        and (xp.triu(tile != 0, 1).any((-2, -1)) & ~xp.tril(tile != 0, -1).any((-2, -1))).any()
    ):
        raise ValueError(
            "L is upper triangular, as SciPy's factors are by default; pass upper=True."
        )
    if not ((d.real >= 0) & (d.imag == 0)).all():
        out *= xp.where(d == 0, 1, d.conj() / abs(d))[..., None, :]
        out = backend.copy(out, part="hermitian") if on_diagonal else out
    return out


@kernel()
def _triangle(panel: Array, start: int, lower: bool) -> Array:
    """A block column of L, or of U."""
    xp, (m, n) = backend_of(panel).xp, panel.shape[-2:]
    below = xp.tri(m, n, -start - 1, bool)
    return (
        xp.where(below, panel, xp.eye(m, n, -start, panel.dtype))
        if lower
        else xp.where(below, 0, panel)
    )
