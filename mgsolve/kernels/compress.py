"""Replace a tall least-squares problem [A B] by one of n + 1 rows with the same answers.

With A = Q R, those rows are [R QᴴB] and then [0 ρ], where ρ holds the norms of what is left of B.
Solutions, residuals and singular values all stay, and Q is never kept.
"""

from typing import Any

from mgsolve.backends import backend_of
from mgsolve.backends.protocol import Array
from mgsolve.backends.scaling import power_of_two
from mgsolve.flow.record import kernel
from mgsolve.kernels.cuts import stack
from mgsolve.kernels.dense import squares
from mgsolve.kernels.householder import geqrf, reflect, upper
from mgsolve.kernels.minimum_norm import above_cutoff, divide, misfit
from mgsolve.kernels.spectral import gesvd
from mgsolve.kernels.status import no_failures
from mgsolve.kernels.tiles import load


@kernel()
def compress_rows(*pieces: Array, n: int, **tile: Any) -> Array:
    """For one block of rows, given as ``load`` takes it."""
    return _compress(load(*pieces, **tile), n)


@kernel()
def compress_group(*problems: Array, n: int) -> Array:
    return _compress(stack(*problems), n)


@kernel()
def fit(*problems: Array, n: int, rcond: float, vector: bool) -> tuple[Array, ...]:
    """x, residuals, rank, singular values and info of the problem that these make up together."""
    ab = compress_group(*problems, n=n)
    r, y = ab[:n, :n], ab[:n, n:]
    u, s, vh, info = gesvd(r, vectors=True)
    x = divide(y, u, s, vh, r, rcond=rcond, adjoint=False)
    residuals = misfit(y, u, s, squares(ab[:, n:], n), rcond=rcond)[0].real
    return x[:, 0] if vector else x, residuals, above_cutoff(s, rcond).sum(), s, info


def _compress(ab: Array, n: int) -> Array:
    backend, info = backend_of(ab), no_failures(ab)
    ab, xp = backend.shorten(ab, n), backend.xp
    panel, _, blocks = geqrf(backend.copy(ab[:, :n], info=info), 0)
    r, y = upper(panel, 0, n), reflect(ab[:, n:], panel, blocks, 0, "C")
    backend.blank(r, info)
    scale = power_of_two(xp, backend.column_sums(y[n:]), y.dtype)
    out = xp.zeros((n + 1, ab.shape[1]), ab.dtype)
    out[:n, :n], out[:n, n:], out[n:, n:] = r, y[:n], xp.sqrt(squares(y[n:] * scale, 0)) / scale
    return out
