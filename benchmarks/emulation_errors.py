"""The errors of emulated work over those of native work, on hard matrices, without a cluster.

python -m benchmarks.emulation_errors

Residuals are in twice the precision, for a sample of whole columns. Each routine gets LAPACK's
ratio, its normwise and its componentwise error as multiples of the native ones, and a word that
says whether they differ at all, which shows that something was emulated.
"""

import argparse
import math

import cupy
import dask
import dask.array as da
import numpy as np

import mgsolve as mg
from mgsolve.plan import emulation

COLUMNS = 48
EPS = np.finfo(float).eps

_residual = cupy.ElementwiseKernel(
    "float64 c, raw float64 a, raw float64 b, int64 n",
    "float64 r",
    """
    double sum = c, lost = 0;
    for (long long k = 0; k < n; ++k) {
        const double x = -a[k * n + i % n], y = b[i / n * n + k], term = __dmul_rn(x, y);
        const double next = __dadd_rn(sum, term), part = next - sum;
        lost += fma(x, y, -term) + ((sum - (next - part)) + (term - part));
        sum = next;
    }
    r = sum + lost;
    """,
    "compensated_residual",
)


def errors(c, a, b):
    """The 1-norm of c − a b, and its largest entry over that of |a| |b|."""
    own = cupy.linspace(0, len(a) - 1, COLUMNS).astype(int)
    c, b = (cupy.ascontiguousarray(x[:, own].T) for x in (c, b))
    r = abs(_residual(c, cupy.ascontiguousarray(a.T).ravel(), b.ravel(), len(a)))
    bound = abs(b) @ abs(a).T
    return float(r.sum(1).max()), float((r / cupy.where(bound > 1e-290, bound, np.inf)).max())


def one_norm(a):
    return float(abs(a).sum(0).max())


def lazy(a):
    return da.from_array(a, 4096, name=False)


# Each gives c, a and b with c ≈ a b, and the norm by which LAPACK divides the residual.


def cholesky(a, _):
    lower = mg.cholesky(lazy(a)).compute()
    return a, lower, lower.T, one_norm(a)


def lu(a, _):
    f = mg.LU(lazy(a))
    packed, pivots = dask.compute(f.lu, f.piv)
    order = list(range(len(a)))
    for i, j in enumerate(pivots.tolist()):
        order[i], order[j] = order[j], order[i]
    lower = cupy.tril(packed, -1)
    cupy.fill_diagonal(lower, 1)
    return a[cupy.asarray(order)], lower, cupy.triu(packed), one_norm(a)


def qr(a, _):
    return a, *dask.compute(*mg.qr(lazy(a))), one_norm(a)


def matmul(a, b):
    return mg.matmul(lazy(a), lazy(b)).compute(), a, b, one_norm(a) * one_norm(b)


def triangular(a, b):
    lower = cupy.tril(a, -1)
    cupy.fill_diagonal(lower, abs(a).sum(1) / 20)
    x = mg.solve_triangular(lazy(lower), lazy(b), lower=True).compute()
    return b, lower, x, one_norm(lower) * one_norm(x) / len(a)


def cases(n):
    """Yield a name, two general matrices, and a definite one or None."""
    rng = cupy.random.default_rng(0)
    g, h = rng.standard_normal((2, n, n))
    definite = g @ g.T / n + 1e-3 * cupy.eye(n)
    yield "Gaussian", g, h, definite
    d = cupy.asarray(np.random.default_rng(0).permutation(np.geomspace(1e-6, 1e6, n)))
    yield "rows over 12 decades", d[:, None] * g, h * d, d[:, None] * definite * d
    yield "rows and columns", d[:, None] * g * d[::-1], d[:, None] * h, None
    powers = 2.0 ** rng.integers(-40, 41, n)
    yield "inner by 2^±40", g * powers, h / powers[:, None], None
    for scale in 1e-290, 1e290:
        yield f"times {scale}", g * scale, h, definite * scale
    del definite
    x = cupy.linspace(0, 1, n)
    for name, points in ("kernel to 1e-80", x), ("the same, shuffled", x[d.argsort()]):
        kernel = 1e-80 ** ((points[:, None] - points) ** 2) + cupy.eye(n)
        yield name, kernel, kernel, kernel
    sparse = g * (rng.random((n, n)) < 5 / n)
    sparse += sparse.T + 30 * cupy.eye(n)
    yield "sparse", sparse, sparse, sparse
    del kernel, sparse
    u, v = (mg.qr(lazy(x)).Q.compute() for x in (g, h))
    for condition in 2, (0.1 / EPS) ** 0.5, 0.1 / EPS:
        values = cupy.asarray(np.geomspace(1, 1 / condition, n))
        definite = u * (values + n**0.5 * EPS) @ u.T
        yield f"condition {condition:.0e}", u * values @ v, h, (definite + definite.T) / 2


def compare(routine, a, b):
    found, tile = [], 4096 if routine in (lu, qr) else 8192  # as for larger matrices
    for setting in "auto", "off":
        with dask.config.set({"mgsolve.emulation": setting, "mgsolve.tile-size": tile}):
            *matrices, norm = routine(a, b)
        found.append(errors(*matrices))
        del matrices
    (ours, each), (theirs, native) = found
    used = "emulated" if found[0] != found[1] else "native"
    ratios = f"{ours / norm / len(a) / EPS:.1e} {ours / theirs:.2f} {each / native:.3g}"
    return f"{routine.__name__} {ratios} {used}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--n", type=int, default=24576)
    parser.add_argument("--only", nargs="+", default=[""], help="words in the names of cases")
    options = parser.parse_args()
    dask.config.set(scheduler="synchronous")
    # At this size QR's residues exceed its matrix, and the planner would not emulate it.
    emulation._ALWAYS_ALLOWED = math.inf
    for name, a, b, definite in cases(options.n):
        if not any(word in name for word in options.only):
            continue
        lines = [compare(routine, a, b) for routine in (lu, qr, matmul, triangular)]
        lines += [] if definite is None else [compare(cholesky, definite, None)]
        print(f"{name}: {'; '.join(lines)}", flush=True)


if __name__ == "__main__":
    main()
