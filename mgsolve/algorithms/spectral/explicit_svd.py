"""What is done with an SVD whose vectors are plain matrices in tiles, as a loaded one's are."""

from mgsolve.algorithms import pblas
from mgsolve.algorithms.spectral.svd import SVDFactors
from mgsolve.backends import backend_of
from mgsolve.backends.protocol import Array
from mgsolve.flow.record import Value, kernel
from mgsolve.flow.tiles import Edges, Tiles
from mgsolve.kernels.safe_range import scales_of
from mgsolve.kernels.status import own


def record(U: Tiles, S: Value, Vh: Tiles, info: Value, s: Value) -> SVDFactors:
    """The record of a saved factor of a matrix that is not wide."""
    return SVDFactors(U, own(S), Vh, own(info), scales_of(s))


def left(F: SVDFactors, columns: Edges) -> Tiles:
    """The left singular vectors, all of which were saved."""
    return F.U


def solve(F: SVDFactors, B: list[Value], rcond: float, residuals: bool) -> list[Value]:
    """A⁺ B"""
    return _through(F, _reduced(F), F.Vh, "CC", B, rcond)


def solve_adjoint(F: SVDFactors, B: list[Value], rcond: float) -> list[Value]:
    """(Aᴴ)⁺ B"""
    return _through(F, F.Vh, _reduced(F), "NN", B, rcond)


def _reduced(F: SVDFactors) -> Tiles:
    return F.U if F.U.columns == F.Vh.rows else pblas.regrid(F.U, F.U.rows, F.Vh.rows)


def _through(
    F: SVDFactors, first: Tiles, last: Tiles, ops: str, B: list[Value], rcond: float
) -> list[Value]:
    """op(last) S⁺ op(first) B"""
    X = Tiles(first.rows if ops[0] == "C" else first.columns, (0, 1), first.dtype)
    X.values = {(i, 0): b for i, b in enumerate(B)}
    Y = pblas.product(first, X, ops[0] + "N", thin=True)
    Z = pblas.each(Y, lambda i, _: _divided(Y[i, 0], F.S, Y.rows[i], rcond))
    return list(pblas.product(last, Z, ops[1] + "N", thin=True).values.values())


@kernel(small=True)
def _divided(y: Array, s: Array, top: int, rcond: float) -> Array:
    backend = backend_of(y)
    s = backend.cast(s, float)
    inverses = backend.xp.where(s > rcond * s[..., :1], 1 / s, 0)
    return backend.lascl(y, inverses[..., top : top + y.shape[-2], None])
