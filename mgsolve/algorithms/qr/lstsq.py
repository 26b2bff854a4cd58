"""Replace a tall least-squares problem [A B] by one of n + 1 rows with the same answers.

With A = Q R, those rows are [R QᴴB] and then [0 ρ], where ρ holds the norms of what is left of B.
Solutions, residuals and singular values all stay, and Q is never kept. A problem travels with the
scales of its columns, which are None unless some had to be brought into the safe range.
"""

from typing import Any

import numpy as np

from mgsolve.backends import backend_of, move
from mgsolve.backends.protocol import Array
from mgsolve.backends.scaling import any_unsafe, power_of_two
from mgsolve.flow.record import kernel
from mgsolve.kernels.cuts import stack
from mgsolve.kernels.dense import squares
from mgsolve.kernels.householder import geqrf, larfb, upper
from mgsolve.kernels.minimum_norm import above_cutoff, divide, residual_squares
from mgsolve.kernels.safe_range import common_scale, rescale_rhs, screen_columns
from mgsolve.kernels.spectral import gesvd
from mgsolve.kernels.status import no_failures
from mgsolve.kernels.tiles import load

Problem = tuple[Array, Array]


@kernel()
def compress_rows(*pieces: Array, n: int, **tile: Any) -> Problem:
    """Compress one block of rows, given as ``load`` takes it."""
    return _compress_in_range(load(*pieces, **tile), None, n)


@kernel()
def compress_group(*problems: Problem, n: int) -> Problem:
    """Compress these into one."""
    if all(own is None for _, own in problems):
        return _compress_in_range(stack(*(ab for ab, _ in problems)), None, n)
    scales = common_scale(*((screen_columns(ab)[0], own) for ab, own in problems))
    parts = (rescale_rhs(ab, scales if own is None else scales / own, 1) for ab, own in problems)
    return _compress_in_range(stack(*parts), scales, n)


@kernel()
def fit(*problems: Problem, n: int, rcond: float, vector: bool) -> tuple[Array, ...]:
    """x, residuals, rank, singular values and info of the problem that these make up together."""
    ab, scales = compress_group(*problems, n=n)
    r, y = ab[:n, :n], ab[:n, n:]
    if scales is not None:
        overall = common_scale(*zip(screen_columns(r)[0], scales[:n], strict=True))
        r = rescale_rhs(r, overall / scales[:n], 1)
    u, s, vh, info = gesvd(r, vectors=True)
    x = divide(y, u, s, vh, r, rcond=rcond, adjoint=False)
    residuals = residual_squares(y, u, s, squares(ab[:, n:], n), rcond=rcond)[0].real
    rank = above_cutoff(s, rcond).sum()
    if scales is not None:
        x = rescale_rhs(x, overall / scales[n:], 1)
        residuals, s = residuals / scales[n:] ** 2, s / overall
    return x[:, 0] if vector else x, residuals, rank, s, info


def _compress_in_range(ab: Array, scales: Array, n: int) -> Problem:
    """The small result shows whether it is worth looking at the columns' scales."""
    out = _compress(ab, n)
    # On a busy GPU, every further launch on these few numbers would have to wait its turn.
    sums = move(backend_of(ab).column_sums(out), gpu=False)
    suspect = any_unsafe(sums, ab.dtype) or np.isnan(sums).any()
    if not suspect or (own := screen_columns(ab)[1]) is None:
        return out, scales
    return _compress(rescale_rhs(ab, own, 1), n), own if scales is None else own * scales


def _compress(ab: Array, n: int) -> Array:
    backend, info = backend_of(ab), no_failures(ab)
    ab, xp = backend.streaming_tsqr(ab, n), backend.xp
    panel, _, blocks = geqrf(backend.copy(ab[:, :n], info=info), 0)
    r, y = upper(panel, 0, n), larfb(ab[:, n:], panel, blocks, 0, "C")
    backend.blank(r, info)
    scale = power_of_two(xp, backend.column_sums(y[n:]), y.dtype)
    out = xp.zeros((n + 1, ab.shape[1]), ab.dtype)
    out[:n, :n], out[:n, n:], out[n:, n:] = r, y[:n], xp.sqrt(squares(y[n:] * scale, 0)) / scale
    return out
