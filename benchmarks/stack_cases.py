"""The stacks on which the batched routines are timed, and the check of their results."""

import numpy as np

ROUTINES = "cholesky", "solve", "qr", "eigh", "svd"
LIMITS = {"eigh": 60, "svd": 50}  # LAPACK's; the others' is 30
_CHECKED = 64


def batch(n):
    return min(2**20, 2**25 // n**2)


def operands(routine, count, n, dtype):
    """Gaussian, and made Hermitian or definite where the routine needs it."""
    import cupy

    rng, real = cupy.random.default_rng(n), np.finfo(dtype).dtype

    def gaussian(k):
        parts = np.dtype(dtype).itemsize // real.itemsize
        return rng.standard_normal((count, n, k * parts), dtype=real).view(dtype)

    a = gaussian(n)
    if routine in ("cholesky", "substitute", "eigh"):
        a = cupy.ascontiguousarray(a + adjoint(a))
    if routine in ("cholesky", "substitute"):
        a += (20 + 8 * n**0.5) * cupy.eye(n, dtype=dtype)
    return (a, gaussian(1)) if routine in ("solve", "substitute") else (a,)


def adjoint(a):
    return a.conj().swapaxes(-1, -2)


def check(routine, given, results):
    """The worst of LAPACK's ratios over its limit, on a sample from all along the batch."""
    import cupy

    n, eps = given[0].shape[-1], np.finfo(given[0].dtype).eps
    sample = cupy.linspace(0, len(given[0]) - 1, max(min(_CHECKED, 2048 // n), 2)).astype(int)
    (a, *b), found = ([x[sample].astype(complex) for x in xs] for xs in (given, results))
    if routine == "substitute":
        a = cupy.tril(a) @ adjoint(cupy.tril(a))

    def norm(x):
        return abs(x).sum(1).max(1)

    if routine == "det":
        ratios = [
            abs(found[1] - cupy.linalg.slogdet(a)[1])
            / (norm(a) * norm(cupy.linalg.inv(a)))
            / (n * eps)
        ]
    elif b:
        ratios = [norm(b[0] - a @ found[0]) / norm(a) / norm(found[0]) / eps]
    else:
        match routine, found:
            case "cholesky", (lower,):
                product, bases = lower @ adjoint(lower), []
            case "qr", (q, r):
                product, bases = q @ r, [q]
            case "eigh", (w, v):
                product, bases = v * w[:, None] @ adjoint(v), [v]
            case "svd", (u, s, vh):
                product, bases = u * s[:, None] @ vh, [u, vh]
        ratios = [norm(a - product) / norm(a) / (n * eps)]
        ratios += [norm(adjoint(x) @ x - cupy.eye(n)) / (n * eps) for x in bases]
    return float(cupy.stack(ratios).max()) / LIMITS.get(routine, 30)
