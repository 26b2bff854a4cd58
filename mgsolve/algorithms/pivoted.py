"""A ≈ L Lᴴ with k columns, by Cholesky with diagonal pivoting, as LAPACK's pstrf has it.

It is left-looking, so it takes only the diagonal and k columns of A, and O(nk²) operations.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mgsolve.algorithms import pblas
from mgsolve.algorithms.factored import Factorization, norm
from mgsolve.backends import backend_of
from mgsolve.backends.protocol import Array
from mgsolve.flow.record import Value, kernel
from mgsolve.flow.schedule import Schedule
from mgsolve.flow.steering import now, steered
from mgsolve.flow.tiles import Tiles
from mgsolve.kernels.cuts import concatenate, diagonal, stack
from mgsolve.kernels.status import first_failure
from mgsolve.kernels.tiles import noise

_LOOK_EVERY = 16  # steps, at whether any matrix of one tile is still going


@dataclass(frozen=True)
class PivotedFactors(Factorization):
    """The columns of L, and the order in which its rows are a trapezoid."""

    L: Value = None
    order: Value = None
    rank: Value = None
    info: Value = None


def factor(A: Tiles, k: int, tol: float | None, schedule: Schedule) -> PivotedFactors:
    return steered(_factor, schedule, PivotedFactors(), A, k=k, tol=tol)


def _factor(A: Tiles, k: int, tol: float | None) -> PivotedFactors:
    n, anorm = A.rows[-1], norm(A)
    state, bounds = _start(concatenate(*(diagonal(A[i, i], 0) for i in range(A.count))), k, tol)
    for step in range(k):
        pivots, across = _pivots(state, bounds), [0]
        if A.count > 1 or step % _LOOK_EVERY == _LOOK_EVERY - 1:
            rows = now(pivots)
            across = np.unique(np.searchsorted(A.columns, rows[rows >= 0], "right") - 1).tolist()
        if not across:
            break
        pieces = [[_column(A, i, j, pivots) for j in across] for i in range(A.count)]
        state = _step(state, pivots, step, *(x for row in pieces for x in row), each=len(across))
    x = noise(first_failure(anorm), (n, 1), A.dtype, 0)
    image = stack(*pblas.product(A, pblas.in_rows(x, A, 1), thin=True).values.values())
    L, order, rank, code = _finish(state, bounds, x, image)
    return PivotedFactors(L, order, rank, first_failure(anorm, code))


def _column(A: Tiles, i: int, j: int, pivots: Value) -> Value:
    """Block row i of the pivots' columns, as far as they are in block column j."""
    return _gather(A[max(i, j), min(i, j)], pivots, A.columns[j], (i > j) - (i < j))


@kernel(outputs=2)
def _start(d: Array, k: int, tol: float | None) -> tuple[Any, Any]:
    """L, the rest of the diagonal and each row's step; and the bounds for a pivot and for noise."""
    xp, n = backend_of(d).xp, d.shape[-1]
    rest = backend_of(d).cast(d.real, float)
    rounding = n * float(np.finfo(d.dtype).eps) * (abs(rest).max(-1) if n else rest.sum(-1))
    state = xp.zeros((*d.shape[:-1], k, n), d.dtype), rest, xp.full(d.shape, n, np.int32)
    return state, xp.stack([rounding if tol is None else xp.full_like(rounding, tol), rounding])


@kernel(small=True)
def _pivots(state: Any, bounds: Array) -> Array:
    """The row of the largest diagonal entry that is left, or −1 if it is too small."""
    rest = state[1]
    return backend_of(rest).xp.where(rest.max(-1) > bounds[0], rest.argmax(-1), -1)


@kernel(small=True)
def _gather(tile: Array, pivots: Array, left: int, side: int) -> Array:
    """Each pivot's column of a tile. ``side`` is −1 if that is the mirror of the one wanted."""
    xp, own = backend_of(tile).xp, pivots[..., None] - left
    width = tile.shape[-1 if side >= 0 else -2]
    index = xp.clip(own, 0, width - 1)[..., None]
    column = xp.take_along_axis(tile, index, -1)[..., 0] if side >= 0 else None
    row = xp.take_along_axis(tile, index, -2)[..., 0, :].conj() if side <= 0 else None
    found = xp.where(xp.arange(width) >= own, column, row) if not side else (row, column)[side > 0]
    return xp.where((own >= 0) & (own < width), found, 0)


@kernel()
def _step(state: Any, pivots: Array, step: int, *pieces: Array, each: int) -> Any:
    """Make column ``step`` of L, which is kept as a row. Each block row has ``each`` pieces."""
    (columns, rest, steps), xp = state, backend_of(pivots).xp
    a = xp.concatenate([sum(pieces[i : i + each]) for i in range(0, len(pieces), each)], -1)
    own, here = xp.maximum(pivots, 0)[..., None], xp.arange(a.shape[-1]) == pivots[..., None]
    known = columns[..., :step, :]
    a = (
        a
        - (xp.take_along_axis(known, own[..., None], -1).conj().swapaxes(-1, -2) @ known)[..., 0, :]
        if step
        else a
    )
    root = xp.sqrt(xp.take_along_axis(rest, own, -1))
    is_open = (steps == a.shape[-1]) & (pivots[..., None] >= 0)
    columns = columns.copy()
    columns[..., step, :] = new = xp.where(here, root, xp.where(is_open, a / root, 0))
    return columns, xp.where(here, 0, rest - abs(new) ** 2), xp.where(here, np.int32(step), steps)


@kernel(outputs=4)
def _finish(state: Any, bounds: Array, x: Array, image: Array) -> tuple[Array, ...]:
    """L, the order, the rank and a code, given A's ``image`` of a random x.

    What is left of a semidefinite matrix has no entry above the largest on its diagonal.
    """
    (columns, rest, steps), xp, n = state, backend_of(x).xp, x.shape[-2]
    lower, slack = columns.swapaxes(-1, -2), 8 * bounds[1][..., None]
    rank, order = (steps < n).sum(-1), xp.argsort(steps.astype(int) * n + xp.arange(n), -1)
    if not n:
        return lower, order.astype(np.int32), rank, xp.zeros(rank.shape, np.int32)
    left = abs(image - lower @ (columns.conj() @ x))[..., 0]
    most = (xp.maximum(rest.max(-1), 0)[..., None] + slack) * abs(x).sum(-2)
    wrong = ~((rest >= -xp.maximum(slack, bounds[0][..., None])) & (left <= most))
    code = xp.where(wrong.any(-1), wrong.argmax(-1) + 1, 0)
    return lower, order.astype(np.int32), rank, code.astype(np.int32)
