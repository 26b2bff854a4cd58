"""Split a Hermitian matrix into its invariant subspaces below and above a shift near the median."""

import math
from dataclasses import dataclass

import numpy as np

from mgsolve.algorithms import pblas
from mgsolve.algorithms.factored import norm
from mgsolve.algorithms.qr import blocked
from mgsolve.algorithms.qr import operations as qr
from mgsolve.algorithms.spectral import lanczos, qdwh
from mgsolve.flow.record import Value
from mgsolve.flow.retile import even_edges
from mgsolve.flow.schedule import Schedule
from mgsolve.flow.steering import now
from mgsolve.flow.tiles import Structure, Tiles
from mgsolve.kernels.dense import axpby
from mgsolve.kernels.tiles import noise

_LANCZOS_STEPS = 40
_PLACES = 0.5, 0.3, 0.8, 0.1  # in the gap between two Ritz values, for each attempt


@dataclass(frozen=True)
class Division:
    tile: int
    base_case: int
    """The largest order that is solved in one call."""
    schedule: Schedule


def split(A: Tiles, mean: float, how: Division) -> list[tuple[Tiles, Tiles]] | None:
    """For each subspace, from the lower, a basis V and Vᴴ A V. It is None if every attempt fails.

    ``mean`` is that of the eigenvalues. What the split leaves out is checked.
    """
    n, anorm = A.rows[-1], pblas.frobenius(A)
    limit = (20 + 5 * math.sqrt(n)) * np.finfo(A.dtype).eps * now(anorm).item()
    for attempt in range(len(_PLACES)):
        if not (bases := _bases(pblas.shifted(A, -mean), anorm, how, attempt)):
            continue
        images = [pblas.product(A, V) for V in bases]
        if now(pblas.frobenius(pblas.product(bases[1], images[0], "CN"))).item() <= limit:
            pairs = zip(bases, images, strict=True)
            return [(V, pblas.product(V, AV, "CN", Structure.HERMITIAN)) for V, AV in pairs]
        del bases, images
    return None


def choose_shift(A: Tiles, anchor: Value, how: Division, attempt: int) -> tuple[float, float]:
    """A shift with about half of the eigenvalues below it, and its distance from the furthest.

    Lanczos's process gives a quadrature rule for the spectrum. A point between two of its nodes has
    eigenvalues on both sides, and keeps away from any that is much repeated.
    """
    n, state = A.rows[-1], None
    v = lanczos.normalize(noise(anchor, (n, 1), A.dtype, attempt))
    for _ in range(min(max(n // 4, 2), _LANCZOS_STEPS)):
        image = pblas.product(A, pblas.in_rows(v, A, 1), thin=how.schedule.workers > 1)
        state = lanczos.extend(state, v, *image.values.values())
        v = lanczos.following(state)
    small = now(lanczos.projection(state))
    nodes, vectors = np.linalg.eigh(small.reshape(small.shape[-2:]))
    below, gaps = np.cumsum(abs(vectors[0]) ** 2)[:-1], np.diff(nodes)
    k = np.where(gaps > 1e-5 * gaps.sum(), abs(below - 0.5), np.inf).argmin()
    shift = float(nodes[k] + _PLACES[attempt] * gaps[k])
    return shift, float(abs(nodes - shift).max())


def _bases(A: Tiles, anchor: Value, how: Division, attempt: int) -> list[Tiles] | None:
    n, (shift, radius) = A.rows[-1], choose_shift(A, anchor, how, attempt)
    scale = 1 / (1.05 * radius)
    X = pblas.each(A, lambda i, j: axpby(A[i, j], times=scale, shift=-shift * scale * (i == j)))
    if not (sign := qdwh.orthogonalize(X, guess=0.02 / n)):
        return None
    below = round((n - now(pblas.trace(sign)).item()) / 2)
    if not 0 < below < n:
        return None
    # Two steps of subspace iteration find the smaller subspace. The rest of Q spans the other.
    rank, side = min(below, n - below), -1 if below <= n - below else 1
    small = even_edges(rank, how.tile)
    large = tuple(rank + x for x in even_edges(n - rank, how.tile))
    width = max(min(how.tile, 2 * how.tile**2 // n), 1)

    def sample(i: int, j: int) -> Value:
        shape = A.rows[i + 1] - A.rows[i], small[j + 1] - small[j]
        return noise(anchor, shape, A.dtype, (attempt, i, j, 1))

    F = _project(sign, side, pblas.build(A.rows, small, A, sample), width)
    F = _project(sign, side, _columns_of_q(F, A, small, width), width)
    return [_columns_of_q(F, A, edges, width) for edges in (small, large)][::-side]


def _project(sign: Tiles, side: int, V: Tiles, width: int) -> qr.QRFactors:
    """The QR factor of (I + side · sign) V."""
    Y = pblas.product(sign, V)
    Y.values = pblas.each(V, lambda i, j: axpby(V[i, j], Y[i, j], plus=side)).values
    Y = pblas.regrid(Y, (0, V.rows[-1]), even_edges(V.columns[-1], width))
    return blocked.factor(Y, norm(Y))


def _columns_of_q(F: qr.QRFactors, A: Tiles, edges: tuple[int, ...], width: int) -> Tiles:
    first = edges[0]
    Q = qr.orthogonal(F, tuple(first + x for x in even_edges(edges[-1] - first, width)))
    return pblas.regrid(Q, A.rows, edges)
