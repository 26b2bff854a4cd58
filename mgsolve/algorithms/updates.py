"""A new Cholesky factor from an old one in O(n²k), for k more rows or a change of rank k.

Neither knows the new matrix's norm. The record's is then 1, and serves only to mark NaN.
"""

from dataclasses import replace
from typing import Any

from mgsolve.algorithms import cholesky, pblas, triangular
from mgsolve.algorithms.cholesky import CholeskyFactors
from mgsolve.algorithms.factored import norm
from mgsolve.backends import backend_of
from mgsolve.backends.protocol import Array
from mgsolve.flow.record import Value, kernel
from mgsolve.flow.tiles import Edges, Structure, Tiles
from mgsolve.kernels import gathering
from mgsolve.kernels.blas import gemm, herk
from mgsolve.kernels.cuts import triangular_part
from mgsolve.kernels.dense import adjoint_copy
from mgsolve.kernels.safe_range import rescale_rows
from mgsolve.kernels.status import first_failure, no_failures, own, shifted
from mgsolve.kernels.tiles import constant

_WIDTH = 16  # columns of v, which one pass over L takes


def extend(F: CholeskyFactors, cross: Tiles, corner: Tiles, edges: Edges) -> CholeskyFactors:
    """The factor of [[A, cross], [crossᴴ, corner]] in tiles that begin with F's."""
    L, n, count = F.L, F.L.rows[-1], F.L.count
    scales = _lengthened(F.scales, edges[-1]) if F.scales is not None else None
    joined = (*L.rows, *(n + x for x in corner.rows[1:]))
    J = Tiles(joined, joined, L.dtype, Structure.LOWER, values=dict(L.values))
    for i in range(cross.count):  # L21 = crossᴴ L⁻ᴴ
        column = [rescale_rows(cross[j, i], scales, 0, 1) for j in range(count)]
        for j, tile in enumerate(triangular.solve(L, column)):
            J[count + i, j] = adjoint_copy(tile)
    S = pblas.each(corner, lambda i, j: rescale_rows(corner[i, j], scales, 0, 1))
    for i, j in S.positions():  # corner − L21 L21ᴴ
        left, right = ([J[count + row, k] for k in range(count)] for row in (i, j))
        pairs = gathering.pairs(left, right)
        S[i, j] = herk(S[i, j], *left) if i == j else gemm(S[i, j], *pairs, transb="C")
    G = cholesky.factor(S, norm(S))
    for (i, j), tile in G.L.values.items():
        J[count + i, count + j] = tile
    X = replace(pblas.regrid(J, edges, edges), diagonal_filled=True)
    if n not in edges or not n:  # The last of the old tiles has been joined with the first new one.
        X[count - 1, count - 1] = triangular_part(X[count - 1, count - 1], lower=True)
    return _renewed(F, X, _first(F.info, G.info, start=n), scales)


def update(F: CholeskyFactors, V: Tiles, sign: int) -> CholeskyFactors:
    """The factor of A + sign · V Vᴴ, by reflections that take V into L."""
    L, codes = replace(F.L, placed=True, values=dict(F.L.values)), []
    v = [rescale_rows(V[i, 0], F.scales, 0, 1 / 2) for i in range(L.count)]
    for j in range(L.count):
        L[j, j], reflectors, code = _tplqt(L[j, j], v[j], sign, L.rows[j])
        codes.append(code)
        for i in range(j + 1, L.count):
            L[i, j], v[i] = _tpmlqt(L[i, j], v[i], reflectors, sign)
    scales = _lengthened(F.scales, L.rows[-1]) if F.scales is not None else None
    return _renewed(F, L, _first(F.info, first_failure(norm(V), *codes), start=0), scales)


def _renewed(F: CholeskyFactors, L: Tiles, info: Value, scales: Value) -> CholeskyFactors:
    """Its small values are its own, since an old one would keep all that was made with it."""
    jitter = None if F.jitter is None else own(F.jitter)
    return CholeskyFactors(L, info, constant(info, 1, (), float), scales, jitter)


@kernel(outputs=3)
def _tplqt(tile: Array, v: Array, sign: int, start: int) -> tuple[Array, Any, Array]:
    backend, info = backend_of(tile), no_failures(tile)
    lower, work = backend.copy(tile), backend.copy(v)
    reflectors = tuple(backend.tplqt(lower, work[..., x], sign, info) for x in _passes(v))
    return lower, reflectors, shifted(info, start)


@kernel(outputs=2)
def _tpmlqt(tile: Array, v: Array, reflectors: Any, sign: int) -> tuple[Array, Array]:
    backend = backend_of(tile)
    lower, work = backend.copy(tile), backend.copy(v)
    for each, columns in zip(reflectors, _passes(v), strict=True):
        backend.tpmlqt(each, lower, work[..., columns], sign)
    return lower, work


def _passes(v: Array) -> list[slice]:
    return [slice(first, first + _WIDTH) for first in range(0, v.shape[-1] * bool(v.size), _WIDTH)]


@kernel(small=True)
def _first(old: Array, new: Array, start: int) -> Array:
    return backend_of(old).xp.where(old == 0, shifted(new, start), old)


@kernel(small=True)
def _lengthened(scales: Any, n: int) -> Any:
    """The scales for a matrix of order n. All entries of a Cholesky factor's D are the same."""
    if scales is None or scales[1] is None:
        return scales
    return scales[0], scales[1][..., :1].repeat(n, axis=-1)
