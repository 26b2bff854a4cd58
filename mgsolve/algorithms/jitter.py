"""Cholesky that tries a failed matrix again, with more and more added to its diagonal."""

import math
from dataclasses import replace

import numpy as np

from mgsolve.algorithms import dispatch, pblas
from mgsolve.algorithms.cholesky import CholeskyFactors
from mgsolve.backends import backend_of
from mgsolve.backends.protocol import Array
from mgsolve.flow.record import kernel
from mgsolve.flow.schedule import Schedule
from mgsolve.flow.steering import now, steered
from mgsolve.flow.tiles import Structure, Tiles
from mgsolve.kernels.dense import scaled_sum
from mgsolve.kernels.fused import try_fused
from mgsolve.kernels.safe_range import rescale_rows
from mgsolve.kernels.status import beside

Amounts = tuple[float, ...] | None
"""What to add in turn, or None for multiples of the mean of the diagonal."""

_TRIED_AT_ONCE = 1 / 8  # of a stack's size, or one amount for each failure if that is more


def factor(A: Tiles, amounts: Amounts, schedule: Schedule) -> CholeskyFactors:
    """Factor a matrix in tiles again and again."""
    L = Tiles(A.rows, A.columns, A.dtype, Structure.LOWER, placed=True)
    L.values = dict.fromkeys(L.positions())
    return steered(_factor, schedule, CholeskyFactors(L, None, None), A, amounts=amounts)


def _factor(A: Tiles, amounts: Amounts) -> CholeskyFactors:
    F = dispatch.factor_cholesky(pblas.each(A, lambda *place: A[place]))
    failed, n = now(F.info) > 0, A.rows[-1]
    added, unit = np.zeros(failed.shape), None
    for amount in _ladder(n, A.dtype) if amounts is None else amounts:
        if not failed.any():
            break
        if unit is None:
            unit = (
                sum(now(_share_of_mean(A[k, k], n)) for k in range(A.count))
                if amounts is None
                else 1
            )
        del F
        added = np.where(failed, amount * np.maximum(unit, 0), added)
        F = dispatch.factor_cholesky(_shifted(A, added))
        failed = now(F.info) > 0
    return replace(F, jitter=beside(F.info, np.where(failed, 0, added)))


def _shifted(A: Tiles, added: np.ndarray) -> Tiles:
    return pblas.each(
        A, lambda i, j: scaled_sum(A[i, j], weights=(1,), shift=added) if i == j else A[i, j]
    )


def of_stack(A: Tiles, amounts: Amounts) -> CholeskyFactors:
    """Factor whole matrices, and then only the failed ones, for several amounts at once."""
    a, n = A[0, 0], A.rows[-1]
    F, xp = dispatch.factor_cholesky(A), backend_of(a).xp
    left = list(_ladder(n, a.dtype) if amounts is None else amounts)
    options = {"amounts": left, "relative": amounts is None}
    if F.scales is None and (fused := try_fused("jitter", a, F.L[0, 0], F.info, **options)):
        return replace(F, jitter=fused[0])
    F = replace(F, jitter=xp.zeros(F.info.shape))
    lower, info, added = (x[None] for x in (F.L[0, 0], F.info, F.jitter))  # Now there is an axis.
    places = xp.nonzero(info > 0)
    while left and (count := len(places[0])):
        step = max(int(_TRIED_AT_ONCE * info.size) // count, 1)
        given, tries, left = a[None][places], xp.asarray(left[:step])[:, None], left[step:]
        tries = tries * (
            xp.maximum(_share_of_mean(given, n), 0) if amounts is None else xp.ones(count)
        )
        trial = given + (tries[..., None, None] * xp.eye(n)).astype(a.dtype)
        if F.scales is not None:
            own = tuple(x if x is None else x[None][places] for x in F.scales)
            trial = rescale_rows(trial, own, 0, 1)
        G = dispatch.factor_cholesky(Tiles.whole(trial, Structure.HERMITIAN), in_range=True)
        best = (G.info != 0).argmin(0), xp.arange(count)
        lower[places], info[places] = G.L[0, 0][best], (codes := G.info[best])
        added[places] = tries[best] * (codes == 0)
        places = tuple(x[codes > 0] for x in places) if left else places
    return F


def _ladder(n: int, dtype: np.dtype) -> list[float]:
    """n eps, and then tenfold steps up to √eps."""
    eps = float(np.finfo(dtype).eps)
    steps = math.ceil(-math.log10(max(n, 1) * math.sqrt(eps)))
    return [*(n * eps * 10**k for k in range(steps)), max(math.sqrt(eps), n * eps)]


@kernel(small=True)
def _share_of_mean(tile: Array, n: int) -> Array:
    return (backend_of(tile).cast(tile.diagonal(0, -2, -1).real, float) / n).sum(-1)
