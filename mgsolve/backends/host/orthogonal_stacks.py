"""QR, eigh, the SVD and what comes of them, for a whole stack of shape (count, m, n) at once.

Each routine has the results of the GPU's fused one of its name, from NumPy's batched LAPACK.
"""

from typing import Any

import numpy as np

from mgsolve.backends.host.screening import blank, screened, squares
from mgsolve.backends.host.triangular import trsm
from mgsolve.backends.protocol import Array
from mgsolve.backends.scaling import power_of_two

Results = tuple[Array, ...] | None


def qr(a: Array, mode: Any = "reduced") -> Results:
    """NumPy's results for the ``mode``, but with the "raw" reflectors as LAPACK has them."""
    a, info = screened(a)
    found = np.linalg.qr(a, mode)
    results = (found,) if mode == "r" else (found[0].mT, found[1]) if mode == "raw" else found
    return _finished(info, *results)


def eigh(a: Array, vectors: bool = True) -> Results:
    a, info = screened(a, hermitian=True)
    w, v = np.linalg.eigh(a) if vectors else (np.linalg.eigvalsh(a), _nothing(a))
    return _finished(info, w, v)


def svd(a: Array, vectors: bool = True, full: bool = False) -> Results:
    a, info = screened(a)
    u, s, vh = (
        np.linalg.svd(a, full) if vectors else (_nothing(a), np.linalg.svdvals(a), _nothing(a))
    )
    return _finished(info, u, abs(s), vh)  # LAPACK may give −0.


def full_svd(a: Array) -> Results:
    return svd(a, full=True)


def rank(a: Array, bound: float, relative: bool) -> Results:
    a, info = screened(a)
    s = np.linalg.svdvals(a).astype(float, copy=False)
    return np.where(info == 0, (s > (bound * s[:, :1] if relative else bound)).sum(-1), -1), info


def polar(a: Array, left: bool) -> Results:
    scales = power_of_two(np, abs(a).max((1, 2), keepdims=True).astype(float), a.dtype)
    a, info = screened(a * scales)
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    basis = u if left else vh.conj().mT
    p = basis * (s[:, None] / 2) @ basis.conj().mT
    return _finished(info, u @ vh, (p + p.conj().mT) * (1 / scales))


def pinv_adjoint(a: Array, rcond: float) -> Results:
    """Q R⁻ᴴ for a matrix of full rank, and U S⁺ Vᴴ for the others.

    Unlike the SVD, the first loses no digits to columns of very different sizes.
    """
    a, info = screened(a)
    x, r = np.linalg.qr(a)
    trsm(r, x, side="right", lower=False, trans="C")
    # ‖A‖ ‖A⁺‖ in the Frobenius norm bounds the condition number, and mostly spares the SVD.
    bounds = squares(r) * squares(x)
    close = np.flatnonzero(~((bounds > 0) & (bounds * rcond**2 < 0.25)))
    u, s, vh = np.linalg.svd(a[close], full_matrices=False)
    kept = s > rcond * s[:, :1]
    wrong = ~(kept.all(-1) & np.isfinite(x[close]).all((1, 2)))
    x[close[wrong]] = (u * np.where(kept, 1 / s, 0)[:, None] @ vh)[wrong]
    return _finished(info, x)


def _nothing(a: Array) -> Array:
    return np.empty((len(a), 0, 0), a.dtype)


def _finished(info: Array, *results: Array) -> Results:
    blank(info, *results)
    return *results, info
