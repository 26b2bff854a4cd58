"""Solve the least-squares problems of ``triangles.py``, and find their statistics.

The results are arrays by name, each with a few rows for each problem: ``x`` and ``stderr`` have n,
``covariance`` n², and ``residuals``, ``rank``, ``count`` and ``info`` one.
"""

import numpy as np

from mgsolve.backends import backend_of
from mgsolve.backends.protocol import Array, Fit
from mgsolve.errors import NOT_FINITE
from mgsolve.kernels.fused import try_fused
from mgsolve.kernels.minimum_norm import above_cutoff, divide, residual_squares
from mgsolve.kernels.spectral import gesvd
from mgsolve.kernels.triangles import Triangles, of_chosen, power_factors, slice_entries, triangles

Named = dict[str, Array]


def fit(
    a: Array, b: Array, *weights: Array, omit: bool, dtype: np.dtype, rcond: float, output: Fit
) -> Named:
    """Solve all problems, with results of shape (count, rows, k).

    The fused kernel reads the data once. The problems that it leaves are solved in slices.
    """
    xp, count, k = backend_of(b).xp, len(b), b.shape[-1]
    options = {"omit": omit, "dtype": dtype, "rcond": rcond, "output": output}
    if found := try_fused("regression", a, b, *weights, **options):
        found["info"] = xp.zeros((count, 1, k), np.int32)
        left = found["rank"] < 0
        chosen = xp.flatnonzero(left) if left.any() else ()
    else:
        none = solve(triangles(a[:0], b[:0], omit=omit, dtype=dtype), rcond, output)
        found = {name: xp.empty((count, x.shape[1], k), x.dtype) for name, x in none.items()}
        chosen = xp.arange(count * k)
    for some, own in of_chosen(chosen, a, b, *weights, omit=omit, dtype=dtype):
        solved = solve(own, rcond, output)
        for name, whole in found.items():
            whole[some // k, :, some % k] = solved[name]
    return found


def all_singular_values(a: Array, b: Array, *, omit: bool, dtype: np.dtype) -> Named:
    """``singular_values`` of all problems, with results of shape (count, rows, k)."""
    xp, (count, _, n), k = backend_of(b).xp, a.shape, b.shape[-1]
    found = {"s": xp.empty((count, n, k)), "info": xp.empty((count, 1, k), np.int32)}
    most = max(4 * slice_entries(b) // (n + 1) ** 2, 1)
    down, across = max(most // max(k, 1), 1), most
    for i in range(0, count, down):
        for j in range(0, k, across):
            part = b[i : i + down, :, j : j + across]
            own = singular_values(triangles(a[i : i + down], part, omit=omit, dtype=dtype))
            for name, x in own.items():
                by_matrix = x.reshape(len(part), part.shape[-1], -1).swapaxes(1, 2)
                found[name][i : i + down, :, j : j + across] = by_matrix
    return found


def singular_values(found: Triangles) -> Named:
    """The singular values ``s`` of each triangle's A, with a row for each problem."""
    _, s, _, codes = gesvd(found.r[:, :-1, :-1], vectors=False)
    info = backend_of(s).xp.where(found.info == 0, codes, found.info)
    return {"s": _times(s, found.exponents[:, 0]), "info": info[:, None]}


def solve(found: Triangles, rcond: float, output: Fit) -> Named:
    """Solve with these triangles, with results that have a row for each problem.

    Where the rank is not full, a "solution" has the least norm, and the other outputs are NaN.
    """
    backend, (count, order, _) = backend_of(found.r), found.r.shape
    xp, n, (of_a, of_b) = backend.xp, order - 1, found.exponents.T
    r, z, info = found.r[:, :n, :n], found.r[:, :n, n:], found.info.copy()
    both = backend.empty((count, n, order), r.dtype)
    both[..., :n], both[..., n:] = xp.eye(n), z
    backend.trsm(r, both, lower=False)
    inverse, x, squares = both[..., :n], both[..., n], abs(found.r[:, n, n]) ** 2
    variances, rank = (abs(inverse) ** 2).sum(-1), xp.full(count, n, np.int32)
    # ‖R‖ ‖R⁻¹‖ in the Frobenius norm bounds the condition number, and mostly spares the SVD.
    bounds = (abs(r) ** 2).sum((1, 2)) * variances.sum(-1)
    if len(close := xp.flatnonzero(~(bounds * rcond**2 < 0.25))):
        u, s, vh, codes = gesvd(r[close], vectors=output == "solution")
        rank[close] = above_cutoff(s, rcond).sum((1, 2))
        info[close] = xp.where(codes == 0, info[close], codes)
        if output == "solution":
            x[close] = divide(z[close], u, s, vh, r[close], rcond=rcond, adjoint=False)[..., 0]
            squares[close] += residual_squares(z[close], u, s, rcond=rcond)[:, 0, 0].real
    results = {"rank": rank[:, None], "info": info[:, None]}
    if output != "solution":
        xp.copyto(info, np.int32(NOT_FINITE), where=xp.isnan(squares) & (info == 0))
        x[rank < n], squares[rank < n] = np.nan * r.dtype.type(np.nan), np.nan
        scale = xp.where(found.counts > n, squares / (found.counts - n), np.nan)[:, None]
    if output == "covariance":
        covariance = backend.matmul(inverse, inverse, transb="C")
        covariance = (covariance + covariance.conj().swapaxes(1, 2)).reshape(count, n * n)
        return results | {"covariance": _times(covariance * (scale / 2), 2 * (of_b - of_a))}
    if output == "errors":
        results["stderr"] = _times(xp.sqrt(scale * variances), of_b - of_a)
        results["count"] = found.counts[:, None]
    return results | {"x": _times(x, of_b - of_a), "residuals": _times(squares[:, None], 2 * of_b)}


def _times(x: Array, exponents: Array) -> Array:
    """Each row of ``x`` times its power of two."""
    first, second = power_factors(exponents[:, None])
    return x * first * second
