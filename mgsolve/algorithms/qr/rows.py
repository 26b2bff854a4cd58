"""LAPACK's reflectors of a tall, skinny matrix in blocks of rows, where Q = I − V T Vᴴ.

That is the form in which such a QR is saved and loaded, since TSQR's tree depends on its blocks.
"""

from dataclasses import dataclass

import numpy as np

from mgsolve.algorithms import pblas
from mgsolve.algorithms.factored import SolvingFactors
from mgsolve.backends import backend_of
from mgsolve.backends.protocol import Array
from mgsolve.flow.record import Value, kernel
from mgsolve.flow.tiles import Tiles
from mgsolve.kernels import dense
from mgsolve.kernels.blas import gemm, trsm
from mgsolve.kernels.cholesky_qr import lu_with_signs
from mgsolve.kernels.householder import triangular_factor


@dataclass(frozen=True)
class RowQRFactors(SolvingFactors):
    """The Q and R of s A."""

    QR: Tiles
    """R with the reflectors below it. The first tile is n×n."""
    tau: list[Value]
    T: Value
    info: Value
    anorm: Value
    scales: Value

    @property
    def grid(self) -> Tiles:
        return self.QR


def triangle_of(QR: Tiles, tau: Value) -> Value:
    """T"""
    V = _reflectors(QR)
    return triangular_factor(_overlap(V, V), tau)


def apply(F: RowQRFactors, B: list[Value], trans: str) -> list[Value]:
    """op(Q) B"""
    V = _reflectors(F.QR)
    w = dense.product((trans + "N",), F.T, _overlap(V, B))
    return [gemm(b, v, w) for b, v in zip(B, V, strict=True)]


def reconstructed(Q: Tiles, r: Value) -> tuple[Tiles, Value]:
    """R with the reflectors, and tau, from the reduced Q and R, as LAPACK's orhr_col finds them."""
    head, u, tau = _head(Q[0, 0], r)
    options = {"side": "right", "lower": False}
    return pblas.each(Q, lambda i, _: trsm(Q[i, 0], u, **options) if i else head), tau


def _reflectors(QR: Tiles) -> list[Value]:
    return [_unit_lower(QR[0, 0]), *(QR[i, 0] for i in range(1, len(QR.row_spans)))]


def _overlap(V: list[Value], B: list[Value]) -> Value:
    """Vᴴ B"""
    return dense.add(*(dense.product(("CN",), v, b) for v, b in zip(V, B, strict=True)))


@kernel(small=True)
def _unit_lower(tile: Array) -> Array:
    return backend_of(tile).copy(tile, part="unit")


@kernel(outputs=3, small=True)
def _head(q: Array, r: Array) -> tuple[Array, Array, Array]:
    backend = backend_of(q)
    xp, lu, signs = backend.xp, backend.copy(q), backend.xp.empty(q.shape[:-1])
    for index in np.ndindex(q.shape[:-2]):
        signs[index] = lu_with_signs(lu[index])
    head = xp.where(xp.tri(q.shape[-1], k=-1, dtype=bool), lu, backend.lascl(r, signs[..., None]))
    return head, lu, backend.lascl(lu.diagonal(0, -2, -1).copy(), -signs)
