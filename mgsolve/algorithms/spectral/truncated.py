"""The k largest singular triplets of an A that is not wide, by a restarted block Krylov method.

Each step takes the SVD of A V, and adds the residuals Aᴴ u − s v to V. In exact arithmetic that is
block Lanczos bidiagonalization.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mgsolve.algorithms import pblas, safe_range
from mgsolve.algorithms.factored import Factorization
from mgsolve.algorithms.spectral import subspace
from mgsolve.flow.record import Value
from mgsolve.flow.schedule import Schedule
from mgsolve.flow.steering import now, steered
from mgsolve.flow.tiles import Tiles
from mgsolve.kernels.cuts import block
from mgsolve.kernels.dense import adjoint_copy
from mgsolve.kernels.safe_range import is_set, is_suspect, rescale
from mgsolve.kernels.status import code, column_sums
from mgsolve.kernels.tiles import noise

_BLOCKS_KEPT = 3
_MOST_STEPS, _PATIENCE = 500, 20


@dataclass(frozen=True)
class TruncatedSVDFactors(Factorization):
    """The k largest singular triplets of A itself."""

    U: Tiles
    S: Value = None
    Vh: Value = None
    residuals: Value = None
    """Each triplet's residual, over the largest singular value."""
    info: Value = None


class Tolerance(NamedTuple):
    """Bounds on a residual. It may be ``own`` times its own value, or these times the largest."""

    aim: float
    enough: float
    """What passes once the iteration no longer gains."""
    own: float = 0

    @classmethod
    def default(cls, m: int, dtype: np.dtype) -> "Tolerance":
        """√eps of each value, down to the rounding errors of a product with m rows."""
        eps = float(np.finfo(dtype).eps)
        return cls(4 * eps, min((50 + 10 * math.sqrt(m)) * eps, math.sqrt(eps)), math.sqrt(eps))


def width(k: int, n: int) -> int:
    """The number of vectors in a block. The spare ones widen the gap that drives convergence."""
    return min(k + max(k // 4, 8), n)


def factor(A: Tiles, k: int, tol: Tolerance, seed: int, schedule: Schedule) -> TruncatedSVDFactors:
    result = TruncatedSVDFactors(Tiles.awaited(A.rows, (0, k), A.dtype))
    return steered(_factor, schedule, result, A, k=k, tol=tol, seed=seed, thin=not schedule.alone)


def _factor(A: Tiles, k: int, tol: Tolerance, seed: int, thin: bool) -> TruncatedSVDFactors:
    n, size, heights = A.columns[-1], width(k, A.columns[-1]), [b - a for a, b in A.row_spans]
    start = noise(code(A[0, 0], 0, matrices=True), (n, size), A.dtype, seed)
    new, V, kept, history = subspace.fresh(start), list[Value](), 0, list[float]()
    W: list[list[Value]] = [[] for _ in heights]
    images, scales = _times(A, new, size, thin), None
    if now(is_suspect(*map(column_sums, images), dtype=A.dtype)):
        A, _, scales = safe_range.in_range(A)
        images = _times(A, new, size, thin) if now(is_set(scales)) else images
    while True:
        count = min(kept + size, n)
        factors = (subspace.orthogonalize(*old, z) for old, z in zip(W, images, strict=True))
        Q, R = zip(*factors, strict=True)
        kept = min(count, _BLOCKS_KEPT * size)
        left, S, right, info = subspace.ritz(*R, keep=kept)
        tops = np.cumsum([0, *(min(height, count) for height in heights)]).tolist()
        U = [subspace.rotate(left, q, top=top) for q, top in zip(Q, tops, strict=False)]
        V, W = [subspace.rotate(right, *V, new)], [[subspace.weigh(u, S)] for u in U]
        back = pblas.product(A, _leading(U, A, size), "CN", thin=thin)
        r, lengths = subspace.residuals(V[0], S, *back.values.values())
        lengths = subspace.leading(lengths, k)
        shortfalls = now(subspace.shortfalls(lengths, S, tol.aim, tol.own))
        history.append(float(np.fmax.reduce(shortfalls, None, initial=0)))
        earlier, latest = history[:-_PATIENCE], history[-_PATIENCE:]
        stuck = earlier and min(latest) > 0.9 * min(earlier)
        if history[-1] <= 1 or count == n or stuck or len(history) == _MOST_STEPS:
            break
        new = subspace.fresh(r, *V)
        images = _times(A, new, min(size, n - kept), thin)
    # A v = s u by construction, but for the rounding errors of all the restarts.
    best, found = block(V[0], (0, n, 0, k)), _leading(U, A, k)
    pairs = zip(_times(A, best, k, thin), found.values.values(), strict=True)
    lengths = subspace.larger(lengths, *(subspace.misses(image, u, S) for image, u in pairs))
    info = subspace.verdict(info, subspace.shortfalls(lengths, S, tol.enough, tol.own))
    S = rescale(subspace.leading(S, k), scales, -1)
    return TruncatedSVDFactors(found, S, adjoint_copy(best), lengths, info)


def _times(A: Tiles, V: Value, count: int, thin: bool) -> list[Value]:
    """A V in blocks of rows, for a V of ``count`` columns."""
    return list(pblas.product(A, pblas.in_rows(V, A, count), thin=thin).values.values())


def _leading(U: list[Value], A: Tiles, count: int) -> Tiles:
    return pblas.build(A.rows, (0, count), A, lambda i, _: block(U[i], (0, None, 0, count)))
